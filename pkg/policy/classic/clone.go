package classic

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/expr/jmes"
	"github.com/understudy/understudy/pkg/policy"
	"github.com/understudy/understudy/pkg/world"
)

type cloneMaker struct {
	namedTarget
	source address
}

func (c compiler) clone(spec api.CloneFrom, target address, v variables) (maker, error) {
	if spec.Name == "" {
		return nil, errors.New("clone: it needs a name")
	}
	source, err := c.address(api.ObjectRef{Namespace: spec.Namespace, Name: spec.Name}, v)
	return &cloneMaker{namedTarget{c, target}, source}, at("clone", err)
}

func (m *cloneMaker) make(ctx context.Context, scope jmes.Scope, into *policy.Rendering) error {
	target, err := m.locate(ctx, scope)
	if err != nil {
		return err
	}
	namespace, err := m.renderNamespace(ctx, scope, m.source.namespace, target.resource)
	if err != nil {
		return at("clone.namespace", err)
	}
	name, err := renderName(ctx, scope, m.source.name)
	if err != nil || namespace == target.namespace && name == target.name {
		return at("clone.name", err)
	}
	source, err := scope.World().Get(ctx, target.resource, namespace, name)
	switch {
	case err != nil:
		return at("clone", conceal(conceal(err, m.source.name, name), m.source.namespace, namespace))
	case source == nil:
		into.Missing = append(into.Missing, policy.MissingSource{Kind: target.resource.Kind, Namespace: namespace, Name: name})
	default:
		object, _ := target.place(source.Object)
		into.Targets = append(into.Targets, policy.Target{Object: object, Source: source, Orphan: true})
	}
	return nil
}

type cloneListMaker struct {
	compiler
	from, to *jmes.Text
	spelled  []*jmes.Text
	selector *selectorTemplate
}

func (c compiler) cloneList(spec api.CloneList, target address, v variables) (maker, error) {
	m := &cloneListMaker{compiler: c, to: target.namespace, spelled: make([]*jmes.Text, len(spec.Kinds))}
	fields := []textField{{"namespace", spec.Namespace, &m.from}}
	for i, kind := range spec.Kinds {
		fields = append(fields, textField{"kinds", kind, &m.spelled[i]})
	}
	if err := v.texts(fields...); err != nil {
		return nil, at("cloneList", err)
	}
	if err := c.checkNamespace(m.from); err != nil {
		return nil, at("cloneList.namespace", err)
	}
	var err error
	m.selector, err = v.selector(spec.Selector)
	return m, at("cloneList.selector", err)
}

// parseListedKind reads "[group/]version/Kind". It is false for a bare kind.
func parseListedKind(text string) (schema.GroupVersionKind, bool) {
	i := strings.LastIndexByte(text, '/')
	groupVersion, err := schema.ParseGroupVersion(text[:max(i, 0)])
	return groupVersion.WithKind(text[i+1:]), err == nil && i > 0 && !isGlob(text)
}

func (m *cloneListMaker) kinds() []schema.GroupVersionKind {
	var kinds []schema.GroupVersionKind
	for _, text := range m.spelled {
		literal, _ := text.Literal()
		if kind, whole := parseListedKind(literal); whole {
			kinds = append(kinds, kind)
		}
	}
	return kinds
}

func (m *cloneListMaker) make(ctx context.Context, scope jmes.Scope, into *policy.Rendering) error {
	for i, kind := range m.spelled {
		resource, err := listedResource(ctx, scope, kind)
		if err != nil {
			return atIndex("cloneList.kinds", i, err)
		}
		if err := m.copyAll(ctx, scope, resource, into); err != nil {
			return err
		}
	}
	return nil
}

func listedResource(ctx context.Context, scope jmes.Scope, text *jmes.Text) (world.Resource, error) {
	spelled, err := renderRequired(ctx, scope, text)
	if err != nil {
		return world.Resource{}, err
	}
	kind, whole := parseListedKind(spelled)
	if whole {
		resource, err := scope.World().ForKind(ctx, kind)
		return resource, conceal(conceal(err, text, kind.Kind), text, kind.Group)
	}
	pattern := world.ParseKindPattern(spelled)
	if isGlob(pattern.Kind) || pattern.Subresource != "" {
		return world.Resource{}, fmt.Errorf("%q is not one kind", text)
	}
	return single(text.String(), fitting(pattern, scope.World().Resources()))
}

func (m *cloneListMaker) copyAll(ctx context.Context, scope jmes.Scope, resource world.Resource, into *policy.Rendering) error {
	to, err := m.renderNamespace(ctx, scope, m.to, resource)
	if err != nil {
		return at("namespace", err)
	}
	from, err := m.renderNamespace(ctx, scope, m.from, resource)
	if err != nil || from == to {
		return at("cloneList.namespace", err)
	}
	selector, err := m.selector.render(ctx, scope)
	if err != nil {
		return at("cloneList.selector", err)
	}
	sources, err := scope.World().List(ctx, resource, from, selector)
	if err != nil {
		return at("cloneList", conceal(err, m.from, from))
	}
	for _, source := range sources {
		object, _ := location{resource, to, source.GetName()}.place(source.Object)
		into.Targets = append(into.Targets, policy.Target{Object: object, Source: source})
	}
	return nil
}
