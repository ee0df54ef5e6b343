package jmes

import (
	"cmp"
	"encoding/json"
	"math"
	"slices"
	"time"

	"github.com/blang/semver/v4"

	"github.com/understudy/understudy/pkg/expr/builtin"
	"github.com/understudy/understudy/pkg/expr/pattern"
)

// operator compares a key, which is not null, with a value.
type operator func(key, value any) bool

// operators is keyed in lower case.
var operators = map[string]operator{
	"equal":                       equals,
	"equals":                      equals,
	"notequal":                    notEquals,
	"notequals":                   notEquals,
	"greaterthan":                 ordered(order, 1),
	"greaterthanorequals":         ordered(order, 0, 1),
	"lessthan":                    ordered(order, -1),
	"lessthanorequals":            ordered(order, -1, 0),
	"durationgreaterthan":         ordered(orderSeconds, 1),
	"durationgreaterthanorequals": ordered(orderSeconds, 0, 1),
	"durationlessthan":            ordered(orderSeconds, -1),
	"durationlessthanorequals":    ordered(orderSeconds, -1, 0),
	"anyin":                       membership{some: true, inside: true}.holds,
	"allin":                       membership{inside: true}.holds,
	"anynotin":                    membership{some: true}.holds,
	"allnotin":                    membership{}.holds,
	"in":                          subset(true),
	"notin":                       subset(false),
}

func equals(key, value any) bool {
	if kindOf(key) == numberKind {
		number, ok := asNumber(value)
		return ok && equal(key, number)
	}
	keyText, isString := key.(string)
	if !isString {
		return equal(key, value)
	}
	if result, ok := orderDurations(key, value); ok {
		return result == 0
	}
	valueText, isString := value.(string)
	if !isString {
		return false
	}
	if keyQuantity, ok := pattern.Quantity(keyText); ok {
		valueQuantity, ok := pattern.Quantity(valueText)
		return ok && keyQuantity.Cmp(valueQuantity) == 0
	}
	return builtin.Glob(valueText, keyText)
}

func notEquals(key, value any) bool { return !equals(key, value) }

func ordered(compare func(key, value any) (int, bool), accepted ...int) operator {
	return func(key, value any) bool {
		result, ok := compare(key, value)
		return ok && slices.Contains(accepted, result)
	}
}

// order compares as durations, quantities, numbers or versions: the first that both sides can be.
func order(key, value any) (int, bool) {
	if result, ok := orderDurations(key, value); ok {
		return result, true
	}
	keyText, _ := key.(string)
	valueText, _ := value.(string)
	if a, ok := pattern.Quantity(keyText); ok {
		if b, ok := pattern.Quantity(valueText); ok {
			return a.Cmp(b), true
		}
	}
	if a, ok := asNumber(key); ok {
		if b, ok := asNumber(value); ok {
			return compareNumbers(a, b)
		}
	}
	a, aErr := semver.Parse(keyText)
	b, bErr := semver.Parse(valueText)
	return a.Compare(b), aErr == nil && bErr == nil
}

// orderDurations needs one side to be spelled as a duration. "0" is not: it may well be a count.
func orderDurations(key, value any) (int, bool) {
	if key == "0" || value == "0" || kindOf(key)|kindOf(value) == numberKind {
		return 0, false
	}
	return orderSeconds(key, value)
}

func orderSeconds(key, value any) (int, bool) {
	a, ok := seconds(key)
	if !ok {
		return 0, false
	}
	b, ok := seconds(value)
	return cmp.Compare(a, b), ok
}

func seconds(value any) (float64, bool) {
	if s, ok := value.(string); ok {
		d, err := time.ParseDuration(s)
		return d.Seconds(), err == nil
	}
	f, ok := toFloat(value)
	return math.Trunc(f), ok
}

// membership asks whether some, or all, of the key's items are inside the value, or outside it.
type membership struct{ some, inside bool }

func (m membership) holds(key, value any) bool {
	if kindOf(key) == objectKind {
		return false
	}
	items, isList := key.([]any)
	if !isList {
		items = []any{key}
	}
	keys := itemTexts(items)
	has := m.members(value, keys, isList)
	if has == nil {
		return false
	}
	for _, key := range keys {
		if (has(key) == m.inside) == m.some {
			return m.some
		}
	}
	return !m.some
}

// members gives the test for one item of the key, or nil if the value is no kind of set.
func (m membership) members(value any, keys []string, keyIsList bool) func(string) bool {
	switch value := value.(type) {
	case []any:
		return globbed(itemTexts(value))
	case int64, float64, bool:
		if keyIsList && m.some {
			return globbed(itemTexts([]any{value}))
		}
	case string:
		if len(keys) == 1 && (keys[0] == value || !keyIsList && builtin.Glob(value, keys[0])) {
			return func(string) bool { return true }
		}
		if pattern.IsRange(value) {
			return func(key string) bool { return pattern.MatchText(value, key) }
		}
		members, isArray := jsonStrings(value)
		if !isArray {
			if json.Valid([]byte(value)) {
				return nil
			}
			members = []string{value}
		}
		if keyIsList {
			return globbed(members)
		}
		return func(key string) bool { return slices.Contains(members, key) }
	}
	return nil
}

// globbed lets either side be the glob.
func globbed(members []string) func(string) bool {
	exact := make(map[string]bool, len(members))
	for _, member := range members {
		exact[member] = true
	}
	return func(key string) bool {
		return exact[key] || slices.ContainsFunc(members, func(member string) bool {
			return builtin.Glob(member, key) || builtin.Glob(key, member)
		})
	}
}

// subset is the deprecated In and NotIn.
func subset(wanted bool) operator {
	return func(key, value any) bool {
		items, valueIsList := value.([]any)
		valueText, valueIsString := value.(string)
		members, valueIsArray := jsonStrings(valueText)
		if valueIsList {
			members = itemTexts(items)
		}
		if keyText, isScalar := pattern.Text(key); isScalar {
			switch {
			case valueIsList:
				return globbed(members)(keyText) == wanted
			case valueIsString && builtin.Glob(valueText, keyText):
				return wanted
			}
			return valueIsArray && slices.Contains(members, keyText) == wanted
		}
		keyItems, keyIsList := key.([]any)
		keys := itemTexts(keyItems)
		if valueIsString && slices.Equal(keys, []string{valueText}) {
			return wanted
		}
		outside := slices.ContainsFunc(keys, func(key string) bool { return !slices.Contains(members, key) })
		return keyIsList && (valueIsList || valueIsArray) && outside != wanted
	}
}

func jsonStrings(s string) (members []string, ok bool) {
	err := json.Unmarshal([]byte(s), &members)
	return members, err == nil
}

func itemTexts(items []any) []string {
	texts := make([]string, len(items))
	for i, item := range items {
		var isScalar bool
		if texts[i], isScalar = pattern.Text(item); !isScalar {
			// Rendering has already checked the size, and a rendered value is JSON.
			texts[i], _ = text(item)
		}
	}
	return texts
}
