package classic

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/expr/jmes"
)

// loop is what the foreach of a generate rule shares with that of a mutate rule.
type loop struct {
	list          *jmes.Expression
	context       entries
	preconditions *jmes.Conditions
	// elementName and indexName are the names that inner loops do not hide, such as "element0".
	elementName, indexName string
}

// loop also gives the variables of the loop's body.
func (c compiler) loop(list string, context []api.ContextEntry, preconditions *api.Conditions, depth int, v variables) (*loop, variables, error) {
	if list == "" {
		return nil, v, errors.New("it needs a list")
	}
	l := &loop{elementName: "element" + strconv.Itoa(depth), indexName: "elementIndex" + strconv.Itoa(depth)}
	var err error
	if l.list, err = jmes.CompileExpression(list); err == nil {
		err = v.use(l.list.Usage())
	}
	if err != nil {
		return nil, v, at("list", err)
	}
	// What an element depends on has just been counted.
	v = v.with(needs{}, "element", "elementIndex", l.elementName, l.indexName)
	if l.context, v, err = c.entries(context, v); err != nil {
		return nil, v, err
	}
	l.preconditions, err = v.conditions(preconditions, jmes.RuleDialect)
	return l, v, at("preconditions", err)
}

// elements takes a result that is no list for a list of one.
func (l *loop) elements(ctx context.Context, outer frame) ([]any, error) {
	value, err := l.list.Evaluate(ctx, outer.Scope)
	if err != nil {
		return nil, at("list", err)
	}
	elements, isList := value.([]any)
	if !isList {
		elements = []any{value}
	}
	if len(elements) > MaxForEachLength {
		return nil, fmt.Errorf("list: its %d elements are %w of %d", len(elements), jmes.ErrLimit, MaxForEachLength)
	}
	return elements, nil
}

// enter gives an element's frame, and whether the loop's body is to run in it.
func (l *loop) enter(ctx context.Context, outer frame, index int, element any) (frame, bool, error) {
	if element == nil {
		return frame{}, false, nil
	}
	outer.Scope = &elementScope{Scope: outer.Scope, loop: l, index: int64(index), element: element}
	inner := l.context.open(outer)
	holds, err := inner.admits(ctx, l.preconditions)
	return inner, holds, err
}

var errTooMuch = fmt.Errorf("what the loops render is %w of %d bytes", jmes.ErrLimit, MaxForEachSize)

// volume adds up the bytes that loops render.
type volume int

func (v *volume) add(rendered any) error {
	if *v += volume(jmes.Size(rendered, MaxForEachSize)); *v > MaxForEachSize {
		return errTooMuch
	}
	return nil
}

type elementScope struct {
	jmes.Scope
	loop    *loop
	index   int64
	element any
}

func (s *elementScope) Names() []string {
	return append(s.Scope.Names(), "element", "elementIndex", s.loop.elementName, s.loop.indexName)
}

func (s *elementScope) Lookup(ctx context.Context, name string) (any, bool, error) {
	switch name {
	case "element", s.loop.elementName:
		return s.element, true, nil
	case "elementIndex", s.loop.indexName:
		return s.index, true, nil
	}
	return s.Scope.Lookup(ctx, name)
}
