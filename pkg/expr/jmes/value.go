package jmes

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"slices"

	"github.com/understudy/understudy/pkg/expr/builtin"
)

// TypeOf names a value's JSON type.
func TypeOf(value any) string { return kindOf(value).String() }

// Size is about the length of a value's JSON. It stops counting once past the limit, so its time is
// bounded even for a value that holds the same parts many times over.
func Size(value any, limit int) int {
	size := 2
	switch value := value.(type) {
	case string:
		size += len(value)
	case map[string]any:
		for key, child := range value {
			if size += len(key) + 4 + Size(child, limit-size); size > limit {
				break
			}
		}
	case []any:
		for _, child := range value {
			if size += 1 + Size(child, limit-size); size > limit {
				break
			}
		}
	}
	return size
}

// text is a string itself, and the compact JSON of anything else.
func text(value any) (string, error) {
	if s, ok := value.(string); ok {
		return s, nil
	}
	if Size(value, MaxValueSize) > MaxValueSize {
		return "", errTooLarge
	}
	encoded, err := json.Marshal(value)
	if err != nil {
		return "", errors.New("the value has no JSON form")
	}
	return string(encoded), nil
}

func toFloat(value any) (float64, bool) {
	switch value := value.(type) {
	case int64:
		return float64(value), true
	case float64:
		return value, true
	}
	return 0, false
}

func toInteger(value any) (int64, bool) {
	if f, ok := value.(float64); ok {
		value = builtin.WholeIfExact(f)
	}
	n, ok := value.(int64)
	return n, ok
}

// withIntegers applies builtin.WholeIfExact throughout, copying only what it changes.
func withIntegers(value any) (result any, changed bool) {
	switch typed := value.(type) {
	case float64:
		result = builtin.WholeIfExact(typed)
		_, changed = result.(int64)
		return result, changed
	case map[string]any:
		for key, child := range typed {
			if child, differs := withIntegers(child); differs {
				if !changed {
					typed, changed = maps.Clone(typed), true
				}
				typed[key] = child
			}
		}
		return typed, changed
	case []any:
		for i, child := range typed {
			if child, differs := withIntegers(child); differs {
				if !changed {
					typed, changed = slices.Clone(typed), true
				}
				typed[i] = child
			}
		}
		return typed, changed
	}
	return value, false
}

func compareNumbers(left, right any) (int, bool) {
	if a, ok := left.(int64); ok {
		if b, ok := right.(int64); ok {
			return cmp.Compare(a, b), true
		}
	}
	a, aOK := toFloat(left)
	b, bOK := toFloat(right)
	return cmp.Compare(a, b), aOK && bOK
}

func equal(left, right any) bool {
	switch left := left.(type) {
	case map[string]any:
		right, ok := right.(map[string]any)
		return ok && maps.EqualFunc(left, right, equal)
	case []any:
		right, ok := right.([]any)
		return ok && slices.EqualFunc(left, right, equal)
	case nil, string, bool:
		return left == right
	}
	order, ok := compareNumbers(left, right)
	return ok && order == 0
}

func truthy(value any) bool {
	switch value := value.(type) {
	case bool:
		return value
	case string:
		return value != ""
	case []any:
		return len(value) > 0
	case map[string]any:
		return len(value) > 0
	}
	return value != nil
}

func sortedKeys(fields map[string]any) []string { return slices.Sorted(maps.Keys(fields)) }

func sortedValues(fields map[string]any) []any {
	values := make([]any, 0, len(fields))
	for _, key := range sortedKeys(fields) {
		values = append(values, fields[key])
	}
	return values
}

// List turns strings into a JSON list.
func List(items []string) []any {
	list := make([]any, len(items))
	for i, item := range items {
		list[i] = item
	}
	return list
}
