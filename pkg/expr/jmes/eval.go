package jmes

import (
	"context"
	"errors"
	"fmt"

	jmespath "github.com/kyverno/go-jmespath"

	"github.com/understudy/understudy/pkg/world"
)

const (
	stepsBetweenChecks = 4096
	bytesPerStep       = 32
)

// evaluation is one run of one expression.
type evaluation struct {
	ctx   context.Context
	world world.Reader
	// holes are the texts of the expression's nested variables.
	holes []string
	// hideKeys is set when any of the expression's keys may have come from data.
	hideKeys  bool
	steps     int
	nextCheck int
}

// run evaluates an expression on a JSON value or a Scope.
func (e *evaluation) run(root *node, data any) (any, error) {
	e.nextCheck = stepsBetweenChecks
	value, err := e.eval(root, data)
	if err != nil {
		return nil, err
	}
	return value, nil
}

func (e *evaluation) spend(steps int) error {
	if e.steps += steps; e.steps < e.nextCheck {
		return nil
	}
	if e.steps > MaxSteps {
		return fmt.Errorf("its work is %w of %d steps", ErrLimit, MaxSteps)
	}
	if err := e.ctx.Err(); err != nil {
		return &LoadError{err}
	}
	e.nextCheck = e.steps + stepsBetweenChecks
	return nil
}

// weigh pays for walking a whole value.
func (e *evaluation) weigh(value any) error {
	return e.spend(Size(value, MaxSteps*bytesPerStep) / bytesPerStep)
}

func (e *evaluation) eval(n *node, current any) (any, error) {
	if err := e.spend(1); err != nil {
		return nil, err
	}
	switch n.kind {
	case jmespath.ASTField:
		return e.field(n, current)
	case jmespath.ASTLiteral:
		if n.holed {
			return e.fillValue(n.literal)
		}
		return n.literal, nil
	case jmespath.ASTIdentity, jmespath.ASTCurrentNode:
		return e.whole(current)
	case jmespath.ASTSubexpression, jmespath.ASTIndexExpression:
		left, err := e.eval(n.children[0], current)
		if err != nil {
			return nil, err
		}
		return e.eval(n.children[1], left)
	case jmespath.ASTPipe:
		left, err := e.orNull(n.children[0], current)
		if err != nil {
			return nil, err
		}
		return e.orNull(n.children[1], left)
	case jmespath.ASTOrExpression:
		if left, err := e.orNull(n.children[0], current); err != nil || truthy(left) {
			return left, err
		}
		return e.orNull(n.children[1], current)
	case jmespath.ASTAndExpression:
		if left, err := e.orNull(n.children[0], current); err != nil || !truthy(left) {
			return left, err
		}
		return e.eval(n.children[1], current)
	case jmespath.ASTNotExpression:
		operand, err := e.orNull(n.children[0], current)
		return !truthy(operand), err
	case jmespath.ASTComparator:
		return e.compare(n, current)
	case jmespath.ASTFunctionExpression:
		return e.call(n, current)
	case jmespath.ASTExpRef:
		return n.children[0], nil
	default:
		return e.collection(n, current)
	}
}

// orNull evaluates where a missing key counts as null.
func (e *evaluation) orNull(n *node, current any) (any, error) {
	value, err := e.eval(n, current)
	if err != nil && isMissingKey(err) {
		return nil, nil
	}
	return value, err
}

// quietly evaluates where any fault of the expression's own counts as null.
func (e *evaluation) quietly(n *node, current any) (any, error) {
	value, err := e.eval(n, current)
	if err != nil && !isLoadError(err) && !errors.Is(err, ErrLimit) {
		return nil, nil
	}
	return value, err
}

func isLoadError(err error) bool {
	_, found := errors.AsType[*LoadError](err)
	return found
}

// isMissingKey does not count a key that a variable missed while it was loading.
func isMissingKey(err error) bool {
	_, found := errors.AsType[*MissingKeyError](err)
	return found && !isLoadError(err)
}

func (e *evaluation) key(n *node) (string, error) {
	if n.holed {
		return e.fill(n.name)
	}
	return n.name, nil
}

func (e *evaluation) field(n *node, current any) (any, error) {
	key, err := e.key(n)
	if err != nil {
		return nil, err
	}
	var value any
	var found bool
	switch current := current.(type) {
	case map[string]any:
		value, found = current[key]
	case Scope:
		if value, found, err = current.Lookup(e.ctx, key); err != nil {
			return nil, &LoadError{err}
		}
	default:
		return nil, nil
	}
	switch {
	case found:
		return value, nil
	case n.holed || e.hideKeys:
		return nil, &MissingKeyError{}
	default:
		return nil, &MissingKeyError{Key: key}
	}
}

// whole turns a Scope into an object, for the rare expression that takes the root as a value.
func (e *evaluation) whole(current any) (any, error) {
	scope, ok := current.(Scope)
	if !ok {
		return current, nil
	}
	fields := map[string]any{}
	for _, name := range scope.Names() {
		value, found, err := scope.Lookup(e.ctx, name)
		if err != nil {
			return nil, &LoadError{err}
		}
		if found {
			fields[name] = value
		}
	}
	return fields, nil
}

func (e *evaluation) compare(n *node, current any) (any, error) {
	left, err := e.orNull(n.children[0], current)
	if err != nil {
		return nil, err
	}
	right, err := e.orNull(n.children[1], current)
	if err != nil {
		return nil, err
	}
	if n.name == "tEQ" || n.name == "tNE" {
		if err := e.weigh(right); err != nil {
			return nil, err
		}
		return equal(left, right) == (n.name == "tEQ"), nil
	}
	order, numbers := compareNumbers(left, right)
	switch {
	case !numbers:
		return nil, nil
	case order < 0:
		return n.name == "tLT" || n.name == "tLTE", nil
	case order > 0:
		return n.name == "tGT" || n.name == "tGTE", nil
	default:
		return n.name == "tLTE" || n.name == "tGTE", nil
	}
}
