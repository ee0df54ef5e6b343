package pattern

import (
	"strings"

	"github.com/understudy/understudy/pkg/expr/builtin"
)

// fit is ordered so that the worst of several is the greatest.
type fit uint8

const (
	fits fit = iota
	misfits
	// passedOver means that a conditional anchor does not select the value, which is no fault in a
	// list where another element is selected.
	passedOver
)

// Match is whether a JSON value fits a pattern.
func Match(pattern, value any) bool { return match(pattern, value) == fits }

func fitIf(condition bool) fit {
	if condition {
		return fits
	}
	return misfits
}

func match(pattern, value any) fit {
	switch pattern := pattern.(type) {
	case map[string]any:
		fields, ok := value.(map[string]any)
		if !ok {
			return misfits
		}
		worst := fits
		for key, want := range pattern {
			worst = max(worst, matchField(key, want, fields))
		}
		return worst
	case []any:
		items, ok := value.([]any)
		if !ok || len(pattern) == 0 {
			return misfits
		}
		return matchEach(pattern[0], items)
	}
	if pattern == "*" {
		return fitIf(value != nil)
	}
	if items, ok := value.([]any); ok {
		return matchEach(pattern, items)
	}
	text, scalar := Text(value)
	if pattern == nil {
		return fitIf(value == nil || scalar && (text == "" || text == "0" || value == false))
	}
	want, _ := Text(pattern)
	return fitIf((scalar || value == nil) && MatchText(want, text))
}

func matchEach(pattern any, items []any) fit {
	selected := len(items) == 0
	for _, item := range items {
		result := match(pattern, item)
		if result == misfits {
			return misfits
		}
		selected = selected || result == fits
	}
	if !selected {
		return passedOver
	}
	return fits
}

func matchField(key string, want any, fields map[string]any) fit {
	anchor, name := ParseKey(key)
	value, present := field(fields, name)
	switch anchor {
	case Conditional, Global:
		if !present || match(want, value) != fits {
			return passedOver
		}
		return fits
	case Absent:
		return fitIf(!present)
	case AddIfAbsent:
		return fits
	case Some:
		return fitIf(!present || matchSome(want, value))
	default:
		if anchor == IfPresent && !present {
			return fits
		}
		return match(want, value)
	}
}

// field finds a key or, for a glob, the first in order that fits it.
func field(fields map[string]any, name string) (value any, present bool) {
	if value, present = fields[name]; present || !strings.ContainsAny(name, "*?") {
		return value, present
	}
	var first string
	for key := range fields {
		if (!present || key < first) && builtin.Glob(name, key) {
			first, value, present = key, fields[key], true
		}
	}
	return value, present
}

// matchSome is whether each item of the pattern is met by an element of the value.
func matchSome(pattern, value any) bool {
	wanted, isList := pattern.([]any)
	items, _ := value.([]any)
next:
	for _, want := range wanted {
		for _, item := range items {
			if Match(want, item) {
				continue next
			}
		}
		return false
	}
	return isList
}
