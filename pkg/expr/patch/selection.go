package patch

import (
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
)

// mergeSelection patches the items that anchors picked, and then adds the plain ones. A list with no
// merge key keeps its other items and their order, since the anchors show that the patch is not
// meant to be the whole list.
func mergeSelection(target []any, patch selection, at place) (any, error) {
	indexes := make(map[uintptr]int, len(target))
	for i, item := range target {
		if fields, ok := item.(map[string]any); ok {
			indexes[reflect.ValueOf(fields).Pointer()] = i
		}
	}
	// order lists each edited item once.
	var order []int
	edited := make([]bool, len(target))
	for _, edit := range patch.edits {
		i, present := indexes[reflect.ValueOf(edit.item).Pointer()]
		if !present || target[i] == nil {
			continue
		}
		name := edit.item["name"]
		merged, err := mergeFields(edit.item, edit.fields, at.item())
		if err != nil {
			return nil, err
		}
		// A replaced item keeps the name that it was picked by.
		edit.item["name"], target[i] = name, merged
		if !edited[i] {
			edited[i], order = true, append(order, i)
		}
	}
	_, keyed := at.mergeKeys()
	items := make([]any, 0, len(target)+len(patch.plain))
	for _, i := range order {
		if keyed && target[i] != nil {
			items = append(items, target[i])
		}
	}
	for i, item := range target {
		if !edited[i] || !keyed && item != nil {
			items = append(items, item)
		}
	}
	if keyed {
		return mergeItems(items, patch.plain, at)
	}
	for _, item := range patch.plain {
		if !slices.ContainsFunc(items, func(other any) bool { return reflect.DeepEqual(item, other) }) {
			items = append(items, runtime.DeepCopyJSONValue(item))
		}
	}
	return items, nil
}
