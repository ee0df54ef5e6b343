package jmes

import (
	"errors"
	"slices"
	"strconv"
	"strings"
)

// holeMark brackets the number of a variable in text that is parsed without the variable's value, so
// that the value cannot change how the text parses. Unicode reserves the character for such uses.
const holeMark = "\uFDD0"

var errHoleMark = errors.New("the character U+FDD0 is not allowed")

func hole(i int) string { return holeMark + strconv.Itoa(i) + holeMark }

func hasHoles(value any) bool {
	switch value := value.(type) {
	case string:
		return strings.Contains(value, holeMark)
	case map[string]any:
		for key, child := range value {
			if hasHoles(key) || hasHoles(child) {
				return true
			}
		}
	case []any:
		return slices.ContainsFunc(value, hasHoles)
	}
	return false
}

// splitHoles calls literal and hole for the parts of a string, in order.
func splitHoles(s string, count int, literal func(string), hole func(int)) error {
	for i, part := range strings.Split(s, holeMark) {
		if i%2 == 0 {
			literal(part)
			continue
		}
		index, err := strconv.Atoi(part)
		if err != nil || index < 0 || index >= count {
			return errHoleMark
		}
		hole(index)
	}
	return nil
}

func (e *evaluation) fill(s string) (string, error) {
	var parts []string
	err := splitHoles(s, len(e.holes),
		func(literal string) { parts = append(parts, literal) },
		func(i int) { parts = append(parts, e.holes[i]) })
	if err != nil {
		return "", err
	}
	filled := strings.Join(parts, "")
	return filled, e.weigh(filled)
}

func (e *evaluation) fillValue(value any) (any, error) {
	var err error
	switch value := value.(type) {
	case string:
		return e.fill(value)
	case map[string]any:
		filled := make(map[string]any, len(value))
		for _, key := range sortedKeys(value) {
			name, err := e.fill(key)
			if err != nil {
				return nil, err
			}
			if filled[name], err = e.fillValue(value[key]); err != nil {
				return nil, err
			}
		}
		return filled, nil
	case []any:
		filled := make([]any, len(value))
		for i, child := range value {
			if filled[i], err = e.fillValue(child); err != nil {
				return nil, err
			}
		}
		return filled, nil
	}
	return value, nil
}
