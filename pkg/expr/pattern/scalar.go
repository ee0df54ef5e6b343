package pattern

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/understudy/understudy/pkg/expr/builtin"
)

const endpoint = `([-+]?\d+(?:\.\d+)?[A-Za-z]*)`

var (
	rangeSyntax = regexp.MustCompile(`^` + endpoint + `(!?)-` + endpoint + `$`)
	// hugeExponent spots text such as the hash "12e45678901", which would take minutes to compare.
	hugeExponent = regexp.MustCompile(`[eE][-+]?\d{3,}$`)
)

// maxQuantityLength is well above the longest quantity that Kubernetes keeps without rounding.
const maxQuantityLength = 64

// Text spells a string, number or boolean. It is false for other values.
func Text(value any) (string, bool) {
	switch value := value.(type) {
	case string:
		return value, true
	case int64:
		return strconv.FormatInt(value, 10), true
	case float64:
		return strconv.FormatFloat(value, 'f', -1, 64), true
	case bool:
		return strconv.FormatBool(value), true
	}
	return "", false
}

// Quantity reads a Kubernetes quantity.
func Quantity(text string) (resource.Quantity, bool) {
	if len(text) > maxQuantityLength {
		return resource.Quantity{}, false
	}
	// The parser takes a bare suffix, such as "m" or "Gi", for zero.
	if digits := strings.TrimLeft(text, "+-."); digits == "" || digits[0] < '0' || digits[0] > '9' || hugeExponent.MatchString(text) {
		return resource.Quantity{}, false
	}
	quantity, err := resource.ParseQuantity(text)
	return quantity, err == nil
}

// IsRange is whether the text is an inclusive range, such as "1-10" or "1Gi-2Gi".
func IsRange(text string) bool {
	parts := rangeSyntax.FindStringSubmatch(text)
	return parts != nil && parts[2] == ""
}

// MatchText is whether text fits a pattern: alternatives split by |, each of terms split by &.
func MatchText(pattern, text string) bool {
	if pattern == text {
		return true
	}
alternatives:
	for alternative := range strings.SplitSeq(pattern, "|") {
		for term := range strings.SplitSeq(alternative, "&") {
			if !matchTerm(strings.TrimSpace(term), text) {
				continue alternatives
			}
		}
		return true
	}
	return false
}

func matchTerm(term, text string) bool {
	if parts := rangeSyntax.FindStringSubmatch(term); parts != nil {
		low, lowOK := compare(text, parts[1])
		high, highOK := compare(text, parts[3])
		inside := low >= 0 && high <= 0
		return lowOK && highOK && inside == (parts[2] == "")
	}
	operator, operand := CutOperator(term)
	operand = strings.TrimSpace(operand)
	order, ordered := compare(text, operand)
	switch operator {
	case ">":
		return ordered && order > 0
	case ">=":
		return ordered && order >= 0
	case "<":
		return ordered && order < 0
	case "<=":
		return ordered && order <= 0
	}
	same := order == 0
	if !ordered {
		same = builtin.Glob(operand, text)
	}
	return same == (operator == "")
}

// CutOperator splits a leading >=, <=, >, < or ! from a term.
func CutOperator(term string) (operator, operand string) {
	for _, operator := range []string{">=", "<=", ">", "<", "!"} {
		if operand, found := strings.CutPrefix(term, operator); found {
			return operator, operand
		}
	}
	return "", term
}

// compare orders two durations or, failing that, two quantities.
func compare(left, right string) (int, bool) {
	if a, err := time.ParseDuration(left); err == nil {
		if b, err := time.ParseDuration(right); err == nil {
			return cmp.Compare(a, b), true
		}
	}
	a, aOK := Quantity(left)
	b, bOK := Quantity(right)
	return a.Cmp(b), aOK && bOK
}
