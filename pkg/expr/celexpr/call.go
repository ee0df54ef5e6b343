package celexpr

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/functions"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/overloads"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
	"cel.dev/cel-go/interpreter"
)

// Functions that no expression can spell.
const (
	orValueFunction = "@orValue"
	loopFunction    = "@loop"
)

// implementation is the body of a function. Its error must hold no data.
type implementation func(e *Evaluation, args []ref.Val) (ref.Val, error)

// signature is the types of a function's arguments.
type signature []*types.Type

// function is one of Kyverno's functions.
type function struct {
	names      []string
	signatures []signature
	result     *types.Type
	// member makes the first argument a receiver.
	member bool
	// chance marks a function that gives another result next time.
	chance bool
	// run gets arguments that fit a signature, though the elements of lists and maps may not.
	run implementation
}

// declare tells the type checker of the function. The binding only satisfies the planner, since
// takeOverCall replaces every call.
func (f *function) declare(name string) cel.EnvOption {
	overload := cel.Overload
	if f.member {
		overload = cel.MemberOverload
	}
	unused := cel.FunctionBinding(func(...ref.Val) ref.Val { return types.NoSuchOverloadErr() })
	var options []cel.FunctionOpt
	for i, args := range f.signatures {
		options = append(options, overload(fmt.Sprintf("%s/%d", name, i), args, f.result, unused))
	}
	return cel.Function(name, options...)
}

func (f *function) takes(count int) bool {
	return slices.ContainsFunc(f.signatures, func(s signature) bool { return len(s) == count })
}

// call checks the arguments again, because the type checker lets dyn through.
func (f *function) call(e *Evaluation, args []ref.Val) (ref.Val, error) {
	for _, s := range f.signatures {
		if slices.EqualFunc(s, args, func(want *types.Type, arg ref.Val) bool {
			return want.Kind() == types.DynKind || want.TypeName() == arg.Type().TypeName()
		}) {
			return f.run(e, args)
		}
	}
	return nil, wrongTypes(args)
}

func wrongTypes(args []ref.Val) error {
	names := make([]string, len(args))
	for i, arg := range args {
		names[i] = arg.Type().TypeName()
	}
	return fmt.Errorf("no such overload for (%s)", strings.Join(names, ", "))
}

// takeOverCall replaces a planned call with one that knows its evaluation, pays its way, and keeps
// its arguments out of its errors.
func (env *environment) takeOverCall(node interpreter.InterpretableV2) (interpreter.InterpretableV2, error) {
	planned, isCall := node.(interpreter.InterpretableCall)
	if !isCall {
		return node, nil
	}
	name, args := planned.Function(), planned.Args()
	c := &call{id: node.ID(), name: strings.Trim(name, "_@"), args: args, price: priceOf(name)}
	switch own := env.functions[name]; {
	case name == operators.NotStrictlyFalse:
		return node, nil
	case name == orValueFunction, name == "or":
		return &fallback{id: node.ID(), first: args[0], second: args[1], unwrap: name == orValueFunction}, nil
	case name == loopFunction:
		c.name, c.run = "a loop", startLoop
	case name == operators.Equals, name == operators.NotEquals:
		want := name == operators.Equals
		c.run = func(_ *Evaluation, args []ref.Val) (ref.Val, error) {
			return types.Bool((types.Equal(args[0], args[1]) == types.True) == want), nil
		}
	case own != nil && own.takes(len(args)):
		c.run = own.call
	default:
		if c.run = literalMatch(name, args); c.run == nil {
			c.run = env.libraryCall(name, planned.OverloadID())
		}
	}
	return c, nil
}

// literalMatch compiles the pattern of a call to matches once, if it is a valid literal.
func literalMatch(name string, args []interpreter.InterpretableV2) implementation {
	if name != overloads.Matches {
		return nil
	}
	constant, isConstant := args[1].(interpreter.InterpretableConst)
	if !isConstant || constant.Value().Type() != types.StringType {
		return nil
	}
	pattern, err := regexp.Compile(str(constant.Value()))
	if err != nil {
		return nil
	}
	return func(_ *Evaluation, args []ref.Val) (ref.Val, error) {
		if args[0].Type() != types.StringType {
			return nil, wrongTypes(args)
		}
		return types.Bool(pattern.MatchString(str(args[0]))), nil
	}
}

func (env *environment) libraryCall(name, overloadID string) implementation {
	overload, found := env.libraries.FindOverload(overloadID)
	if !found {
		overload, _ = env.libraries.FindOverload(name)
	}
	return func(_ *Evaluation, args []ref.Val) (ref.Val, error) {
		result := invoke(overload, args)
		if receiver, receives := firstOf(args).(traits.Receiver); result == nil && receives {
			result = receiver.Receive(name, overloadID, args[1:])
		}
		failed, isError := result.(*types.Err)
		switch {
		case result == nil, isError && strings.HasPrefix(failed.Error(), "no such overload"):
			return nil, wrongTypes(args)
		case isError:
			return nil, errors.New(withoutData(failed.Error(), ""))
		}
		return result, nil
	}
}

func firstOf(args []ref.Val) ref.Val {
	if len(args) == 0 {
		return types.NullValue
	}
	return args[0]
}

// invoke gives nil if the overload does not take these arguments.
func invoke(overload *functions.Overload, args []ref.Val) ref.Val {
	switch {
	case overload == nil, overload.OperandTrait != 0 && !firstOf(args).Type().HasTrait(overload.OperandTrait):
		return nil
	case len(args) == 1 && overload.Unary != nil:
		return overload.Unary(args[0])
	case len(args) == 2 && overload.Binary != nil:
		return overload.Binary(args[0], args[1])
	case overload.Function != nil:
		return overload.Function(args...)
	}
	return nil
}

// call is a step of a program that evaluates its arguments and then runs a function.
type call struct {
	id    int64
	name  string
	args  []interpreter.InterpretableV2
	price price
	run   implementation
}

func (c *call) ID() int64 { return c.id }

func (c *call) Eval(vars interpreter.Activation) ref.Val {
	return interpreter.EvalActivation(vars, c.Exec)
}

func (c *call) Exec(frame *interpreter.ExecutionFrame) ref.Val {
	args := make([]ref.Val, len(c.args))
	for i, arg := range c.args {
		if args[i] = arg.Exec(frame); types.IsError(args[i]) {
			return args[i]
		}
	}
	found, _ := frame.ResolveName(evaluationName)
	e := found.(*Evaluation)
	if !e.spend(1 + c.price.before(args)) {
		return e.halted
	}
	result, err := c.run(e, args)
	if err != nil {
		return fail(fmt.Errorf("%s: %w", c.name, err))
	}
	if !e.admit(result, c.price.builds) {
		return e.halted
	}
	return result
}

// fallback is or and orValue, which evaluate their second argument only if they need it.
type fallback struct {
	id            int64
	first, second interpreter.InterpretableV2
	unwrap        bool
}

func (f *fallback) ID() int64 { return f.id }

func (f *fallback) Eval(vars interpreter.Activation) ref.Val {
	return interpreter.EvalActivation(vars, f.Exec)
}

func (f *fallback) Exec(frame *interpreter.ExecutionFrame) ref.Val {
	first := f.first.Exec(frame)
	switch optional, isOptional := first.(*types.Optional); {
	case isOptional && !optional.HasValue():
		return f.second.Exec(frame)
	case isOptional && f.unwrap:
		return optional.GetValue()
	}
	return first
}
