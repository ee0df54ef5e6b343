package classic

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/expr/jmes"
	"github.com/understudy/understudy/pkg/world"
)

// address names an object, or several. Each part may have variables.
type address struct {
	apiVersion, kind, namespace, name *jmes.Text
}

func (c compiler) address(spec api.ObjectRef, v variables) (address, error) {
	var a address
	err := v.texts(
		textField{"apiVersion", spec.APIVersion, &a.apiVersion}, textField{"kind", spec.Kind, &a.kind},
		textField{"namespace", spec.Namespace, &a.namespace}, textField{"name", spec.Name, &a.name},
	)
	if err != nil {
		return a, err
	}
	return a, at("namespace", c.checkNamespace(a.namespace))
}

// checkNamespace refuses early what rendering would refuse every time.
func (c compiler) checkNamespace(text *jmes.Text) error {
	if namespace, _ := text.Literal(); c.namespace != "" && namespace != "" && namespace != c.namespace {
		return fmt.Errorf("it is %q, and %w", namespace, world.ErrConfined)
	}
	return nil
}

// literalKind is the kind, if it can be told without evaluating anything.
func (a address) literalKind() (schema.GroupVersionKind, bool) {
	apiVersion, _ := a.apiVersion.Literal()
	kind, _ := a.kind.Literal()
	groupVersion, err := schema.ParseGroupVersion(apiVersion)
	if err != nil || apiVersion == "" || kind == "" || isGlob(apiVersion+kind) || strings.ContainsAny(kind, "/.") {
		return schema.GroupVersionKind{}, false
	}
	return groupVersion.WithKind(kind), true
}

// resource finds the one resource that the address is in.
func (a address) resource(ctx context.Context, scope jmes.Scope) (world.Resource, error) {
	apiVersion, err := renderRequired(ctx, scope, a.apiVersion)
	if err != nil {
		return world.Resource{}, at("apiVersion", err)
	}
	kind, err := renderRequired(ctx, scope, a.kind)
	if err != nil {
		return world.Resource{}, at("kind", err)
	}
	groupVersion, err := schema.ParseGroupVersion(apiVersion)
	if err != nil {
		return world.Resource{}, fmt.Errorf("apiVersion: %q is not a group and a version", a.apiVersion)
	}
	resource, err := scope.World().ForKind(ctx, groupVersion.WithKind(kind))
	return resource, conceal(conceal(conceal(err, a.kind, kind), a.apiVersion, apiVersion), a.apiVersion, groupVersion.Group)
}

// renderRequired never lets a variable that gives nothing pass for a field that was left out.
func renderRequired(ctx context.Context, scope jmes.Scope, text *jmes.Text) (string, error) {
	rendered, err := text.Render(ctx, scope)
	if err == nil && rendered == "" {
		return "", fmt.Errorf("%q gives an empty string", text)
	}
	return rendered, err
}

// renderName gives text that is safe as one segment of a path of the API server.
func renderName(ctx context.Context, scope jmes.Scope, text *jmes.Text) (string, error) {
	name, err := renderRequired(ctx, scope, text)
	if err != nil {
		return "", err
	}
	return name, checkName(text, name)
}

func checkName(text *jmes.Text, name string) error {
	if name == "." || name == ".." || strings.ContainsAny(name, "/%") {
		return fmt.Errorf("%q gives text that cannot be a name", text)
	}
	return nil
}

// renderNamespace gives the one namespace of objects of a resource, which is empty for a
// cluster-scoped one. It is where a namespaced policy is confined.
func (c compiler) renderNamespace(ctx context.Context, scope jmes.Scope, text *jmes.Text, resource world.Resource) (string, error) {
	if !resource.Namespaced {
		if c.namespace != "" {
			return "", fmt.Errorf("the kind is cluster-scoped, and %w", world.ErrConfined)
		}
		namespace, err := text.Render(ctx, scope)
		if err == nil && namespace != "" {
			err = errors.New("a cluster-scoped kind cannot have one")
		}
		return "", err
	}
	if text.String() == "" {
		return "", errors.New("a namespaced kind needs one")
	}
	namespace, err := renderName(ctx, scope, text)
	if err == nil && c.namespace != "" && namespace != c.namespace {
		err = fmt.Errorf("%q gives another namespace, and %w", text, world.ErrConfined)
	}
	return namespace, err
}

// conceal puts a field as written in the place of what it rendered to, in an error from outside.
func conceal(err error, text *jmes.Text, rendered string) error {
	if _, literal := text.Literal(); err == nil || literal {
		return err
	}
	return jmes.Redact(err, rendered, text.String())
}
