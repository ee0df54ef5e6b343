// Package pattern matches JSON values against the classic policies' patterns: anchored keys, globs,
// ranges and comparisons. Patches and conditions share it.
package pattern

import "strings"

// Anchor is the wrapping that gives a pattern's key a special meaning.
type Anchor uint8

const (
	// Plain is a key with no anchor.
	Plain Anchor = iota
	// Conditional is (key): the key must exist and fit.
	Conditional
	// Global is <(key): the key must exist and fit, or nothing at all is patched.
	Global
	// AddIfAbsent is +(key).
	AddIfAbsent
	// IfPresent is =(key).
	IfPresent
	// Absent is X(key).
	Absent
	// Some is ^(key): some element of the list fits.
	Some
)

// Directive is the key by which a strategic merge patch deletes or replaces what it stands in.
const Directive = "$patch"

var anchorsByOpening = map[string]Anchor{
	"": Conditional, "<": Global, "+": AddIfAbsent, "=": IfPresent, "X": Absent, "^": Some,
}

// ParseKey splits a key into its anchor and the field that it is about.
func ParseKey(key string) (Anchor, string) {
	wrapped, closed := strings.CutSuffix(strings.TrimSpace(key), ")")
	if !closed {
		return Plain, key
	}
	opening, field, _ := strings.Cut(wrapped, "(")
	if anchor, known := anchorsByOpening[opening]; known && field != "" {
		return anchor, field
	}
	return Plain, key
}

// HasAnchor is whether a key at any depth of the value has an anchor that the test accepts.
func HasAnchor(value any, test func(Anchor) bool) bool {
	switch value := value.(type) {
	case map[string]any:
		for key, child := range value {
			if anchor, _ := ParseKey(key); anchor != Plain && test(anchor) || HasAnchor(child, test) {
				return true
			}
		}
	case []any:
		for _, child := range value {
			if HasAnchor(child, test) {
				return true
			}
		}
	}
	return false
}
