package celexpr

import (
	"fmt"
	"sync"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/overloads"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/ext"
	"cel.dev/cel-go/interpreter"
	"k8s.io/apiserver/pkg/cel/library"
)

// Family is a group of policy kinds that share their variables and functions.
type Family uint8

// The families. Webhook is the API server's language for a webhook's match conditions.
const (
	Generating Family = iota
	Mutating
	Deleting
	Webhook
)

// Dialect is the language of one policy kind.
type Dialect struct {
	Family Family
	// Namespaced takes the namespace argument away from the functions that have one.
	Namespaced bool
}

// The names that expressions can use.
const (
	objectName     = "object"
	oldObjectName  = "oldObject"
	requestName    = "request"
	namespaceName  = "namespaceObject"
	variablesName  = "variables"
	exceptionsName = "exceptions"
	httpName       = "http"
	authorizerName = "authorizer"
)

// maxPrecision caps the digits that format() can be asked for.
const maxPrecision = 100

// environment is what all the policies of a dialect share.
type environment struct {
	checker   *cel.Env
	provider  provider
	planner   interpreter.Interpreter
	libraries interpreter.Dispatcher
	functions map[string]*function
}

var environments sync.Map // Dialect to func() (*environment, error)

func environmentFor(dialect Dialect) (*environment, error) {
	build, _ := environments.LoadOrStore(dialect, sync.OnceValues(func() (*environment, error) {
		env, err := newEnvironment(dialect)
		if err != nil {
			return nil, fmt.Errorf("building the CEL environment: %w", err)
		}
		return env, nil
	}))
	return build.(func() (*environment, error))()
}

var commonEnvironment = sync.OnceValues(func() (*cel.Env, error) {
	return cel.NewEnv(
		cel.EagerlyValidateDeclarations(true),
		cel.DefaultUTCTimeZone(true),
		cel.CrossTypeNumericComparisons(true),
		cel.ParserExpressionSizeLimit(MaxExpressionSize),
		cel.ParserRecursionLimit(MaxNesting),
		// Later versions add functions that Kyverno lacks, that have no price here, or whose names are taken.
		cel.OptionalTypes(cel.OptionalTypesVersion(2)),
		ext.Bindings(ext.BindingsVersion(1)),
		ext.Encoders(ext.EncodersVersion(1)),
		ext.Lists(ext.ListsVersion(3), ext.ListsMaxRangeSize(MaxListSize)),
		ext.Math(ext.MathVersion(2)),
		ext.Protos(ext.ProtosVersion(0)),
		ext.Regex(ext.RegexVersion(1)),
		ext.Sets(ext.SetsVersion(0)),
		ext.Strings(ext.StringsVersion(2), ext.StringsMaxPrecision(maxPrecision)),
		library.CIDR(),
		library.Format(),
		library.IP(),
		library.Lists(),
		library.Quantity(),
		library.Regex(),
		library.SemverLib(library.SemverVersion(1)),
		library.URLs(),
		// Policies rely on orValue accepting a receiver that is not optional.
		cel.Macros(cel.ReceiverMacro("orValue", 1, func(factory cel.MacroExprFactory, target ast.Expr, args []ast.Expr) (ast.Expr, *cel.Error) {
			return factory.NewCall(orValueFunction, target, args[0]), nil
		})),
		cel.Function(orValueFunction, cel.Overload("or_value", []*types.Type{types.DynType, types.DynType}, types.DynType)),
		cel.Macros(comparableWithNull(operators.Equals), comparableWithNull(operators.NotEquals)),
		cel.Variable(objectName, types.DynType),
		cel.Variable(oldObjectName, types.DynType),
		cel.Variable(requestName, requestType),
	)
})

// comparableWithNull lets the result of resource.Get be compared with null, which it can be though
// its type is a map.
func comparableWithNull(operator string) cel.Macro {
	return cel.GlobalMacro(operator, 2, func(factory cel.MacroExprFactory, _ ast.Expr, args []ast.Expr) (ast.Expr, *cel.Error) {
		for i, arg := range args {
			if arg.AsLiteral() == types.NullValue {
				return factory.NewCall(operator, factory.NewCall(overloads.TypeConvertDyn, args[1-i]), arg), nil
			}
		}
		return nil, nil
	})
}

func newEnvironment(dialect Dialect) (*environment, error) {
	common, err := commonEnvironment()
	if err != nil {
		return nil, err
	}
	env := &environment{libraries: interpreter.NewDispatcher(), functions: map[string]*function{}}
	options := dialect.options()
	for _, f := range dialect.functions() {
		for _, name := range f.names {
			env.functions[name] = &f
			options = append(options, f.declare(name))
		}
	}
	if env.checker, err = common.Extend(options...); err != nil {
		return nil, err
	}
	for _, declared := range env.checker.Functions() {
		bindings, err := declared.Bindings()
		if err != nil {
			return nil, err
		}
		if err := env.libraries.Add(bindings...); err != nil {
			return nil, err
		}
	}
	env.provider = provider{Provider: env.checker.CELTypeProvider(), patches: dialect.Family == Mutating}
	attributes := interpreter.NewAttributeFactory(env.checker.Container, adapter, env.provider)
	env.planner = interpreter.NewInterpreter(env.libraries, env.checker.Container, env.provider, adapter, attributes)
	return env, nil
}

func (d Dialect) options() []cel.EnvOption {
	if d.Family == Webhook {
		return []cel.EnvOption{ext.TwoVarComprehensions()}
	}
	options := []cel.EnvOption{
		cel.Variable(namespaceName, namespaceType),
		cel.Variable(variablesName, variablesType),
		cel.Variable(httpName, httpType),
	}
	if d.Family != Deleting {
		options = append(options, cel.Variable(exceptionsName, exceptionsType))
	}
	if d.Family != Generating {
		options = append(options, cel.HomogeneousAggregateLiterals())
	}
	if d.Family == Mutating {
		options = append(options, ext.TwoVarComprehensions(), library.JSONPatch(),
			cel.ASTValidators(cel.ValidateDurationLiterals(), cel.ValidateTimestampLiterals(), cel.ValidateRegexLiterals()))
	}
	return options
}

func (d Dialect) functions() []function {
	if d.Family == Webhook {
		return nil
	}
	all := append(valueFunctions(), imageFunctions()...)
	all = append(all, outsideFunctions()...)
	all = append(all, resourceFunctions(d.Namespaced)...)
	switch d.Family {
	case Generating:
		return append(all, generatorFunction(d.Namespaced))
	case Mutating:
		return append(all, serviceAccountFunction())
	default:
		return all
	}
}
