package builtin

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"

	yamlv3 "go.yaml.in/yaml/v3"
	kjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"
)

const (
	// MaxDocumentSize caps the bytes of a parsed document, with YAML's aliases expanded.
	MaxDocumentSize = 4 << 20
	// MaxDocumentDepth caps how deeply a parsed document nests.
	MaxDocumentDepth = 200
	// MaxDocumentValues caps the keys and values of a parsed document, with aliases expanded.
	MaxDocumentValues = 250_000
)

var (
	errTooLarge   = fmt.Errorf("the document is larger than %d bytes", MaxDocumentSize)
	errTooDeep    = fmt.Errorf("the document nests deeper than %d levels", MaxDocumentDepth)
	errTooMany    = fmt.Errorf("the document has more than %d values", MaxDocumentValues)
	yamlErrorLine = regexp.MustCompile(`^yaml: line (\d+):`)
)

// ParseJSON reads one JSON value. Whole numbers become int64, and others float64.
func ParseJSON(text string) (any, error) {
	if len(text) > MaxDocumentSize {
		return nil, errTooLarge
	}
	if err := measureJSON(text); err != nil {
		return nil, err
	}
	var value any
	if err := kjson.UnmarshalCaseSensitivePreserveInts([]byte(text), &value); err != nil {
		if malformed, offset := kjson.SyntaxErrorOffset(err); malformed {
			return nil, fmt.Errorf("not valid JSON at byte %d", offset)
		}
		return nil, errors.New("not valid JSON")
	}
	return value, nil
}

// measureJSON applies the limits before anything is allocated.
func measureJSON(text string) error {
	depth, values, quoted := 0, 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '"':
			quoted = !quoted
		case quoted:
			if c == '\\' {
				i++
			}
		case c == '[', c == '{':
			values++
			if depth++; depth > MaxDocumentDepth {
				return errTooDeep
			}
		case c == ']', c == '}':
			depth--
		case c == ',', c == ':':
			values++
		}
	}
	if values > MaxDocumentValues {
		return errTooMany
	}
	return nil
}

// ParseYAML reads the first YAML document as Kubernetes does, and gives what ParseJSON would.
func ParseYAML(text string) (any, error) {
	if len(text) > MaxDocumentSize {
		return nil, errTooLarge
	}
	if json.Valid([]byte(text)) {
		return ParseJSON(text)
	}
	if err := MeasureYAMLText(text); err != nil {
		return nil, err
	}
	var root yamlv3.Node
	if err := yamlv3.Unmarshal([]byte(text), &root); err != nil {
		return nil, yamlError(err)
	}
	if err := MeasureYAML(&root); err != nil {
		return nil, err
	}
	converted, err := yaml.YAMLToJSON([]byte(text))
	if err != nil {
		return nil, yamlError(err)
	}
	return ParseJSON(string(converted))
}

// yamlError keeps only the line, because the parser's messages quote the text.
func yamlError(err error) error {
	if line := yamlErrorLine.FindStringSubmatch(err.Error()); line != nil {
		return fmt.Errorf("not valid YAML at line %s", line[1])
	}
	return errors.New("not valid YAML")
}

// MeasureYAMLText refuses text that could hold too many values, before the parser spends some
// hundreds of bytes on each of them.
func MeasureYAMLText(text string) error {
	separators := 0
	for i := range len(text) {
		switch text[i] {
		case '\n', '\r', ',', '[', '{':
			separators++
		}
	}
	if separators > MaxDocumentValues {
		return errTooMany
	}
	return nil
}

// MeasureYAML refuses documents that together pass the limits once their aliases are expanded.
func MeasureYAML(documents ...*yamlv3.Node) error {
	var bytes, values int
	var visit func(nodes []*yamlv3.Node, depth int) error
	visit = func(nodes []*yamlv3.Node, depth int) error {
		for _, node := range nodes {
			if node.Alias != nil {
				node = node.Alias
			}
			bytes += len(node.Value)
			values++
			switch {
			case depth > MaxDocumentDepth:
				return errTooDeep
			case bytes > MaxDocumentSize:
				return errTooLarge
			case values > MaxDocumentValues:
				return errTooMany
			}
			if err := visit(node.Content, depth+1); err != nil {
				return err
			}
		}
		return nil
	}
	return visit(documents, 0)
}
