package celexpr

import (
	"cmp"
	"fmt"
	"maps"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Render hands a template's documents to the generator. Each goes to its own metadata.namespace.
func (e *Evaluation) Render(t *Template) error {
	namespaceOf := func(object *unstructured.Unstructured) string { return cmp.Or(object.GetNamespace(), e.Namespace) }
	for i, document := range t.documents {
		e.expressionCost = 0
		rendered, err := document.render(e)
		if err == nil {
			err = e.generate(adapter.NativeToValue(rendered), namespaceOf)
		}
		if err != nil {
			return fmt.Errorf("%s: document %d: %w", t.field, i+1, err)
		}
	}
	return nil
}

// part is a piece of a template. The JSON that it gives may be shared between renderings.
type part interface {
	render(e *Evaluation) (any, error)
}

type constant struct{ value any }

func (c constant) render(*Evaluation) (any, error) { return c.value, nil }

type mapping struct {
	fixed    map[string]any
	computed []entry
}

type entry struct {
	key   string
	value part
}

func (m mapping) render(e *Evaluation) (any, error) {
	fields := make(map[string]any, len(m.fixed)+len(m.computed))
	maps.Copy(fields, m.fixed)
	for _, entry := range m.computed {
		var err error
		if fields[entry.key], err = entry.value.render(e); err != nil {
			return nil, err
		}
	}
	return fields, nil
}

type sequence []part

func (s sequence) render(e *Evaluation) (any, error) {
	elements := make([]any, len(s))
	for i, element := range s {
		var err error
		if elements[i], err = element.render(e); err != nil {
			return nil, err
		}
	}
	return elements, nil
}

// splice is a scalar that is one placeholder and nothing else, and so can be of any type.
type splice struct{ program *Program }

func (s splice) render(e *Evaluation) (any, error) { return e.JSON(s.program) }

// interpolation is text with placeholders between its literals.
type interpolation struct {
	literals []string
	programs []*Program
}

func (t interpolation) render(e *Evaluation) (any, error) {
	var text strings.Builder
	text.WriteString(t.literals[0])
	for i, program := range t.programs {
		value, err := e.JSON(program)
		if err != nil {
			return nil, err
		}
		switch value := value.(type) {
		case string:
			text.WriteString(value)
		case int64:
			text.WriteString(strconv.FormatInt(value, 10))
		case bool, float64:
			fmt.Fprint(&text, value)
		default:
			return nil, fmt.Errorf("%s: among other text it must give a string, a number or a bool", program.field)
		}
		if text.WriteString(t.literals[i+1]); text.Len() > MaxValueSize {
			return nil, errValueSize
		}
	}
	return text.String(), e.pay(text.Len() / bytesBuiltPerUnit)
}
