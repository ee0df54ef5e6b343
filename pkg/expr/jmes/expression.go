package jmes

import (
	"context"
	"errors"
	"regexp"
	"strings"

	"github.com/understudy/understudy/pkg/expr/builtin"
)

// Expression is a JMESPath expression that may have {{ }} in it. A nested variable stays inside the
// quotes that it stands in. Outside quotes it can only be a name or an index, and in a `literal` one
// JSON value. Only a variable that is the whole expression supplies JMESPath.
type Expression struct {
	source string
	nested []nested
	// literals surround the nested variables.
	literals []string
	// root is nil if the expression has to be parsed again once its variables are known.
	root *node
	own  Usage
}

type nested struct {
	*Expression
	position position
}

// position is the lexical context of a nested variable.
type position uint8

const (
	bare position = iota
	quoted
	inJSON
	wholeExpression
)

var (
	bareSyntax  = regexp.MustCompile(`^(\w+|-\d+)$`)
	beforeIndex = regexp.MustCompile(`[\[:]\s*-?\d*$`)
	afterIndex  = regexp.MustCompile(`^\d*\s*[\]:]`)
)

// CompileExpression compiles what a jmesPath or list field holds.
func CompileExpression(source string) (*Expression, error) { return compileExpression(source, "") }

// compileExpression takes the expression that a lone {{ @ }} stands for, if there is one.
func compileExpression(source, self string) (*Expression, error) {
	if err := checkSource(source); err != nil {
		return nil, err
	}
	segments, err := scan(source)
	if err != nil {
		return nil, describe(source, err)
	}
	x := &Expression{source: source, literals: []string{""}}
	var lexer quoteTracker
	for _, segment := range segments {
		if !segment.isVariable {
			lexer.read(segment.text)
			x.literals[len(x.literals)-1] = segment.text
			continue
		}
		inner, err := compileVariable(segment.text, self)
		if err != nil {
			return nil, err
		}
		x.nested = append(x.nested, nested{inner, lexer.position()})
		x.literals = append(x.literals, "")
	}
	if len(x.nested) == 1 && strings.TrimSpace(x.literals[0]+x.literals[1]) == "" {
		x.nested[0].position = wholeExpression
		x.own = Usage{Paths: [][]string{nil}, Chance: true}
		return x, nil
	}
	if err := x.probe(); err != nil {
		return nil, describe(source, err)
	}
	return x, nil
}

// compileVariable compiles what stands between double braces. A leading dash asks that braces in the
// value be left alone, as they always are.
func compileVariable(source, self string) (*Expression, error) {
	source = strings.TrimSpace(strings.TrimPrefix(strings.TrimSpace(source), "-"))
	if source == "@" && self != "" {
		return compileExpression(self, "")
	}
	return compileExpression(source, self)
}

// probe parses the expression with stand-ins for its variables, to check it and see what it reads.
func (x *Expression) probe() error {
	const anyName = "__variable__"
	var text strings.Builder
	fixed := true
	for i, n := range x.nested {
		text.WriteString(x.literals[i])
		fixed = fixed && n.position == quoted
		switch {
		case n.position == quoted:
			text.WriteString(hole(i))
		case n.position == inJSON || beforeIndex.MatchString(x.literals[i]) && afterIndex.MatchString(x.literals[i+1]):
			text.WriteString("1")
		default:
			text.WriteString(anyName)
		}
	}
	root, err := parse(text.String() + x.literals[len(x.nested)])
	if err != nil {
		return err
	}
	if fixed {
		x.root = root
	} else {
		root.markHoled(anyName)
	}
	x.own = root.usage()
	return nil
}

func (n *node) markHoled(name string) {
	n.holed = n.holed || strings.Contains(n.name, name)
	for _, child := range n.children {
		child.markHoled(name)
	}
}

// Usage is what Evaluate may look at.
func (x *Expression) Usage() Usage {
	u := x.SearchUsage()
	u.add(x.own)
	return u
}

