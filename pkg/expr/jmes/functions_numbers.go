package jmes

import (
	"errors"
	"fmt"
	"math"
	"math/big"
	"strconv"
	"time"

	"gopkg.in/inf.v0"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/understudy/understudy/pkg/expr/builtin"
	"github.com/understudy/understudy/pkg/expr/pattern"
)

var numberFunctions = map[string]*function{
	"abs":       ofNumber(math.Abs),
	"add":       arithmetic('+'),
	"avg":       takes(average, arrayKind),
	"ceil":      ofNumber(math.Ceil),
	"divide":    arithmetic('/'),
	"floor":     ofNumber(math.Floor),
	"modulo":    arithmetic('%'),
	"multiply":  arithmetic('*'),
	"round":     takes(round, numberKind, numberKind),
	"subtract":  arithmetic('-'),
	"sum":       takes(sum, arrayKind),
	"to_number": takes(toNumber, anyKind),
}

var (
	errZeroDivisor = errors.New("the divisor is zero")
	errFractional  = errors.New("it takes whole numbers")
)

func ofNumber(f func(float64) float64) *function {
	return takes(func(_ *evaluation, a arguments) (any, error) { return f(a.number(0)), nil }, numberKind)
}

func arithmetic(operator byte) *function {
	return takes(func(_ *evaluation, a arguments) (any, error) { return calculate(operator, a[0], a[1]) }, textKind, textKind)
}

func toNumber(_ *evaluation, a arguments) (any, error) {
	if n, ok := asNumber(a[0]); ok {
		return n, nil
	}
	return nil, nil
}

// asNumber reads a number, or a string that spells one.
func asNumber(value any) (any, bool) {
	s, isString := value.(string)
	if !isString {
		return value, kindOf(value) == numberKind
	}
	if n, err := strconv.ParseInt(s, 10, 64); err == nil {
		return n, true
	}
	f, err := strconv.ParseFloat(s, 64)
	return f, err == nil && !math.IsNaN(f) && !math.IsInf(f, 0)
}

func round(_ *evaluation, a arguments) (any, error) {
	places, whole := toInteger(a[1])
	if !whole || places < 0 {
		return nil, errors.New("the number of places must be whole and not negative")
	}
	return builtin.Round(a.number(0), int(places)), nil
}

func average(e *evaluation, a arguments) (any, error) {
	if len(a.array(0)) == 0 {
		return nil, nil
	}
	total := 0.0
	for _, item := range a.array(0) {
		f, ok := toFloat(item)
		if !ok {
			return nil, errors.New("it averages numbers, and got " + TypeOf(item))
		}
		total += f
	}
	return total / float64(len(a.array(0))), e.spend(len(a.array(0)))
}

func sum(e *evaluation, a arguments) (any, error) {
	items := a.array(0)
	if len(items) == 0 {
		return nil, errors.New("the array is empty")
	}
	total := items[0]
	for _, item := range items[1:] {
		var err error
		if total, err = calculate('+', total, item); err != nil {
			return nil, err
		}
	}
	return total, e.spend(len(items))
}

// operand is a number, a quantity or a duration.
type operand struct {
	unit     unit
	number   any
	quantity resource.Quantity
	duration time.Duration
}

type unit string

const (
	plainNumber unit = "number"
	quantity    unit = "quantity"
	duration    unit = "duration"
)

func operandOf(value any) (operand, error) {
	if kindOf(value) == numberKind {
		return operand{unit: plainNumber, number: value}, nil
	}
	s, _ := value.(string)
	if q, ok := pattern.Quantity(s); ok {
		return operand{unit: quantity, quantity: q}, nil
	}
	if d, err := time.ParseDuration(s); err == nil {
		return operand{unit: duration, duration: d}, nil
	}
	return operand{}, errors.New("an operand is not a number, a quantity or a duration")
}

func calculate(operator byte, leftValue, rightValue any) (any, error) {
	left, err := operandOf(leftValue)
	if err != nil {
		return nil, err
	}
	right, err := operandOf(rightValue)
	if err != nil {
		return nil, err
	}
	if operator == '*' && left.unit == plainNumber && right.unit != plainNumber {
		left, right = right, left
	}
	scaling := right.unit == plainNumber && (operator == '*' || operator == '/')
	alike := left.unit == right.unit && operator != '*'
	switch {
	case left.unit == plainNumber && right.unit == plainNumber:
		return calculateNumbers(operator, left.number, right.number)
	case left.unit == quantity && scaling:
		return scaleQuantity(operator, left.quantity, right.number)
	case left.unit == quantity && alike:
		return calculateQuantities(operator, left.quantity, right.quantity)
	case left.unit == duration && (scaling || alike):
		if alike {
			right.number = int64(right.duration)
		}
		nanoseconds, err := calculateNumbers(operator, int64(left.duration), right.number)
		if err != nil || alike && operator == '/' {
			return nanoseconds, err
		}
		return formatDuration(nanoseconds)
	}
	return nil, fmt.Errorf("it cannot combine a %s with a %s", left.unit, right.unit)
}

func formatDuration(nanoseconds any) (any, error) {
	if n, ok := nanoseconds.(int64); ok {
		return time.Duration(n).String(), nil
	}
	f, _ := toFloat(nanoseconds)
	if math.Abs(f) >= math.MaxInt64 {
		return nil, errOutOfRange
	}
	return time.Duration(f).String(), nil
}

func calculateNumbers(operator byte, left, right any) (any, error) {
	a, _ := toFloat(left)
	b, _ := toFloat(right)
	if b == 0 && (operator == '/' || operator == '%') {
		return nil, errZeroDivisor
	}
	i, iWhole := toInteger(left)
	j, jWhole := toInteger(right)
	var rounded float64
	var exact func(z, x, y *big.Int) *big.Int
	switch operator {
	case '+':
		rounded, exact = a+b, (*big.Int).Add
	case '-':
		rounded, exact = a-b, (*big.Int).Sub
	case '*':
		rounded, exact = a*b, (*big.Int).Mul
	case '/':
		return a / b, nil
	default:
		if !iWhole || !jWhole {
			return nil, errFractional
		}
		return i % j, nil
	}
	if iWhole && jWhole {
		if result := exact(new(big.Int), big.NewInt(i), big.NewInt(j)); result.IsInt64() {
			return result.Int64(), nil
		}
	}
	return rounded, nil
}

func calculateQuantities(operator byte, left, right resource.Quantity) (any, error) {
	switch operator {
	case '+':
		left.Add(right)
	case '-':
		left.Sub(right)
	default:
		result, err := calculateNumbers(operator, left.AsApproximateFloat64(), right.AsApproximateFloat64())
		remainder, whole := result.(int64)
		if err != nil || !whole {
			return result, err
		}
		left = *resource.NewQuantity(remainder, left.Format)
	}
	return left.String(), nil
}

// scaleQuantity multiplies or divides. A quotient is rounded down to its operands' precision.
func scaleQuantity(operator byte, q resource.Quantity, number any) (any, error) {
	spelled, _ := pattern.Text(number)
	factor, ok := new(inf.Dec).SetString(spelled)
	if !ok {
		return nil, errOutOfRange
	}
	amount, result := q.AsDec(), new(inf.Dec)
	switch {
	case operator == '*':
		result.Mul(amount, factor)
	case factor.Sign() == 0:
		return nil, errZeroDivisor
	default:
		result.QuoRound(amount, factor, max(amount.Scale(), factor.Scale()), inf.RoundDown)
	}
	return resource.NewDecimalQuantity(*result, q.Format).String(), nil
}
