package jmes

import (
	"context"
	"fmt"
	"strings"

	yamlv3 "go.yaml.in/yaml/v3"

	"github.com/understudy/understudy/pkg/expr/builtin"
)

// CompileJSONPatch compiles the YAML or JSON text of RFC 6902 operations. The text is parsed before
// its variables are known, so that no value can add an operation or leave its place. Only a variable
// that is the whole text supplies operations.
func CompileJSONPatch(source string) (*Template, error) {
	if strings.Contains(source, holeMark) {
		return nil, errHoleMark
	}
	if strings.Contains(source, "$(") {
		var err error
		if source, err = dereference(source, nil, nil); err != nil {
			return nil, err
		}
	}
	if whole, err := CompileText(strings.TrimSpace(source)); err == nil && whole.lone() != nil {
		return &Template{root: suppliedPatch{whole}, usage: whole.Usage()}, nil
	}
	t, err := CompileText(source)
	if err != nil {
		return nil, err
	}
	var holed strings.Builder
	for i, part := range t.parts {
		if holed.WriteString(part.literal); part.variable != nil {
			holed.WriteString(hole(i))
		}
	}
	operations, err := builtin.ParseYAML(holed.String())
	if err != nil {
		return nil, err
	}
	if kindOf(operations) != arrayKind {
		return nil, fmt.Errorf("it must be a list of operations, not %s", TypeOf(operations))
	}
	var tree yamlv3.Node
	if err := yamlv3.Unmarshal([]byte(holed.String()), &tree); err != nil {
		return nil, fmt.Errorf("it is not YAML: %w", err)
	}
	leaves := patchLeaves{parts: t.parts, unquoted: map[string]bool{}}
	leaves.findUnquoted(&tree)
	root, err := templateBuilder{leaf: leaves.build}.build(operations, nil)
	if err != nil {
		return nil, err
	}
	return &Template{root: root, usage: t.Usage()}, nil
}

// patchLeaves puts the variables back into the strings of a parsed patch.
type patchLeaves struct {
	parts []part
	// unquoted has the scalars that YAML would take for a number or a boolean if they looked like one.
	unquoted map[string]bool
}

func (l patchLeaves) findUnquoted(n *yamlv3.Node) {
	if n.Kind == yamlv3.ScalarNode && n.Style == 0 {
		l.unquoted[n.Value] = true
	}
	for _, child := range n.Content {
		l.findUnquoted(child)
	}
}

func (l patchLeaves) build(s string, at []step, isKey bool) (renderer, error) {
	if !hasHoles(s) {
		return constant{s}, nil
	}
	t := &Text{}
	err := splitHoles(s, len(l.parts),
		func(literal string) {
			if literal != "" {
				t.parts = append(t.parts, part{literal: literal})
			}
		},
		func(i int) { t.parts = append(t.parts, l.parts[i]) })
	switch {
	case err != nil:
		return nil, err
	case !isKey && len(at) == 2 && (at[1].name == "path" || at[1].name == "from"):
		return pointer{t}, nil
	case !isKey && l.unquoted[s]:
		return unquotedScalar{t}, nil
	default:
		return quotedScalar{t}, nil
	}
}

// suppliedPatch is a variable that gives the operations, or their text.
type suppliedPatch struct{ *Text }

func (p suppliedPatch) render(ctx context.Context, scope Scope) (any, error) {
	value, err := p.Text.render(ctx, scope)
	if s, isText := value.(string); isText && err == nil {
		return builtin.ParseYAML(s)
	}
	return value, err
}

// quotedScalar is always a string.
type quotedScalar struct{ *Text }

func (q quotedScalar) render(ctx context.Context, scope Scope) (any, error) {
	value, err := q.Text.render(ctx, scope)
	if err != nil {
		return nil, err
	}
	return text(value)
}

// unquotedScalar keeps a value's type, and reads a string that spells a number or a boolean as one.
type unquotedScalar struct{ *Text }

func (u unquotedScalar) render(ctx context.Context, scope Scope) (any, error) {
	value, err := u.Text.render(ctx, scope)
	if s, isText := value.(string); isText && err == nil {
		if parsed, err := builtin.ParseJSON(s); err == nil && kindOf(parsed)&(numberKind|booleanKind) != 0 {
			return parsed, nil
		}
	}
	return value, err
}

// pointer is a JSON pointer. A variable that opens it is a pointer too; any other stays within one
// segment.
type pointer struct{ *Text }

// segmentEscapes leaves alone what the policy has already escaped.
var segmentEscapes = strings.NewReplacer("~0", "~0", "~1", "~1", "~", "~0", "/", "~1")

func (p pointer) render(ctx context.Context, scope Scope) (any, error) {
	pieces, err := p.Pieces(ctx, scope)
	for i, piece := range pieces {
		if piece.FromData && i > 0 {
			pieces[i].Text = segmentEscapes.Replace(piece.Text)
		}
	}
	return Join(pieces), err
}
