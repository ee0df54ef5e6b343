// Package celexpr compiles and evaluates the CEL of Kyverno's policies: expressions, variables,
// conditions and YAML templates.
//
// It drives cel-go's planner itself instead of using cel.Program, for three reasons. A cel.Program
// carries its own table of every function, which adds up over thousands of expressions. Its cost
// tracker takes time quadratic in the length of a comprehension. And that tracker charges for a
// call after making it, which is too late when the call's result does not fit in memory.
package celexpr

// The limits on what a policy may ask for.
const (
	// MaxExpressionSize caps the characters of one expression.
	MaxExpressionSize = 100_000
	// MaxNesting caps how deeply an expression nests.
	MaxNesting = 250
	// MaxExpressionCost caps the work of one expression, apart from the variables that it uses. One
	// unit is about one step of the interpreter, or four bytes of a new value.
	MaxExpressionCost = 10_000_000
	// MaxEvaluationCost caps the work of all the expressions that run for one object.
	MaxEvaluationCost = 25_000_000
	// MaxValueSize caps the bytes of a string, a generated object, a patch or a request body.
	MaxValueSize = 8 << 20
	// MaxListSize caps the elements of a list that an expression builds.
	MaxListSize = 1_000_000
	// MaxTargets caps the objects that are generated for one trigger.
	MaxTargets = 20_000
	// MaxTemplateSize caps the bytes of a template.
	MaxTemplateSize = 1 << 20
	// MaxPlaceholders caps the placeholders of a template.
	MaxPlaceholders = 5_000
)
