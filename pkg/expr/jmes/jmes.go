// Package jmes is the expression language of classic policies: JMESPath with Kyverno's functions,
// {{ }} templates and conditions. Everything is compiled once and is safe for concurrent use.
//
// Values are JSON as Kubernetes decodes it, where a number is an int64 or a float64. Results are
// deterministic and may share structure with the input and the policy, neither of which is ever
// changed. Text that comes from data is never evaluated, and no error repeats it.
package jmes

import (
	"context"
	"errors"
	"fmt"

	"github.com/understudy/understudy/pkg/world"
)

const (
	// MaxExpressionLength caps the bytes of one expression, as written.
	MaxExpressionLength = 32 << 10
	// MaxExpressionDepth caps how deeply one expression's operations nest.
	MaxExpressionDepth = 500
	// MaxVariableNesting caps how deeply {{ }} nest in one another.
	MaxVariableNesting = 8
	// MaxValueSize caps the bytes of a rendered string, and of the JSON of a variable's value.
	MaxValueSize = 8 << 20
	// MaxSteps caps the work of one expression, where a step is about one operation on one value.
	MaxSteps = 5_000_000
)

// ErrLimit is the cause of every error that a limit gives. No default stands in for it.
var ErrLimit = errors.New("over the limit")

var errTooLarge = fmt.Errorf("a value is %w of %d bytes", ErrLimit, MaxValueSize)

// Scope is what expressions are evaluated on.
type Scope interface {
	// Lookup gives a top-level variable, loading it if need be.
	Lookup(ctx context.Context, name string) (value any, found bool, err error)
	// Names lists the top-level variables.
	Names() []string
	// World is the source of time, chance and settings.
	World() world.Reader
}

// Usage is what some expressions may look at. It errs towards more.
type Usage struct {
	// Paths lead from the root to values that may be read whole. An empty path is the root.
	Paths [][]string
	// Required are the top-level variables that some expression fails without.
	Required []string
	// Chance is whether the clock or a random string is used.
	Chance bool
}

func (u *Usage) add(other Usage) {
	u.Paths = append(u.Paths, other.Paths...)
	u.Required = append(u.Required, other.Required...)
	u.Chance = u.Chance || other.Chance
}

// MissingKeyError means that an expression named a key that its object lacks.
type MissingKeyError struct {
	// Key is empty if it came from data.
	Key string
}

func (e *MissingKeyError) Error() string {
	if e.Key == "" {
		return "a key that comes from a variable does not exist"
	}
	return fmt.Sprintf("key %q does not exist", e.Key)
}

// LoadError means that something outside the expression failed. No operator turns it into null.
type LoadError struct{ Err error }

func (e *LoadError) Error() string { return e.Err.Error() }

// Unwrap gives the cause.
func (e *LoadError) Unwrap() error { return e.Err }
