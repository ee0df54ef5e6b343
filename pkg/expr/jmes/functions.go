package jmes

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"strings"

	"github.com/understudy/understudy/pkg/expr/builtin"
	"github.com/understudy/understudy/pkg/expr/pattern"
)

// kind is a set of JSON types.
type kind uint8

const (
	nullKind kind = 1 << iota
	booleanKind
	numberKind
	stringKind
	arrayKind
	objectKind
	expressionKind

	anyKind  = expressionKind - 1
	textKind = stringKind | numberKind
)

func kindOf(value any) kind {
	switch value.(type) {
	case bool:
		return booleanKind
	case int64, float64:
		return numberKind
	case string:
		return stringKind
	case []any:
		return arrayKind
	case map[string]any:
		return objectKind
	case *node:
		return expressionKind
	}
	return nullKind
}

func (k kind) String() string {
	var names []string
	for i, name := range []string{"null", "boolean", "number", "string", "array", "object", "expression"} {
		if k&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return strings.Join(names, " or ")
}

// function is one JMESPath function. Its arguments are checked against params before run is called,
// and its errors must not repeat them.
type function struct {
	params []kind
	// variadic lets the last parameter repeat.
	variadic bool
	// chance marks a function that reads the clock or draws a random string.
	chance bool
	run    implementation
}

type implementation func(e *evaluation, args arguments) (any, error)

func takes(run implementation, params ...kind) *function { return &function{params: params, run: run} }

func (f *function) repeating() *function {
	f.variadic = true
	return f
}

func (f *function) byChance() *function {
	f.chance = true
	return f
}

func (f *function) param(i int) kind { return f.params[min(i, len(f.params)-1)] }

var functions = func() map[string]*function {
	all := map[string]*function{}
	for _, group := range []map[string]*function{collectionFunctions, stringFunctions, numberFunctions, timeFunctions, formatFunctions} {
		maps.Copy(all, group)
	}
	return all
}()

// arguments have been checked, so their accessors need not.
type arguments []any

// text spells a string or a number.
func (a arguments) text(i int) string {
	s, _ := pattern.Text(a[i])
	return s
}

func (a arguments) number(i int) float64 {
	f, _ := toFloat(a[i])
	return f
}

func (a arguments) array(i int) []any {
	items, _ := a[i].([]any)
	return items
}

func (a arguments) object(i int) map[string]any {
	fields, _ := a[i].(map[string]any)
	return fields
}

func (a arguments) expression(i int) *node {
	n, _ := a[i].(*node)
	return n
}

func (e *evaluation) call(n *node, current any) (any, error) {
	args := make(arguments, len(n.children))
	work := 0
	for i, child := range n.children {
		var err error
		if args[i], err = e.orNull(child, current); err != nil {
			return nil, err
		}
		if want, got := n.call.param(i), kindOf(args[i]); want&got == 0 {
			return nil, fmt.Errorf("%s(): argument %d must be %s, not %s", n.name, i+1, want, got)
		}
		if s, ok := args[i].(string); ok {
			work += len(s) / bytesPerStep
		}
	}
	result, err := n.call.run(e, args)
	if err != nil {
		return nil, fmt.Errorf("%s(): %w", n.name, err)
	}
	switch typed := result.(type) {
	case float64:
		if math.IsNaN(typed) || math.IsInf(typed, 0) {
			return nil, fmt.Errorf("%s(): %w", n.name, errOutOfRange)
		}
		result = builtin.WholeIfExact(typed)
	case string:
		if len(typed) > MaxValueSize {
			return nil, fmt.Errorf("%s(): %w", n.name, errTooLarge)
		}
		work += len(typed) / bytesPerStep
	case []any:
		work += len(typed)
	case map[string]any:
		work += len(typed)
	}
	return result, e.spend(work)
}

var errOutOfRange = errors.New("the result is out of range")
