package jmes

import (
	"context"
	"errors"
	"fmt"
	"strings"

	jmespath "github.com/kyverno/go-jmespath"

	"github.com/understudy/understudy/pkg/world"
)

// Query is a compiled JMESPath expression with no variables in it.
type Query struct {
	source string
	root   *node
}

// Compile parses an expression, and checks the names of its functions and their argument counts.
func Compile(expression string) (*Query, error) {
	if err := checkSource(expression); err != nil {
		return nil, err
	}
	root, err := parse(expression)
	if err != nil {
		return nil, describe(expression, err)
	}
	return &Query{source: expression, root: root}, nil
}

// Search evaluates the query on data.
func (q *Query) Search(reader world.Reader, data any) (any, error) {
	value, err := (&evaluation{ctx: context.Background(), world: reader}).run(q.root, data)
	if err != nil {
		return nil, describe(q.source, err)
	}
	return value, nil
}

func checkSource(source string) error {
	if len(source) > MaxExpressionLength {
		return fmt.Errorf("an expression of %d bytes is %w of %d", len(source), ErrLimit, MaxExpressionLength)
	}
	if strings.Contains(source, holeMark) {
		return describe(source, errHoleMark)
	}
	return nil
}

// describe puts an expression, as the policy has it, before an error.
func describe(source string, err error) error {
	const shown = 200
	return fmt.Errorf("expression `%.*s`: %w", shown, strings.Join(strings.Fields(source), " "), err)
}

// node is a step of a parsed expression. The library parses, but its interpreter is not used: that
// one takes no integer for a number, walks maps in random order, sorts its input in place, quotes
// data in errors and cannot be stopped.
type node struct {
	kind jmespath.ASTNodeType
	// name is a key, a function or a comparator.
	name    string
	literal any
	index   int
	slice   []*int
	call    *function
	// holed is whether name or literal has holes for nested variables.
	holed    bool
	children []*node
}

var errSyntax = errors.New("not valid JMESPath")

func parse(expression string) (root *node, err error) {
	// The parser reads past its last token on some malformed input.
	defer func() {
		if recover() != nil {
			root, err = nil, errSyntax
		}
	}()
	tree, err := jmespath.NewParser().Parse(expression)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errSyntax, err)
	}
	return convert(tree, 1)
}

func convert(tree jmespath.ASTNode, depth int) (*node, error) {
	if depth > MaxExpressionDepth {
		return nil, fmt.Errorf("its nesting is %w of %d", ErrLimit, MaxExpressionDepth)
	}
	n := &node{kind: tree.NodeType, children: make([]*node, len(tree.Children))}
	switch tree.NodeType {
	case jmespath.ASTEmpty:
		return nil, errSyntax
	case jmespath.ASTLiteral:
		n.literal, _ = withIntegers(tree.Value)
		n.holed = hasHoles(n.literal)
	case jmespath.ASTComparator:
		n.name = fmt.Sprint(tree.Value)
	case jmespath.ASTIndex:
		n.index, _ = tree.Value.(int)
	case jmespath.ASTSlice:
		n.slice, _ = tree.Value.([]*int)
		if step := n.slice[2]; step != nil && *step == 0 {
			return nil, errors.New("a slice's step is 0")
		}
	default:
		n.name, _ = tree.Value.(string)
		n.holed = hasHoles(n.name)
	}
	if n.kind == jmespath.ASTFunctionExpression {
		if n.call = functions[n.name]; n.call == nil {
			return nil, fmt.Errorf("unknown function %q", n.name)
		}
		if want, got := len(n.call.params), len(tree.Children); got < want || got > want && !n.call.variadic {
			return nil, fmt.Errorf("%s() takes %d arguments, not %d", n.name, want, got)
		}
	}
	for i, child := range tree.Children {
		wanted := n.call != nil && n.call.param(i) == expressionKind
		if wanted != (child.NodeType == jmespath.ASTExpRef) {
			return nil, errMisplacedReference
		}
		var err error
		if n.children[i], err = convert(child, depth+1); err != nil {
			return nil, err
		}
	}
	if depth == 1 && n.kind == jmespath.ASTExpRef {
		return nil, errMisplacedReference
	}
	return n, nil
}

var errMisplacedReference = errors.New("map, sort_by, min_by and max_by each need an &expression, and nothing else takes one")
