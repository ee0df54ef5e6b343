package jmes

import (
	"context"
	"errors"
	"fmt"
	"strings"
)

// Text is a string that may have {{ }} in it.
type Text struct {
	source string
	parts  []part
}

// part is a literal, or a variable.
type part struct {
	literal  string
	variable *Expression
}

// Piece is a stretch of rendered text.
type Piece struct {
	Text string
	// FromData is whether a variable gave the text.
	FromData bool
}

// CompileText compiles a field that renders to a string.
func CompileText(source string) (*Text, error) { return compileText(source, "") }

func compileText(source, self string) (*Text, error) {
	segments, err := scan(source)
	if err != nil {
		return nil, err
	}
	t := &Text{source: source, parts: make([]part, len(segments))}
	for i, segment := range segments {
		if !segment.isVariable {
			t.parts[i].literal = segment.text
		} else if t.parts[i].variable, err = compileVariable(segment.text, self); err != nil {
			return nil, err
		}
	}
	return t, nil
}

// String is the text as written.
func (t *Text) String() string { return t.source }

// Literal gives the text if it has no variables.
func (t *Text) Literal() (string, bool) {
	if len(t.parts) == 1 && t.parts[0].variable == nil {
		return t.parts[0].literal, true
	}
	return "", len(t.parts) == 0
}

// Usage is what rendering may look at.
func (t *Text) Usage() Usage {
	var u Usage
	for _, part := range t.parts {
		if part.variable != nil {
			u.add(part.variable.Usage())
		}
	}
	return u
}

// lone is the variable that is all of the text, if any.
func (t *Text) lone() *Expression {
	if len(t.parts) != 1 {
		return nil
	}
	return t.parts[0].variable
}

// Render gives the text with its variables filled in. A lone variable that is null gives "", and one
// that is an array or an object is an error.
func (t *Text) Render(ctx context.Context, scope Scope) (string, error) {
	if literal, ok := t.Literal(); ok {
		return literal, nil
	}
	pieces, err := t.Pieces(ctx, scope)
	return Join(pieces), err
}

// Pieces is Render for callers that treat data differently from what the policy wrote.
func (t *Text) Pieces(ctx context.Context, scope Scope) ([]Piece, error) {
	pieces := make([]Piece, len(t.parts))
	size := 0
	for i, part := range t.parts {
		if part.variable == nil {
			pieces[i].Text = part.literal
			continue
		}
		value, err := part.variable.Evaluate(ctx, scope)
		if err != nil {
			return nil, err
		}
		if t.lone() != nil && value == nil {
			value = ""
		}
		spelled, err := text(value)
		if size += len(spelled); size > MaxValueSize {
			err = errTooLarge
		}
		if t.lone() != nil && kindOf(value)&(arrayKind|objectKind) != 0 {
			err = errors.New("it must give a string, not an " + TypeOf(value))
		}
		if err != nil {
			return nil, describe(part.variable.source, err)
		}
		pieces[i] = Piece{Text: spelled, FromData: true}
	}
	return pieces, nil
}

// Join puts pieces together as they are.
func Join(pieces []Piece) string {
	if len(pieces) == 1 {
		return pieces[0].Text
	}
	var joined strings.Builder
	for _, piece := range pieces {
		joined.WriteString(piece.Text)
	}
	return joined.String()
}

// Conceal takes the data in rendered pieces out of an error from outside, such as the API server's.
func (t *Text) Conceal(err error, pieces []Piece) error {
	if _, literal := t.Literal(); literal {
		return err
	}
	if len(pieces) > 1 {
		err = Redact(err, Join(pieces), "<variable>")
	}
	for _, piece := range pieces {
		if piece.FromData {
			err = Redact(err, piece.Text, "<variable>")
		}
	}
	return fmt.Errorf("%s: %w", t.source, err)
}

// render gives a lone variable's value, whatever its type, and otherwise a string.
func (t *Text) render(ctx context.Context, scope Scope) (any, error) {
	variable := t.lone()
	if variable == nil {
		return t.Render(ctx, scope)
	}
	value, err := variable.Evaluate(ctx, scope)
	if err != nil {
		return nil, err
	}
	if Size(value, MaxValueSize) > MaxValueSize {
		return nil, describe(variable.source, errTooLarge)
	}
	value, _ = withIntegers(value)
	return value, nil
}
