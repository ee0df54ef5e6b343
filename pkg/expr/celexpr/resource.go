package celexpr

import (
	"errors"
	"fmt"
	"slices"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/understudy/understudy/pkg/policy"
	"github.com/understudy/understudy/pkg/world"
)

var errAPIVersion = errors.New("the apiVersion is not valid")

func namespaceArgument(namespaced bool) signature {
	if namespaced {
		return nil
	}
	return signature{types.StringType}
}

func resourceFunctions(namespaced bool) []function {
	spelled := signature{types.StringType, types.StringType}
	in := func(resource signature, rest ...*types.Type) signature {
		return slices.Concat(resource, namespaceArgument(namespaced), rest)
	}
	resolved := signature{gvrType}
	posts := []signature{in(spelled, objectMapType)}
	if !namespaced {
		posts = append(posts, signature{types.StringType, types.StringType, objectMapType})
	}
	return []function{{
		names:      []string{"resource.Get", "resource.get"},
		signatures: []signature{in(spelled, types.StringType), in(resolved, types.StringType)},
		result:     objectMapType, run: onResource(getObject),
	}, {
		names:      []string{"resource.List", "resource.list"},
		signatures: []signature{in(spelled), in(spelled, stringMapType), in(resolved), in(resolved, stringMapType)},
		result:     objectMapType, run: onResource(listObjects),
	}, {
		names:      []string{"resource.Post", "resource.post"},
		signatures: posts,
		result:     objectMapType, run: onResource(postObject),
	}, {
		names:      []string{"resource.ToGVR", "resource.toGVR"},
		signatures: []signature{spelled},
		result:     gvrType, run: toGVR,
	}}
}

// takeNamespace gives the policy's own namespace, or else the next argument if that is a string.
func (e *Evaluation) takeNamespace(args []ref.Val) (string, []ref.Val) {
	if e.Namespace != "" || firstOf(args).Type() != types.StringType {
		return e.Namespace, args
	}
	return str(args[0]), args[1:]
}

func takeResource(args []ref.Val) (schema.GroupVersionResource, []ref.Val, error) {
	if resolved, found := args[0].(opaque[schema.GroupVersionResource]); found {
		return resolved.value, args[1:], nil
	}
	version, err := parseAPIVersion(args[0])
	return version.WithResource(str(args[1])), args[2:], err
}

func parseAPIVersion(value ref.Val) (schema.GroupVersion, error) {
	version, err := schema.ParseGroupVersion(str(value))
	if err != nil || version.Version == "" {
		return version, errAPIVersion
	}
	return version, nil
}

// onResource reads the leading arguments, which address a resource and a namespace.
func onResource(run func(e *Evaluation, resource world.Resource, namespace string, rest []ref.Val) (ref.Val, error)) implementation {
	return func(e *Evaluation, args []ref.Val) (ref.Val, error) {
		address, args, err := takeResource(args)
		if err != nil {
			return nil, err
		}
		if err := e.pay(clusterCallCost); err != nil {
			return nil, err
		}
		resource, err := e.World.ForResource(e.ctx, address)
		if err != nil {
			return nil, err
		}
		namespace, args := e.takeNamespace(args)
		if !resource.Namespaced {
			if e.Namespace != "" {
				return nil, fmt.Errorf("%s are cluster-scoped: %w", resource, world.ErrConfined)
			}
			namespace = ""
		}
		return run(e, resource, namespace, args)
	}
}

func getObject(e *Evaluation, resource world.Resource, namespace string, args []ref.Val) (ref.Val, error) {
	name := str(args[0])
	if name == "" || resource.Namespaced && namespace == "" {
		return nil, errors.New("the name or the namespace is empty")
	}
	object, err := e.World.Get(e.ctx, resource, namespace, name)
	if err != nil {
		return nil, err
	}
	if wanted := (policy.MissingSource{Kind: resource.Kind, Namespace: namespace, Name: name}); object == nil && !slices.Contains(e.absent, wanted) {
		e.absent = append(e.absent, wanted)
	}
	return objectValue(object), nil
}

func listObjects(e *Evaluation, resource world.Resource, namespace string, args []ref.Val) (ref.Val, error) {
	selector := labels.Everything()
	if len(args) > 0 {
		wanted, err := stringsOf(args[0])
		if err != nil {
			return nil, err
		}
		if selector, err = labels.ValidatedSelectorFromSet(wanted); err != nil {
			return nil, errors.New("a label's key or value is not valid")
		}
	}
	objects, err := e.World.List(e.ctx, resource, namespace, selector)
	if err != nil {
		return nil, err
	}
	items := make([]any, len(objects))
	for i, object := range objects {
		items[i] = object.Object
	}
	return adapter.NativeToValue(map[string]any{
		"apiVersion": resource.GVK().GroupVersion().String(),
		"kind":       resource.Kind + "List",
		"metadata":   map[string]any{},
		"items":      items,
	}), e.pay(len(items) * elementCost)
}

func postObject(e *Evaluation, resource world.Resource, namespace string, args []ref.Val) (ref.Val, error) {
	body, err := e.toJSON(args[0])
	if err != nil {
		return nil, err
	}
	reply, err := e.World.Post(e.ctx, resource, namespace, &unstructured.Unstructured{Object: body.(map[string]any)})
	return objectValue(reply), err
}

func toGVR(e *Evaluation, args []ref.Val) (ref.Val, error) {
	version, err := parseAPIVersion(args[0])
	if err != nil {
		return nil, err
	}
	resource, err := e.World.ForKind(e.ctx, version.WithKind(str(args[1])))
	return opaque[schema.GroupVersionResource]{gvrType, resource.GVR()}, err
}
