package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode/utf8"

	yamlv2 "go.yaml.in/yaml/v2"
	yamlv3 "go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	strictjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"
)

// The limits on a file. The API server takes no object of more than 3 MiB.
const (
	maxFileBytes = 8 << 20
	maxDepth     = 100
	// maxValues counts an alias as all that it stands for, as does maxFileBytes.
	maxValues = 1_000_000
)

var (
	errTooLarge = fmt.Errorf("larger than the limit of %d MiB", maxFileBytes>>20)
	errTooDeep  = fmt.Errorf("nested deeper than the limit of %d levels", maxDepth)
)

// document is one value in a file.
type document struct {
	file  string
	value any
	// node has the lines. It is nil in JSON.
	node *yamlv3.Node
}

// place is the file, with the line of a field or of the nearest parent that is written out.
func (d document) place(path string) string {
	if d.node == nil {
		return d.file
	}
	_, line := descend(d.node, path)
	return fmt.Sprintf("%s:%d", d.file, line)
}

func find(node *yamlv3.Node, path string) *yamlv3.Node {
	if node != nil {
		node, _ = descend(node, path)
	}
	return node
}

// descend follows a path such as spec.rules[0].name as far as it goes.
func descend(node *yamlv3.Node, path string) (reached *yamlv3.Node, line int) {
	line = node.Line
	for step := range strings.FieldsFuncSeq(path, func(r rune) bool { return strings.ContainsRune(".[]", r) }) {
		parent := node
		if i, err := strconv.Atoi(step); err == nil && parent.Kind == yamlv3.SequenceNode && i >= 0 && i < len(parent.Content) {
			node, line = parent.Content[i], parent.Content[i].Line
		}
		for i := 0; parent.Kind == yamlv3.MappingNode && i < len(parent.Content); i += 2 {
			if key := parent.Content[i]; key.Value == step {
				node, line = parent.Content[i+1], key.Line
			}
		}
		if node == parent {
			break
		}
	}
	return node, line
}

// split visits the documents of a file, up to the first that cannot be parsed.
func split(file string, stream io.Reader, visit func(document)) error {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(stream, unicode.BOMOverride(transform.Nop)), maxFileBytes+1))
	switch {
	case err != nil:
		return err
	case len(text) > maxFileBytes:
		return errTooLarge
	case !utf8.Valid(text):
		return errors.New("not valid UTF-8; save it as UTF-8, or as UTF-16 with a byte order mark")
	case json.Valid(text):
		return splitJSON(file, text, visit)
	}
	// Files that were joined keep their byte order marks.
	return splitYAML(file, bytes.ReplaceAll(text, []byte("\n\ufeff"), []byte("\n")), visit)
}

func splitJSON(file string, text []byte, visit func(document)) error {
	d := document{file: file}
	duplicates, err := strictjson.UnmarshalStrict(text, &d.value, strictjson.DisallowDuplicateFields)
	if err = errors.Join(append(duplicates, err)...); err != nil {
		return err
	}
	if depthOf(d.value) > maxDepth {
		return errTooDeep
	}
	visit(d)
	return nil
}

func depthOf(value any) (depth int) {
	switch value := value.(type) {
	case map[string]any:
		for _, child := range value {
			depth = max(depth, 1+depthOf(child))
		}
	case []any:
		for _, child := range value {
			depth = max(depth, 1+depthOf(child))
		}
	}
	return depth
}

// splitYAML parses twice. Version 3 of the library knows the lines, and version 2 reads values as kubectl
// does, to which an unquoted `yes` is true.
func splitYAML(file string, text []byte, visit func(document)) error {
	nodes, values := yamlv3.NewDecoder(bytes.NewReader(text)), yamlv2.NewDecoder(bytes.NewReader(text))
	var total size
	for {
		var root yamlv3.Node
		if err := nodes.Decode(&root); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		d := document{file: file, node: root.Content[0]}
		if err := total.inspect(d.node, 0); err != nil {
			return err
		}
		if err := decodeAsJSON(values, &d.value); err != nil {
			return fmt.Errorf("the document at line %d: %w", d.node.Line, err)
		}
		visit(d)
	}
}

func decodeAsJSON(decoder *yamlv2.Decoder, into *any) error {
	var value any
	if err := decoder.Decode(&value); err != nil {
		return err
	}
	text, err := yamlv2.Marshal(value)
	if err == nil {
		text, err = yaml.YAMLToJSON(text)
	}
	if err != nil {
		return err
	}
	return utiljson.Unmarshal(text, into)
}

// size is what a file comes to with its aliases expanded.
type size struct{ values, bytes int }

// inspect enforces the limits, and finds the keys that would be lost or refused.
func (s *size) inspect(node *yamlv3.Node, depth int) error {
	s.values, s.bytes = s.values+1, s.bytes+len(node.Value)
	switch {
	case depth > maxDepth:
		return fmt.Errorf("line %d: %w", node.Line, errTooDeep)
	case s.values > maxValues:
		return fmt.Errorf("more values than the limit of %d, with its aliases expanded", maxValues)
	case s.bytes > maxFileBytes:
		return fmt.Errorf("%w, with its aliases expanded", errTooLarge)
	case node.Alias != nil:
		return s.inspect(node.Alias, depth)
	}
	lines := map[string]int{}
	for i, child := range node.Content {
		if node.Kind == yamlv3.MappingNode && i%2 == 0 {
			if child.Kind == yamlv3.MappingNode {
				return fmt.Errorf("line %d: a value that starts with {{ needs quotes", child.Line)
			}
			if first, found := lines[child.Value]; found {
				return fmt.Errorf("line %d: duplicate key %q; the first is on line %d", child.Line, child.Value, first)
			}
			lines[child.Value] = child.Line
		}
		if err := s.inspect(child, depth+1); err != nil {
			return err
		}
	}
	return nil
}
