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
	// order lists each edited item once.
	var order []int
	edited := make([]bool, len(target))
	for _, edit := range patch.edits {
		fields, present := target[edit.index].(map[string]any)
		if !present {
			continue
		}
		name := fields["name"]
		merged, err := mergeFields(fields, edit.fields, at.item())
		if err != nil {
			return nil, err
		}
		// A replaced item keeps the name that it was picked by.
		fields["name"], target[edit.index] = name, merged
		if !edited[edit.index] {
			edited[edit.index], order = true, append(order, edit.index)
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
