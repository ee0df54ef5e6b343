package patch

import (
	"maps"
	"slices"

	"github.com/understudy/understudy/pkg/expr/pattern"
)

// verdict is whether a patch's conditions hold, ordered so that the worst is the greatest.
type verdict uint8

const (
	holds verdict = iota
	// unselected passes a list item over. Outside a list it cancels the patch.
	unselected
	cancelled
)

// nothing stands for a part of a patch that consisted of anchors alone.
type nothing struct{}

// selection is a list that had anchored items.
type selection struct {
	// plain are the items that had none.
	plain []any
	edits []edit
}

// edit is a patch for one of the target's items. It holds the item itself, because an earlier edit may
// move it.
type edit struct{ item, fields map[string]any }

// resolve settles a patch's anchors against the target, and changes neither.
func resolve(patch, target any) (any, verdict) {
	switch patch := patch.(type) {
	case map[string]any:
		fields, _ := target.(map[string]any)
		return resolveFields(patch, fields)
	case []any:
		return resolveItems(patch, target)
	}
	return patch, holds
}

func resolveFields(patch, target map[string]any) (any, verdict) {
	resolved := make(map[string]any, len(patch))
	worst := holds
	for _, key := range slices.Sorted(maps.Keys(patch)) {
		anchor, name := pattern.ParseKey(key)
		current, present := target[name]
		switch anchor {
		case pattern.Plain:
		case pattern.AddIfAbsent:
			if present {
				continue
			}
		case pattern.Conditional, pattern.Global:
			adds := addsFields(patch[key])
			if !present || !adds && !pattern.Match(patch[key], current) {
				if worst = max(worst, unselected); anchor == pattern.Global {
					worst = cancelled
				}
				continue
			}
			if !adds {
				continue
			}
		default:
			// The other anchors mean something only inside a condition.
			continue
		}
		value, result := resolve(patch[key], current)
		if _, empty := value.(nothing); !empty {
			resolved[name] = value
		}
		worst = max(worst, result)
	}
	if len(resolved) == 0 && len(patch) > 0 {
		return nothing{}, worst
	}
	return resolved, worst
}

// addsFields is whether a condition's value is really a patch, for a key that only has to exist.
func addsFields(value any) bool {
	fields, _ := value.(map[string]any)
	for key := range fields {
		if anchor, _ := pattern.ParseKey(key); anchor == pattern.AddIfAbsent {
			return true
		}
	}
	return false
}

func resolveItems(patch []any, target any) (any, verdict) {
	if !pattern.HasAnchor(patch, selects) {
		return patch, holds
	}
	var list selection
	items, isList := target.([]any)
	for _, item := range patch {
		switch {
		case !pattern.HasAnchor(item, selects):
			list.plain = append(list.plain, item)
		case !pattern.HasAnchor(item, isGlobal):
			list.edits = append(list.edits, selectItems(item, items)...)
		case !isList || !passesGlobal(item, items):
			return nothing{}, cancelled
		}
	}
	if len(list.plain)+len(list.edits) == 0 {
		return nothing{}, holds
	}
	return list, holds
}

func isGlobal(anchor pattern.Anchor) bool { return anchor == pattern.Global }

func selects(anchor pattern.Anchor) bool {
	return anchor == pattern.Conditional || anchor == pattern.Global || anchor == pattern.AddIfAbsent
}

// passesGlobal is false if some item fails a global anchor, and none meets every condition.
func passesGlobal(test any, items []any) bool {
	passes := true
	for _, item := range items {
		_, result := resolve(test, item)
		if result == holds {
			return true
		}
		passes = passes && result != cancelled
	}
	return passes
}

// selectItems resolves an anchored item against each of the target's named items in turn.
func selectItems(patch any, items []any) []edit {
	var edits []edit
	for _, item := range items {
		named, _ := item.(map[string]any)
		if named["name"] == nil {
			continue
		}
		resolved, result := resolve(patch, named)
		fields, _ := resolved.(map[string]any)
		if delete(fields, "name"); result == holds && len(fields) > 0 {
			edits = append(edits, edit{named, fields})
		}
	}
	return edits
}
