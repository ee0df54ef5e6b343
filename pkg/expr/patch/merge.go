// Package patch applies the two patch styles of classic policies to JSON objects: a strategic merge
// with anchors, and RFC 6902 operations. Patches and targets may hold Secret data, so no error
// repeats a key or a value of either.
package patch

import (
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/understudy/understudy/pkg/expr/pattern"
)

var (
	errDirective = errors.New(pattern.Directive + " must be delete, replace or merge")
	errWhole     = errors.New("a patch cannot delete its target")
)

// Merge applies a strategic merge patch to an object in place. If a condition of the patch fails, the
// object stays as it is; after an error it may be half patched. The patch is not changed, and none of
// it is shared with the object.
//
// The result is that of kustomize's kyaml, whose schema says which lists merge by key. Its walker is
// not used: that converts the whole object to YAML nodes, and takes quadratic time in every keyed
// list, for each element of a foreach.
func Merge(object, patch map[string]any) error {
	resolved, result := resolve(patch, object)
	fields, ok := resolved.(map[string]any)
	if !ok || result != holds {
		return nil
	}
	if fields[pattern.Directive] == "delete" {
		return errWhole
	}
	_, err := mergeFields(object, fields, rootOf(object))
	return err
}

// merge gives the patched value, which is nil if it is to be deleted.
func merge(target, patch any, at place) (any, error) {
	if target != nil && patch != nil && shape(target) != shape(patch) {
		return nil, fmt.Errorf("the patch has %s where the target has %s", shape(patch), shape(target))
	}
	items, _ := target.([]any)
	switch patch := patch.(type) {
	case map[string]any:
		fields, _ := target.(map[string]any)
		return mergeFields(fields, patch, at)
	case []any:
		return mergeItems(items, patch, at)
	case selection:
		return mergeSelection(items, patch, at)
	}
	return patch, nil
}

func shape(value any) string {
	switch value.(type) {
	case map[string]any:
		return "an object"
	case []any, selection:
		return "a list"
	}
	return "a scalar"
}

func mergeFields(target, patch map[string]any, at place) (any, error) {
	switch patch[pattern.Directive] {
	case "delete":
		return nil, nil
	case "replace":
		clear(target)
	case "merge", nil:
	default:
		return nil, errDirective
	}
	if target == nil {
		target = make(map[string]any, len(patch))
	}
	for key, value := range patch {
		if key == pattern.Directive {
			continue
		}
		merged, err := merge(target[key], value, at.field(key))
		if err != nil {
			return nil, err
		}
		if target[key] = merged; merged == nil {
			delete(target, key)
		}
	}
	return target, nil
}

func mergeItems(target, patch []any, at place) (any, error) {
	keys, keyed := at.mergeKeys()
	if !keyed {
		return runtime.DeepCopyJSONValue(patch), nil
	}
	// An item that is only a directive speaks for the whole list.
	if i := slices.IndexFunc(patch, isDirective); i >= 0 {
		directive, _ := patch[i].(map[string]any)
		switch directive[pattern.Directive] {
		case "delete":
			return nil, nil
		case "replace":
			target = nil
		case "merge":
		default:
			return nil, errDirective
		}
		patch = slices.Delete(slices.Clone(patch), i, i+1)
	}
	// What the patch names goes to the front, in its order.
	front := make([]any, 0, len(target)+len(patch))
	for _, item := range patch {
		if fields, _ := item.(map[string]any); len(keys) > 0 && fields[keys[0]] == nil {
			return nil, fmt.Errorf("an item of a list that is merged by %q lacks that key", keys[0])
		}
		same := func(other any) bool { return sameItem(keys, item, other) }
		var current any
		if i := slices.IndexFunc(front, same); i >= 0 {
			current = front[i]
			front = slices.Delete(front, i, i+1)
		} else if i := slices.IndexFunc(target, same); i >= 0 {
			current = target[i]
			target = slices.Delete(target, i, i+1)
		}
		merged, err := merge(current, item, at.item())
		if err != nil {
			return nil, err
		}
		if merged != nil {
			front = append(front, merged)
		}
	}
	return append(front, target...), nil
}

func isDirective(item any) bool {
	fields, _ := item.(map[string]any)
	return len(fields) == 1 && fields[pattern.Directive] != nil
}

// sameItem compares two items by their keys, or as scalars if the list has none. A key after the
// first, such as a port's protocol, counts only where both have it.
func sameItem(keys []string, a, b any) bool {
	if len(keys) == 0 {
		return sameScalar(a, b)
	}
	left, _ := a.(map[string]any)
	right, _ := b.(map[string]any)
	for i, key := range keys {
		if (i == 0 || left[key] != nil && right[key] != nil) && !sameScalar(left[key], right[key]) {
			return false
		}
	}
	return true
}

func sameScalar(a, b any) bool {
	left, leftIsScalar := pattern.Text(a)
	right, rightIsScalar := pattern.Text(b)
	return leftIsScalar && rightIsScalar && left == right
}
