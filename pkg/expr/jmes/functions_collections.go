package jmes

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/understudy/understudy/pkg/expr/pattern"
)

var collectionFunctions = map[string]*function{
	"contains":          takes(contains, arrayKind|stringKind, anyKind),
	"items":             takes(items, objectKind|arrayKind, stringKind, stringKind),
	"keys":              takes(func(_ *evaluation, a arguments) (any, error) { return List(sortedKeys(a.object(0))), nil }, objectKind),
	"label_match":       takes(labelMatch, objectKind, objectKind),
	"length":            takes(length, stringKind|arrayKind|objectKind),
	"lookup":            takes(lookup, objectKind|arrayKind, textKind),
	"map":               takes(func(e *evaluation, a arguments) (any, error) { return e.each(a.expression(0), a.array(1)) }, expressionKind, arrayKind),
	"max":               takes(extreme(1), arrayKind),
	"max_by":            takes(extreme(1), arrayKind, expressionKind),
	"merge":             takes(merge, objectKind).repeating(),
	"min":               takes(extreme(-1), arrayKind),
	"min_by":            takes(extreme(-1), arrayKind, expressionKind),
	"not_null":          takes(notNull, anyKind).repeating(),
	"object_from_lists": takes(objectFromLists, arrayKind, arrayKind),
	"reverse":           takes(reverse, arrayKind|stringKind),
	"sort":              takes(sorted, arrayKind),
	"sort_by":           takes(sorted, arrayKind, expressionKind),
	"to_array":          takes(toArray, anyKind),
	"type":              takes(func(_ *evaluation, a arguments) (any, error) { return TypeOf(a[0]), nil }, anyKind),
	"values":            takes(func(_ *evaluation, a arguments) (any, error) { return sortedValues(a.object(0)), nil }, objectKind),
}

func contains(e *evaluation, a arguments) (any, error) {
	if whole, ok := a[0].(string); ok {
		part, ok := a[1].(string)
		return ok && strings.Contains(whole, part), nil
	}
	if err := errors.Join(e.weigh(a[1]), e.spend(len(a.array(0))/bytesPerStep)); err != nil {
		return nil, err
	}
	return slices.ContainsFunc(a.array(0), func(item any) bool { return equal(item, a[1]) }), nil
}

func items(_ *evaluation, a arguments) (any, error) {
	pairs := []any{}
	for _, key := range sortedKeys(a.object(0)) {
		pairs = append(pairs, map[string]any{a.text(1): key, a.text(2): a.object(0)[key]})
	}
	for i, item := range a.array(0) {
		pairs = append(pairs, map[string]any{a.text(1): int64(i), a.text(2): item})
	}
	return pairs, nil
}

func labelMatch(e *evaluation, a arguments) (any, error) {
	if err := e.weigh(a[0]); err != nil {
		return nil, err
	}
	for key, want := range a.object(0) {
		if have, found := a.object(1)[key]; !found || !equal(want, have) {
			return false, nil
		}
	}
	return true, nil
}

func length(_ *evaluation, a arguments) (any, error) {
	return int64(utf8.RuneCountInString(a.text(0)) + len(a.array(0)) + len(a.object(0))), nil
}

func lookup(_ *evaluation, a arguments) (any, error) {
	if fields, ok := a[0].(map[string]any); ok {
		key, ok := a[1].(string)
		if !ok {
			return nil, errors.New("the key of an object must be a string")
		}
		return fields[key], nil
	}
	i, ok := toInteger(a[1])
	if !ok {
		return nil, errors.New("the index of an array must be a whole number")
	}
	if i < 0 || i >= int64(len(a.array(0))) {
		return nil, nil
	}
	return a.array(0)[i], nil
}

func merge(_ *evaluation, a arguments) (any, error) {
	merged := map[string]any{}
	for i := range a {
		maps.Copy(merged, a.object(i))
	}
	return merged, nil
}

func notNull(_ *evaluation, a arguments) (any, error) {
	for _, value := range a {
		if value != nil {
			return value, nil
		}
	}
	return nil, nil
}

func objectFromLists(_ *evaluation, a arguments) (any, error) {
	fields, values := map[string]any{}, a.array(1)
	for i, key := range a.array(0) {
		name, ok := pattern.Text(key)
		if !ok {
			return nil, errors.New("a key is " + TypeOf(key))
		}
		fields[name] = nil
		if i < len(values) {
			fields[name] = values[i]
		}
	}
	return fields, nil
}

func reverse(_ *evaluation, a arguments) (any, error) {
	if s, ok := a[0].(string); ok {
		runes := []rune(s)
		slices.Reverse(runes)
		return string(runes), nil
	}
	reversed := slices.Clone(a.array(0))
	slices.Reverse(reversed)
	return reversed, nil
}

func toArray(_ *evaluation, a arguments) (any, error) {
	if kindOf(a[0]) == arrayKind {
		return a[0], nil
	}
	return []any{a[0]}, nil
}

func (e *evaluation) each(n *node, items []any) ([]any, error) {
	results := make([]any, len(items))
	for i, item := range items {
		var err error
		if results[i], err = e.orNull(n, item); err != nil {
			return nil, err
		}
	}
	return results, nil
}

// sortKeys gives what the first argument's items are ordered by: the second argument, or themselves.
func (e *evaluation) sortKeys(a arguments) ([]any, error) {
	keys := a.array(0)
	if len(a) > 1 && len(keys) > 1 {
		var err error
		if keys, err = e.each(a.expression(1), keys); err != nil {
			return nil, err
		}
	} else if len(a) > 1 {
		// A lone item needs no key.
		return make([]any, len(keys)), nil
	}
	var seen kind
	for _, key := range keys {
		seen |= kindOf(key)
	}
	if len(keys) > 0 && seen != numberKind && seen != stringKind {
		return nil, errors.New("it orders either numbers or strings, and got " + seen.String())
	}
	return keys, e.spend(len(keys))
}

func compareKeys(left, right any) int {
	if a, ok := left.(string); ok {
		b, _ := right.(string)
		return strings.Compare(a, b)
	}
	order, _ := compareNumbers(left, right)
	return order
}

func sorted(e *evaluation, a arguments) (any, error) {
	keys, err := e.sortKeys(a)
	if err != nil {
		return nil, err
	}
	order := make([]int, len(keys))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(i, j int) int { return compareKeys(keys[i], keys[j]) })
	result := make([]any, len(order))
	for i, from := range order {
		result[i] = a.array(0)[from]
	}
	return result, nil
}

// extreme finds the first greatest item or, with a sign of -1, the first least.
func extreme(sign int) implementation {
	return func(e *evaluation, a arguments) (any, error) {
		keys, err := e.sortKeys(a)
		if err != nil || len(keys) == 0 {
			return nil, err
		}
		best := 0
		for i := range keys {
			if sign*compareKeys(keys[i], keys[best]) > 0 {
				best = i
			}
		}
		return a.array(0)[best], nil
	}
}
