package classic

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/expr/jmes"
	"github.com/understudy/understudy/pkg/expr/pattern"
	"github.com/understudy/understudy/pkg/policy"
	"github.com/understudy/understudy/pkg/world"
)

// namedTarget is the one object that a data or clone pattern makes.
type namedTarget struct {
	compiler
	target address
}

// location is a rendered address.
type location struct {
	resource        world.Resource
	namespace, name string
}

func (t namedTarget) kinds() []schema.GroupVersionKind {
	if kind, literal := t.target.literalKind(); literal {
		return []schema.GroupVersionKind{kind}
	}
	return nil
}

func (t namedTarget) locate(ctx context.Context, scope jmes.Scope) (l location, err error) {
	if l.resource, err = t.target.resource(ctx, scope); err != nil {
		return l, err
	}
	if l.namespace, err = t.renderNamespace(ctx, scope, t.target.namespace, l.resource); err != nil {
		return l, at("namespace", err)
	}
	l.name, err = renderName(ctx, scope, t.target.name)
	return l, at("name", err)
}

// place makes an object of some content, which it shares below the top level and the metadata's.
func (l location) place(content map[string]any) (object *unstructured.Unstructured, metadata map[string]any) {
	fields := make(map[string]any, len(content)+3)
	maps.Copy(fields, content)
	written, _ := content["metadata"].(map[string]any)
	metadata = make(map[string]any, len(written)+2)
	maps.Copy(metadata, written)
	metadata["name"] = l.name
	if metadata["namespace"] = l.namespace; l.namespace == "" {
		delete(metadata, "namespace")
	}
	fields["apiVersion"], fields["kind"], fields["metadata"] = l.resource.GVK().GroupVersion().String(), l.resource.Kind, metadata
	return &unstructured.Unstructured{Object: fields}, metadata
}

type dataMaker struct {
	namedTarget
	content *jmes.Template
}

func (c compiler) data(spec api.GeneratePattern, target address, v variables) (maker, error) {
	content, err := jmes.Decode(spec.Data)
	if err != nil {
		return nil, at("data", err)
	}
	if pattern.HasAnchor(content, func(pattern.Anchor) bool { return true }) {
		return nil, errors.New("data: it cannot have anchors")
	}
	document := map[string]any{"apiVersion": spec.APIVersion, "kind": spec.Kind, "namespace": spec.Namespace, "name": spec.Name, "data": content}
	template, err := jmes.CompileTemplate(document, jmes.Site{Path: []string{"data"}, Subject: "request.object"})
	if err != nil {
		return nil, at("data", err)
	}
	if fixed, isFixed := template.Constant(); isFixed {
		if _, err := asObject(fixed); err != nil {
			return nil, at("data", err)
		}
	}
	return &dataMaker{namedTarget{c, target}, template}, at("data", v.use(template.Usage()))
}

// asObject takes null for an empty object.
func asObject(value any) (map[string]any, error) {
	fields, isObject := value.(map[string]any)
	if !isObject && value != nil {
		return nil, fmt.Errorf("it must be an object, not %s", jmes.TypeOf(value))
	}
	return fields, nil
}

func (m *dataMaker) make(ctx context.Context, scope jmes.Scope, into *policy.Rendering) error {
	location, err := m.locate(ctx, scope)
	if err != nil {
		return err
	}
	rendered, err := m.content.Render(ctx, scope)
	if err != nil {
		return at("data", err)
	}
	content, err := asObject(rendered)
	if err != nil {
		return at("data", err)
	}
	if _, err := asObject(content["metadata"]); err != nil {
		return at("data.metadata", err)
	}
	object, metadata := location.place(content)
	for _, field := range []string{"labels", "annotations"} {
		if err := spellValues(metadata, field); err != nil {
			return at("data.metadata."+field, err)
		}
	}
	into.Targets = append(into.Targets, policy.Target{Object: object})
	return nil
}

// spellValues makes strings of labels or annotations. Kubernetes' accessors would drop them all for
// one number among them.
func spellValues(metadata map[string]any, field string) error {
	pairs, err := asObject(metadata[field])
	if pairs == nil {
		delete(metadata, field)
		return err
	}
	var spelled map[string]any
	for key, value := range pairs {
		if _, isString := value.(string); isString {
			continue
		}
		text, isScalar := pattern.Text(value)
		if !isScalar && value != nil {
			return fmt.Errorf("a value must be a string, not %s", jmes.TypeOf(value))
		}
		if spelled == nil {
			spelled = maps.Clone(pairs)
			metadata[field] = spelled
		}
		spelled[key] = text
	}
	return nil
}
