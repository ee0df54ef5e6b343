package jmes

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/understudy/understudy/pkg/expr/pattern"
)

// dereference replaces each $(path) in a string that stands at a path of the document. It happens
// when a policy is compiled, so only the policy's own text is ever read or scanned.
func dereference(s string, document any, at []string) (string, error) {
	var out strings.Builder
	for {
		start := strings.Index(s, "$(")
		if start < 0 {
			return out.String() + s, nil
		}
		before, reference := s[:start], s[start:start+referenceLength(s[start:])]
		unescaped, escaped := strings.CutSuffix(before, `\`)
		switch {
		case reference == "":
			reference = "$("
			out.WriteString(before + reference)
		case escaped:
			out.WriteString(unescaped + reference)
		default:
			value, err := resolveReference(reference, document, at)
			if err != nil {
				return "", err
			}
			out.WriteString(before + value)
		}
		if out.Len() > MaxValueSize {
			return "", errTooLarge
		}
		s = s[start+len(reference):]
	}
}

// referenceLength measures the reference that opens s. It is 0 for one that is empty, has a space or
// is never closed, such as a shell's $(date +%s).
func referenceLength(s string) int {
	const maxLength = 1 << 10
	depth := 0
	for i := 1; i < min(len(s), maxLength) && s[i] != ' '; i++ {
		switch s[i] {
		case '(':
			depth++
		case ')':
			if depth--; depth == 0 && i > len("$(") {
				return i + 1
			} else if depth == 0 {
				return 0
			}
		}
	}
	return 0
}

func resolveReference(reference string, document any, at []string) (string, error) {
	operator, written := pattern.CutOperator(reference[len("$(") : len(reference)-1])
	path := slices.Clone(at)
	if strings.HasPrefix(written, "/") {
		path = nil
	}
	for name := range strings.SplitSeq(written, "/") {
		switch name {
		case "", ".":
		case "..":
			path = path[:max(len(path)-1, 0)]
		default:
			path = append(path, name)
		}
	}
	value, found := descend(document, path)
	if !found {
		return "", fmt.Errorf(`%s refers to nothing; to keep it as text, write \%s`, reference, reference)
	}
	if got := kindOf(value); got != stringKind && (got != numberKind || operator == "") {
		return "", fmt.Errorf("%s must refer to a string, not %s", reference, got)
	}
	spelled, _ := pattern.Text(value)
	return operator + spelled, nil
}

// descend follows keys, with or without their anchors, and indexes.
func descend(value any, path []string) (any, bool) {
	for _, name := range path {
		found := false
		switch parent := value.(type) {
		case []any:
			i, err := strconv.Atoi(name)
			if found = err == nil && i >= 0 && i < len(parent); found {
				value = parent[i]
			}
		case map[string]any:
			if value, found = parent[name]; found {
				continue
			}
			for _, key := range sortedKeys(parent) {
				if _, field := pattern.ParseKey(key); field == name {
					value, found = parent[key], true
				}
			}
		}
		if !found {
			return nil, false
		}
	}
	return value, true
}
