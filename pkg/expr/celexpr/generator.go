package celexpr

import (
	"errors"
	"fmt"
	"maps"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/understudy/understudy/pkg/policy"
	"github.com/understudy/understudy/pkg/world"
)

var errTooManyTargets = fmt.Errorf("more than %d objects are generated for one trigger", MaxTargets)

// collection is what has been handed to the generator.
type collection struct {
	targets []policy.Target
	places  map[targetKey]int
	// lacking is whether a source was handed over that had not been found.
	lacking bool
}

type targetKey struct {
	kind            schema.GroupKind
	namespace, name string
}

// Generated is what has been handed to the generator so far. Null cannot tell which read it came
// from, so if one was handed over, every object that was not found counts as missing.
func (e *Evaluation) Generated() ([]policy.Target, []policy.MissingSource) {
	if e.generated.lacking {
		return e.generated.targets, e.absent
	}
	return e.generated.targets, nil
}

func generatorFunction(namespaced bool) function {
	return function{
		names:      []string{"generator.Apply", "generator.apply"},
		signatures: []signature{append(namespaceArgument(namespaced), types.NewListType(objectMapType))},
		result:     types.BoolType,
		run: func(e *Evaluation, args []ref.Val) (ref.Val, error) {
			namespace, args := e.takeNamespace(args)
			for objects := args[0].(traits.Lister).Iterator(); objects.HasNext() == types.True; {
				if err := e.generate(objects.Next(), func(*unstructured.Unstructured) string { return namespace }); err != nil {
					return nil, err
				}
			}
			return types.True, nil
		},
	}
}

// generate collects an object, or the items of a list object.
func (e *Evaluation) generate(value ref.Val, namespaceOf func(*unstructured.Unstructured) string) error {
	if value == types.NullValue && len(e.absent) > 0 {
		e.generated.lacking = true
		return nil
	}
	return e.eachObject(value, func(object *unstructured.Unstructured) error {
		namespace, err := e.placeOf(object, namespaceOf(object))
		if err != nil {
			return err
		}
		return e.generated.add(object, namespace)
	})
}

// eachObject visits an object, or the items of a list object. Each has a kind and a name.
func (e *Evaluation) eachObject(value ref.Val, visit func(*unstructured.Unstructured) error) error {
	fields, isMap := value.(traits.Mapper)
	if !isMap {
		return fmt.Errorf("expected an object, not a %s", value.Type().TypeName())
	}
	found, _ := fields.Find(types.String("items"))
	items, isList := found.(traits.Lister)
	if !isList {
		items = types.NewRefValList(adapter, []ref.Val{value})
	}
	for it := items.Iterator(); it.HasNext() == types.True; {
		converted, err := e.toJSON(it.Next())
		if err != nil {
			return err
		}
		content, _ := converted.(map[string]any)
		object := &unstructured.Unstructured{Object: content}
		switch kind := object.GroupVersionKind(); {
		case kind.Version == "" || kind.Kind == "":
			return errors.New("an object lacks a valid apiVersion or kind")
		case object.GetName() == "":
			return fmt.Errorf("a %s lacks metadata.name", kind.Kind)
		case !holdsText(content, "labels") || !holdsText(content, "annotations"):
			return fmt.Errorf("the labels and annotations of a %s must be strings", kind.Kind)
		}
		if err := visit(object); err != nil {
			return err
		}
	}
	return nil
}

// holdsText is checked because Unstructured's accessors drop a whole map for one other value.
func holdsText(object map[string]any, field string) bool {
	value, _, _ := unstructured.NestedFieldNoCopy(object, "metadata", field)
	entries, isMap := value.(map[string]any)
	for _, entry := range entries {
		if _, isText := entry.(string); !isText && entry != nil {
			return false
		}
	}
	return isMap || value == nil
}

// placeOf is the namespace that an object goes to, given the one that was asked for.
func (e *Evaluation) placeOf(object *unstructured.Unstructured, namespace string) (string, error) {
	if e.Namespace != "" && namespace != e.Namespace {
		return "", fmt.Errorf("a %s is bound for another namespace: %w", object.GetKind(), world.ErrConfined)
	}
	// A kind that is not served yet fails alone, when its target is written.
	resource, err := e.World.ForKind(e.ctx, object.GroupVersionKind())
	switch known := err == nil; {
	case known && !resource.Namespaced && e.Namespace != "":
		return "", fmt.Errorf("a %s is cluster-scoped: %w", resource.Kind, world.ErrConfined)
	case known && !resource.Namespaced:
		return "", nil
	case known && namespace == "":
		return "", fmt.Errorf("a %s needs a namespace", resource.Kind)
	}
	return namespace, nil
}

// add lets a later object replace an earlier one of the same name.
func (c *collection) add(object *unstructured.Unstructured, namespace string) error {
	target := policy.Target{Object: &unstructured.Unstructured{Object: maps.Clone(object.Object)}}
	metadata := maps.Clone(object.Object["metadata"].(map[string]any))
	target.Object.Object["metadata"] = metadata
	target.Object.SetNamespace(namespace)
	if home := object.GetNamespace(); home != "" && home != namespace {
		// The garbage collector deletes an object whose owners it cannot find in its namespace.
		delete(metadata, "ownerReferences")
	}
	if object.GetResourceVersion() != "" {
		target.Source, target.Orphan = object, true
	}

	key := targetKey{object.GroupVersionKind().GroupKind(), namespace, object.GetName()}
	if place, found := c.places[key]; found {
		c.targets[place] = target
		return nil
	}
	if len(c.targets) == MaxTargets {
		return errTooManyTargets
	}
	if c.places == nil {
		c.places = map[targetKey]int{}
	}
	c.places[key] = len(c.targets)
	c.targets = append(c.targets, target)
	return nil
}
