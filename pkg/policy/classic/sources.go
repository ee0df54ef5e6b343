package classic

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/expr/jmes"
	"github.com/understudy/understudy/pkg/world"
)

// variableSource is a value, an expression, or an expression over a value.
type variableSource struct {
	value, fallback *jmes.Template
	expression      *jmes.Expression
}

func compileVariable(spec *api.ContextVariable, v variables) (source, error) {
	if spec.JMESPath == "" && (spec.Value == nil || spec.Default != nil) {
		return nil, errors.New("it needs a jmesPath, or else a value and no default")
	}
	s := &variableSource{}
	var err error
	if s.value, err = v.template(spec.Value); err != nil {
		return nil, at("value", err)
	}
	if s.fallback, err = v.template(spec.Default); err != nil {
		return nil, at("default", err)
	}
	if s.expression, err = v.search(spec.JMESPath); err == nil && s.value == nil {
		v.count(s.expression.Usage())
	}
	return s, err
}

func (s *variableSource) load(ctx context.Context, scope jmes.Scope) (any, error) {
	var value any = scope
	var err error
	if s.value != nil {
		if value, err = s.value.Render(ctx, scope); err != nil {
			return nil, at("value", err)
		}
	}
	value, err = search(ctx, scope, s.expression, value)
	_, neverRan := errors.AsType[*jmes.VariableError](err)
	if s.fallback != nil && !neverRan && !isFailure(err) && (err != nil || value == nil && s.value == nil) {
		value, err = s.fallback.Render(ctx, scope)
		err = at("default", err)
	}
	if err == nil && value == nil {
		return nil, errors.New("its value is null")
	}
	return value, err
}

// search runs an entry's jmesPath, if it has one.
func search(ctx context.Context, scope jmes.Scope, expression *jmes.Expression, data any) (any, error) {
	if expression == nil {
		return data, nil
	}
	value, err := expression.Search(ctx, scope, data)
	return value, at("jmesPath", err)
}

type configMapSource struct {
	compiler
	namespaceText, nameText *jmes.Text
}

var configMapKind = schema.GroupVersionKind{Version: "v1", Kind: "ConfigMap"}

func (c compiler) configMap(spec *api.ContextConfigMap, v variables) (source, error) {
	if spec.Name == "" {
		return nil, errors.New("it needs a name")
	}
	s := &configMapSource{compiler: c}
	namespace := cmp.Or(spec.Namespace, c.namespace, metav1.NamespaceDefault)
	return s, v.texts(textField{"name", spec.Name, &s.nameText}, textField{"namespace", namespace, &s.namespaceText})
}

func (s *configMapSource) load(ctx context.Context, scope jmes.Scope) (any, error) {
	resource, err := scope.World().ForKind(ctx, configMapKind)
	if err != nil {
		return nil, err
	}
	namespace, err := s.renderNamespace(ctx, scope, s.namespaceText, resource)
	if err != nil {
		return nil, at("namespace", err)
	}
	name, err := renderName(ctx, scope, s.nameText)
	if err != nil {
		return nil, at("name", err)
	}
	object, err := scope.World().Get(ctx, resource, namespace, name)
	if err != nil {
		return nil, conceal(conceal(err, s.nameText, name), s.namespaceText, namespace)
	}
	if object == nil {
		return nil, fmt.Errorf("ConfigMap %s/%s does not exist", s.namespaceText, s.nameText)
	}
	return map[string]any{"data": object.Object["data"], "metadata": object.Object["metadata"]}, nil
}

type globalSource struct {
	name   *jmes.Text
	filter *jmes.Expression
}

func compileGlobal(spec *api.ContextGlobal, v variables) (source, error) {
	if spec.Name == "" {
		return nil, errors.New("it needs a name")
	}
	s := &globalSource{}
	var err error
	if s.filter, err = v.search(spec.JMESPath); err != nil {
		return nil, err
	}
	return s, v.texts(textField{"name", spec.Name, &s.name})
}

func (s *globalSource) load(ctx context.Context, scope jmes.Scope) (any, error) {
	written, err := renderName(ctx, scope, s.name)
	if err != nil {
		return nil, at("name", err)
	}
	name, projection, _ := strings.Cut(written, ".")
	data, err := scope.World().Global(ctx, name, projection)
	if err != nil {
		return nil, conceal(conceal(err, s.name, name), s.name, projection)
	}
	return search(ctx, scope, s.filter, data)
}

type imageSource struct {
	reference *jmes.Text
	request   world.ImageRequest
	filter    *jmes.Expression
}

func compileImage(spec *api.ContextImageRegistry, v variables) (source, error) {
	if spec.Reference == "" {
		return nil, errors.New("it needs a reference")
	}
	s := &imageSource{}
	if c := spec.Credentials; c != nil {
		s.request = world.ImageRequest{Secrets: c.Secrets, Providers: c.Providers, AllowInsecure: c.AllowInsecureRegistry}
	}
	var err error
	if s.filter, err = v.search(spec.JMESPath); err != nil {
		return nil, err
	}
	return s, v.texts(textField{"reference", spec.Reference, &s.reference})
}

func (s *imageSource) load(ctx context.Context, scope jmes.Scope) (any, error) {
	pieces, err := s.reference.Pieces(ctx, scope)
	if err != nil {
		return nil, at("reference", err)
	}
	request := s.request
	request.Reference = jmes.Join(pieces)
	image, err := scope.World().Image(ctx, request)
	if err != nil {
		return nil, s.reference.Conceal(err, pieces)
	}
	return search(ctx, scope, s.filter, map[string]any{
		"image": request.Reference, "resolvedImage": image.Resolved, "registry": image.Registry, "repository": image.Repository,
		"identifier": image.Identifier, "manifest": image.Manifest, "manifestList": image.Index, "configData": image.Config,
	})
}
