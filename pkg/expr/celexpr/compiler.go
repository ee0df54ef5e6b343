package celexpr

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/interpreter"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apiserver/pkg/cel/mutation"
)

var errHTTPRefused = errors.New("a namespaced policy may use http only with --allowHTTPInNamespacedPolicies")

// Result is the static types that an expression may have. An empty one allows any.
type Result []*types.Type

// The results that policies ask for.
var (
	Anything           Result
	Bool               = Result{types.BoolType}
	StringOrNull       = Result{types.StringType, types.NullType}
	Fetched            = Result{objectMapType}
	ApplyConfiguration = Result{types.NewObjectType(mutation.ObjectTypeName)}
	JSONPatches        = Result{types.NewListType(patchType)}
)

func (r Result) check(actual *types.Type) error {
	if len(r) == 0 || slices.ContainsFunc(r, actual.IsExactType) {
		return nil
	}
	return fmt.Errorf("the expression must have the type %s, not %s", r[0], actual)
}

// Program is a compiled expression. It is safe for concurrent use.
type Program struct {
	// Usage includes that of the variables which the expression uses.
	Usage Usage

	// field is where the policy has the expression.
	field  string
	source string
	result *types.Type
	root   interpreter.InterpretableV2
}

// Field is where the policy has the expression.
func (p *Program) Field() string { return p.field }

// Spells is whether the expression's own text has this in it, which makes it fit for an error.
func (p *Program) Spells(text string) bool { return strings.Contains(p.source, text) }

// Variables are a policy's compiled variables, by name.
type Variables map[string]*Program

// Options say how a policy's expressions are compiled.
type Options struct {
	Dialect
	// RefuseHTTP makes any use of http an error.
	RefuseHTTP bool
	// AnyVariable accepts variables that are not declared, for expressions that will run in a policy
	// which is not known yet.
	AnyVariable bool
}

// Compiler compiles the expressions of one policy. Programs do not keep it alive.
type Compiler struct {
	options   Options
	shared    *environment
	checker   *cel.Env
	variables Variables
}

// NewCompiler returns a compiler that knows no variables yet.
func NewCompiler(options Options) (*Compiler, error) {
	shared, err := environmentFor(options.Dialect)
	if err != nil {
		return nil, err
	}
	c := &Compiler{options: options, shared: shared, variables: Variables{}}
	own := shared.provider
	own.variable = c.variableType
	if c.checker, err = shared.checker.Extend(cel.CustomTypeProvider(own)); err != nil {
		return nil, fmt.Errorf("extending the CEL environment: %w", err)
	}
	return c, nil
}

func (c *Compiler) variableType(name string) *types.Type {
	if variable, found := c.variables[name]; found {
		return variable.result
	}
	if c.options.AnyVariable {
		return types.DynType
	}
	return nil
}

// Declare compiles spec.variables, and makes each known to whatever is compiled after it.
func (c *Compiler) Declare(variables []admissionregistrationv1.Variable) (Variables, error) {
	for i, variable := range variables {
		if variable.Name == "" {
			return nil, fmt.Errorf("spec.variables[%d].name: it is required", i)
		}
		program, err := c.Compile(fmt.Sprintf("spec.variables[%d] (%s)", i, variable.Name), variable.Expression, Anything)
		if err != nil {
			return nil, err
		}
		c.variables[variable.Name] = program
	}
	return c.variables, nil
}

// Conditions compiles a list of match conditions.
//
// In the Webhook dialect, one that asks the authorizer always holds and counts as reading the
// requester: only the API server can evaluate it, and does so before it sends a request on.
func (c *Compiler) Conditions(field string, conditions []admissionregistrationv1.MatchCondition) (Conditions, error) {
	compiled := make(Conditions, len(conditions))
	for i, condition := range conditions {
		field := fmt.Sprintf("%s[%d] (%s)", field, i, condition.Name)
		var err error
		switch {
		case c.options.Family != Webhook:
			compiled[i], err = c.Compile(field, condition.Expression, Bool)
		case c.mentions(condition.Expression, authorizerName):
			compiled[i] = &Program{Usage: Usage{Request: wholeUserInfo}, root: interpreter.NewConstValue(0, types.True)}
		default:
			compiled[i], err = c.Compile(field, condition.Expression, Result{types.BoolType, types.DynType})
		}
		if err != nil {
			return nil, err
		}
	}
	return compiled, nil
}

func (c *Compiler) mentions(source, name string) (found bool) {
	if parsed, issues := c.checker.Parse(source); issues.Err() == nil {
		ast.PreOrderVisit(parsed.NativeRep().Expr(), ast.NewExprVisitor(func(e ast.Expr) {
			found = found || e.AsIdent() == name
		}))
	}
	return found
}

// Compile compiles one expression. Its errors, now and when it runs, start with the field.
func (c *Compiler) Compile(field, source string, result Result) (*Program, error) {
	program, err := c.compile(source, result)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", field, err)
	}
	program.field = field
	return program, nil
}

func (c *Compiler) compile(source string, result Result) (_ *Program, err error) {
	// cel-go's check of list literals panics on an optional element of type dyn, for one.
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the CEL compiler fails on this expression: %v", cause)
		}
	}()
	if strings.TrimSpace(source) == "" {
		return nil, errors.New("the expression is empty")
	}
	checked, issues := c.checker.Compile(source)
	if issues.Err() != nil {
		return nil, firstIssue(issues.Errors())
	}
	if err := result.check(checked.OutputType()); err != nil {
		return nil, err
	}
	tree := checked.NativeRep()
	usage := c.usageOf(tree)
	if usage.http && c.options.RefuseHTTP {
		return nil, errHTTPRefused
	}
	meterLoops(tree)
	root, err := c.shared.planner.NewInterpretable(tree, interpreter.Optimize(), interpreter.CustomDecoratorV2(c.shared.takeOverCall))
	if err != nil {
		return nil, err
	}
	return &Program{Usage: usage, source: source, result: checked.OutputType(), root: root}, nil
}

// firstIssue gives one line, which suits a status or an event. Later issues mostly follow from it.
func firstIssue(issues []*cel.Error) error {
	issue := issues[0]
	message := strings.TrimSuffix(issue.Message, " (in container '')")
	if issue.Location == nil || issue.Location.Line() < 1 {
		return errors.New(message)
	}
	return fmt.Errorf("line %d, column %d: %s", issue.Location.Line(), issue.Location.Column()+1, message)
}