// SearchUsage is what Search may look at, apart from its data.
func (x *Expression) SearchUsage() Usage {
	u := Usage{Chance: x.own.Chance}
	for _, n := range x.nested {
		u.add(n.Usage())
	}
	return u
}

// Evaluate runs the expression on the scope.
func (x *Expression) Evaluate(ctx context.Context, scope Scope) (any, error) {
	return x.Search(ctx, scope, scope)
}

// Search runs the expression on data. Its nested variables still come from the scope.
func (x *Expression) Search(ctx context.Context, scope Scope, data any) (any, error) {
	e := evaluation{ctx: ctx, world: scope.World(), holes: make([]string, len(x.nested)), hideKeys: x.root == nil}
	size := 0
	for i, n := range x.nested {
		value, err := n.Evaluate(ctx, scope)
		if err != nil {
			return nil, &VariableError{err}
		}
		e.holes[i], err = text(value)
		if size += len(e.holes[i]); err == nil && size > MaxValueSize {
			err = errTooLarge
		}
		if err != nil {
			return nil, describe(n.source, err)
		}
	}
	root := x.root
	if root == nil {
		var err error
		if root, err = x.assemble(e.holes); err != nil {
			return nil, describe(x.source, err)
		}
	}
	value, err := e.run(root, data)
	if err != nil {
		return nil, describe(x.source, err)
	}
	return value, nil
}

// VariableError means that a variable nested in an expression failed, so the expression never ran.
type VariableError struct{ Err error }

func (e *VariableError) Error() string { return e.Err.Error() }

// Unwrap gives the cause.
func (e *VariableError) Unwrap() error { return e.Err }

// assemble parses the expression with the variables that stand outside quotes written in.
func (x *Expression) assemble(values []string) (*node, error) {
	var assembled strings.Builder
	for i, n := range x.nested {
		value, err := n.position.spell(i, values[i])
		if err != nil {
			return nil, err
		}
		assembled.WriteString(x.literals[i])
		assembled.WriteString(value)
	}
	root, err := parse(assembled.String() + x.literals[len(x.nested)])
	if err != nil {
		return nil, errors.New("with its variables filled in, it is not valid JMESPath")
	}
	return root, nil
}

func (p position) spell(i int, value string) (string, error) {
	switch p {
	case quoted:
		return hole(i), nil
	case inJSON:
		parsed, err := builtin.ParseJSON(value)
		if err != nil || hasHoles(parsed) {
			return "", errors.New("a variable between backticks must give one JSON value; put a string in quotes")
		}
		return strings.ReplaceAll(value, "`", `\u0060`), nil
	case bare:
		if !bareSyntax.MatchString(value) {
			return "", errors.New("a variable outside quotes must give a plain name or an index; put it in quotes")
		}
	case wholeExpression:
		if checkSource(value) != nil {
			return "", errSyntax
		}
	}
	return value, nil
}

// quoteTracker follows JMESPath's three kinds of quote through text that arrives in parts.
type quoteTracker struct {
	open byte
	// inString is set inside a string of a JSON literal.
	inString bool
}

func (q *quoteTracker) read(s string) {
	for i := 0; i < len(s); i++ {
		switch c := s[i]; {
		case q.open == 0:
			if c == '"' || c == '\'' || c == '`' {
				q.open, q.inString = c, false
			}
		case c == '\\':
			// In a raw string, a backslash escapes only a quote.
			if q.open != '\'' || strings.HasPrefix(s[i+1:], "'") {
				i++
			}
		case c == q.open:
			q.open = 0
		case c == '"' && q.open == '`':
			q.inString = !q.inString
		}
	}
}

func (q *quoteTracker) position() position {
	switch {
	case q.open == 0:
		return bare
	case q.open == '`' && !q.inString:
		return inJSON
	default:
		return quoted
	}
}
