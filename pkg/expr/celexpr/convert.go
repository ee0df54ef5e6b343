package celexpr

import (
	"encoding/base64"
	"errors"
	"fmt"
	"math"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/understudy/understudy/pkg/expr/builtin"
)

// valueOverhead is what a value counts towards MaxValueSize besides its text.
const valueOverhead = 8

// str is a string value, or empty for a value of another type.
func str(value ref.Val) string {
	text, _ := value.(types.String)
	return string(text)
}

func objectValue(object *unstructured.Unstructured) ref.Val {
	if object == nil {
		return types.NullValue
	}
	return types.NewStringInterfaceMap(adapter, object.Object)
}

// parsedValue turns parsed JSON into a value whose numbers are doubles, as policies expect of it. A
// whole number that a double would spoil stays an int.
func parsedValue(value any) ref.Val {
	switch value := value.(type) {
	case map[string]any:
		return types.NewRefValMap(adapter, parsedFields(value))
	case []any:
		elements := make([]ref.Val, len(value))
		for i, element := range value {
			elements[i] = parsedValue(element)
		}
		return types.NewRefValList(adapter, elements)
	case int64:
		if -builtin.MaxExactInteger <= value && value <= builtin.MaxExactInteger {
			return types.Double(value)
		}
	}
	return adapter.NativeToValue(value)
}

func parsedFields(object map[string]any) map[ref.Val]ref.Val {
	fields := make(map[ref.Val]ref.Val, len(object))
	for key, value := range object {
		fields[types.String(key)] = parsedValue(value)
	}
	return fields
}

// stringsOf converts a map whose keys and values must all be strings.
func stringsOf(value ref.Val) (map[string]string, error) {
	entries := value.(traits.Mapper)
	converted := make(map[string]string, sizeOf(value))
	for keys := entries.Iterator(); keys.HasNext() == types.True; {
		key := keys.Next()
		entry := entries.Get(key)
		if key.Type() != types.StringType || entry.Type() != types.StringType {
			return nil, errors.New("the map must hold only strings")
		}
		converted[str(key)] = str(entry)
	}
	return converted, nil
}

// toJSON converts a value, with whole numbers as int64. Maps that came from outside the expression
// are shared, not copied.
func (e *Evaluation) toJSON(value ref.Val) (any, error) {
	var c converter
	converted, err := c.convert(value)
	if err != nil {
		return nil, err
	}
	return converted, e.pay(c.cost)
}

// converter counts what it has seen, to stop at MaxValueSize.
type converter struct{ cost, bytes int }

func (c *converter) count(text int) error {
	c.cost++
	if c.bytes += valueOverhead + text; c.bytes > MaxValueSize {
		return errValueSize
	}
	return nil
}

func (c *converter) convert(value ref.Val) (any, error) {
	switch value := value.(type) {
	case traits.Mapper:
		if shared, isJSON := value.Value().(map[string]any); isJSON {
			return shared, c.measure(shared)
		}
		return c.convertMap(value)
	case traits.Lister:
		return c.convertList(value)
	case *types.Optional:
		if value.HasValue() {
			return c.convert(value.GetValue())
		}
		return nil, c.count(0)
	}
	scalar, err := scalarOf(value)
	if err != nil {
		return nil, err
	}
	return scalar, c.measure(scalar)
}

func (c *converter) convertMap(entries traits.Mapper) (any, error) {
	converted := make(map[string]any, sizeOf(entries))
	for keys := entries.Iterator(); keys.HasNext() == types.True; {
		key := keys.Next()
		if key.Type() != types.StringType {
			return nil, fmt.Errorf("a map's key is a %s, not a string", key.Type().TypeName())
		}
		entry, err := c.convert(entries.Get(key))
		if err != nil {
			return nil, err
		}
		converted[str(key)] = entry
		c.bytes += sizeOf(key)
	}
	c.cost += costOfMap(len(converted))
	return converted, c.count(0)
}

func (c *converter) convertList(elements traits.Lister) (any, error) {
	converted := make([]any, sizeOf(elements))
	c.cost += elementCost * len(converted)
	for i := range converted {
		var err error
		if converted[i], err = c.convert(elements.Get(types.Int(i))); err != nil {
			return nil, err
		}
	}
	return converted, c.count(0)
}

func (c *converter) measure(value any) error {
	switch value := value.(type) {
	case string:
		return c.count(len(value))
	case map[string]any:
		for key, entry := range value {
			c.bytes += len(key)
			if err := c.measure(entry); err != nil {
				return err
			}
		}
	case []any:
		for _, element := range value {
			if err := c.measure(element); err != nil {
				return err
			}
		}
	}
	return c.count(0)
}

func scalarOf(value ref.Val) (any, error) {
	switch value := value.(type) {
	case types.Null:
		return nil, nil
	case types.String, types.Bool, types.Int:
		return value.Value(), nil
	case types.Uint:
		if value > math.MaxInt64 {
			return nil, errors.New("a number does not fit in 64 signed bits")
		}
		return int64(value), nil
	case types.Double:
		number := float64(value)
		if math.IsNaN(number) || math.IsInf(number, 0) {
			return nil, errors.New("a number is not finite")
		}
		return builtin.WholeIfExact(number), nil
	case types.Bytes:
		return base64.StdEncoding.EncodeToString(value), nil
	case types.Timestamp, types.Duration:
		return str(value.ConvertToType(types.StringType)), nil
	}
	return nil, fmt.Errorf("a %s has no JSON form", value.Type().TypeName())
}
