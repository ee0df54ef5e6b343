package celexpr

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/understudy/understudy/pkg/expr/builtin"
)

// Template is compiled YAML documents, each of which gives an object. It is safe for concurrent use.
type Template struct {
	Usage Usage

	field     string
	documents []part
}

// Template compiles YAML. With interpolate, the (( placeholders )) in its scalars are expressions.
func (c *Compiler) Template(field, text string, interpolate bool) (*Template, error) {
	roots, err := parseDocuments(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", field, err)
	}
	template := &Template{field: field}
	reader := templateReader{compiler: c, interpolate: interpolate, usage: &template.Usage}
	for _, root := range roots {
		document, err := reader.document(root)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", field, err)
		}
		template.documents = append(template.documents, document)
	}
	return template, nil
}

// parseDocuments leaves out the empty ones.
func parseDocuments(text string) ([]*yaml.Node, error) {
	if len(text) > MaxTemplateSize {
		return nil, fmt.Errorf("the template is larger than %d bytes", MaxTemplateSize)
	}
	if err := builtin.MeasureYAMLText(text); err != nil {
		return nil, err
	}
	var roots []*yaml.Node
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF) && len(roots) == 0:
			return nil, errors.New("the template has no document")
		case errors.Is(err, io.EOF):
			return roots, builtin.MeasureYAML(roots...)
		case err != nil:
			return nil, err
		case len(document.Content) > 0 && document.Content[0].ShortTag() != "!!null":
			roots = append(roots, document.Content[0])
		}
	}
}

// templateReader turns YAML nodes into parts. What has no placeholder becomes one constant.
type templateReader struct {
	compiler     *Compiler
	interpolate  bool
	usage        *Usage
	placeholders int
}

func (r *templateReader) document(root *yaml.Node) (part, error) {
	document, err := r.read(root)
	if err != nil {
		return nil, err
	}
	var fields map[string]any
	switch document := document.(type) {
	case splice:
		return document, nil
	case mapping:
		fields = document.fixed
	case constant:
		fields, _ = document.value.(map[string]any)
	}
	if fields == nil {
		return nil, fmt.Errorf("line %d: a document must be a mapping", root.Line)
	}
	apiVersion, _ := fields["apiVersion"].(string)
	kind, _ := fields["kind"].(string)
	r.usage.addKind(apiVersion, kind)
	return document, nil
}

func (r *templateReader) read(node *yaml.Node) (part, error) {
	switch node.Kind {
	case yaml.AliasNode:
		return r.read(node.Alias)
	case yaml.MappingNode:
		return r.readMapping(node)
	case yaml.SequenceNode:
		return r.readSequence(node)
	default:
		if r.interpolate && strings.Contains(node.Value, opening) {
			return r.readPlaceholders(node)
		}
		return readScalar(node)
	}
}

func (r *templateReader) readMapping(node *yaml.Node) (part, error) {
	result := mapping{fixed: map[string]any{}}
	var merge *yaml.Node
	seen := map[string]bool{}
	// Going backwards lets the last of two equal keys win.
	for i := len(node.Content) - 2; i >= 0; i -= 2 {
		if node.Content[i].ShortTag() == "!!merge" {
			merge = node.Content[i+1]
			continue
		}
		key, err := r.readKey(node.Content[i])
		if err != nil {
			return nil, err
		}
		value, err := r.read(node.Content[i+1])
		if err != nil {
			return nil, err
		}
		if fixed, isFixed := value.(constant); isFixed && !seen[key] {
			result.fixed[key] = fixed.value
		} else if !seen[key] {
			result.computed = append(result.computed, entry{key, value})
		}
		seen[key] = true
	}
	slices.Reverse(result.computed)
	if merge != nil {
		return r.merged(result, merge)
	}
	if len(result.computed) == 0 {
		return constant{result.fixed}, nil
	}
	return result, nil
}

func (r *templateReader) readKey(node *yaml.Node) (string, error) {
	if node.Alias != nil {
		node = node.Alias
	}
	if node.Kind != yaml.ScalarNode {
		return "", fmt.Errorf("line %d: a key must be a scalar", node.Line)
	}
	if !r.interpolate {
		return node.Value, nil
	}
	literals, _, _ := splitPlaceholders(node.Value)
	if len(literals) != 1 {
		return "", fmt.Errorf("line %d: a key cannot hold a placeholder; make the whole mapping one", node.Line)
	}
	return literals[0], nil
}

// merged adds the fields under a << key. The mapping's own win, and then those named first.
func (r *templateReader) merged(own mapping, merge *yaml.Node) (part, error) {
	read, err := r.read(merge)
	if err != nil {
		return nil, err
	}
	fixed, isFixed := read.(constant)
	if !isFixed || len(own.computed) > 0 {
		return nil, fmt.Errorf("line %d: a mapping with a << key cannot hold placeholders", merge.Line)
	}
	sources, isList := fixed.value.([]any)
	if !isList {
		sources = []any{fixed.value}
	}
	all := map[string]any{}
	for _, source := range slices.Backward(sources) {
		fields, isMap := source.(map[string]any)
		if !isMap {
			return nil, fmt.Errorf("line %d: only mappings can be merged", merge.Line)
		}
		maps.Copy(all, fields)
	}
	maps.Copy(all, own.fixed)
	return constant{all}, nil
}

func (r *templateReader) readSequence(node *yaml.Node) (part, error) {
	elements, values := make(sequence, len(node.Content)), make([]any, 0, len(node.Content))
	for i, child := range node.Content {
		var err error
		if elements[i], err = r.read(child); err != nil {
			return nil, err
		}
		if fixed, isFixed := elements[i].(constant); isFixed {
			values = append(values, fixed.value)
		}
	}
	if len(values) == len(elements) {
		return constant{values}, nil
	}
	return elements, nil
}

func (r *templateReader) readPlaceholders(node *yaml.Node) (part, error) {
	literals, expressions, err := splitPlaceholders(node.Value)
	if err != nil {
		return nil, fmt.Errorf("line %d: %w", node.Line, err)
	}
	if r.placeholders += len(expressions); r.placeholders > MaxPlaceholders {
		return nil, fmt.Errorf("the template has more than %d placeholders", MaxPlaceholders)
	}
	programs := make([]*Program, len(expressions))
	for i, expression := range expressions {
		if programs[i], err = r.compiler.Compile(fmt.Sprintf("the placeholder on line %d", node.Line), expression, Anything); err != nil {
			return nil, err
		}
		r.usage.Add(programs[i].Usage)
	}
	switch {
	case len(programs) == 0:
		return constant{literals[0]}, nil
	case len(programs) == 1 && literals[0] == "" && literals[1] == "":
		return splice{programs[0]}, nil
	}
	return interpolation{literals, programs}, nil
}

// readScalar keeps as text whatever JSON has no type for, such as a date.
func readScalar(node *yaml.Node) (part, error) {
	var value any
	if err := node.Decode(&value); err != nil {
		return nil, fmt.Errorf("line %d: %w", node.Line, err)
	}
	switch value := value.(type) {
	case int:
		return constant{int64(value)}, nil
	case uint64:
		return constant{float64(value)}, nil
	case float64:
		if math.IsNaN(value) || math.IsInf(value, 0) {
			return nil, fmt.Errorf("line %d: a number is not finite", node.Line)
		}
		return constant{builtin.WholeIfExact(value)}, nil
	case nil, bool, int64, string:
		return constant{value}, nil
	}
	return constant{node.Value}, nil
}
