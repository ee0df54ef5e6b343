package celexpr

import (
	"context"
	"fmt"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/interpreter"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/understudy/understudy/pkg/policy"
	"github.com/understudy/understudy/pkg/world"
)

// evaluationName is how a call finds its Evaluation among the names. No expression can spell it.
const evaluationName = "#"

// Bindings are the values that expressions see. A nil object is null.
type Bindings struct {
	World     world.Reader
	Variables Variables
	// Namespace is the policy's own, if its dialect is namespaced.
	Namespace  string
	RefuseHTTP bool

	Object    map[string]any
	OldObject map[string]any
	// Request and NamespaceObject are called on first use. Without Request, to use request or
	// oldObject is an error.
	Request         func() map[string]any
	NamespaceObject func() (*unstructured.Unstructured, error)
}

// Evaluation runs a policy's programs for one object. They share a cost limit and the values of the
// variables. Its Bindings may be changed between programs. It is not safe for concurrent use.
type Evaluation struct {
	Bindings

	ctx       context.Context
	request   map[string]any
	namespace ref.Val
	values    map[string]ref.Val

	allowedImages []string
	allowedValues []string

	expressionCost int
	totalCost      int
	halted         *types.Err

	// absent are the objects that resource.Get did not find.
	absent    []policy.MissingSource
	generated collection
}

// NewEvaluation starts an evaluation that ends early if the context does.
func NewEvaluation(ctx context.Context, bindings Bindings) *Evaluation {
	return &Evaluation{Bindings: bindings, ctx: ctx}
}

// Allow adds to the lists under exceptions. Variables are worked out anew, as they may use those.
func (e *Evaluation) Allow(images, values []string) {
	e.allowedImages, e.allowedValues = append(e.allowedImages, images...), append(e.allowedValues, values...)
	clear(e.values)
}

// Run evaluates a program for what it hands to the generator.
func (e *Evaluation) Run(p *Program) error {
	_, err := e.eval(p)
	return err
}

// JSON evaluates a program to a JSON value, which may share parts with the bindings.
func (e *Evaluation) JSON(p *Program) (any, error) {
	value, err := e.eval(p)
	if err != nil {
		return nil, err
	}
	converted, err := e.toJSON(value)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", p.field, err)
	}
	return converted, nil
}

// Objects evaluates a program to an object, a list object or null, and gives the objects.
func (e *Evaluation) Objects(p *Program) ([]*unstructured.Unstructured, error) {
	value, err := e.eval(p)
	if err != nil || value == types.NullValue {
		return nil, err
	}
	var objects []*unstructured.Unstructured
	err = e.eachObject(value, func(object *unstructured.Unstructured) error {
		objects = append(objects, object)
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", p.field, err)
	}
	return objects, nil
}

// Conditions are programs that must all be true.
type Conditions []*Program

// Usage is that of all the conditions.
func (c Conditions) Usage() Usage {
	var usage Usage
	for _, condition := range c {
		usage.Add(condition.Usage)
	}
	return usage
}

// Holds is whether all conditions are true. One that is false settles it, even if another failed.
func (e *Evaluation) Holds(conditions Conditions) (bool, error) {
	var first error
	for _, condition := range conditions {
		value, err := e.eval(condition)
		if value == types.False {
			return false, nil
		}
		if err == nil && value != types.True {
			err = fmt.Errorf("%s: the result is a %s, not a bool", condition.field, value.Type().TypeName())
		}
		if first == nil {
			first = err
		}
	}
	return first == nil, first
}

func (e *Evaluation) eval(p *Program) (value ref.Val, err error) {
	if err := e.ctx.Err(); err != nil {
		return nil, err
	}
	outer := e.expressionCost
	e.expressionCost = 0
	defer func() {
		e.expressionCost = outer
		// Parts of cel-go panic on odd input, and rely on their caller to recover.
		if recover() != nil {
			value, err = nil, fmt.Errorf("%s: a value is not valid here", p.field)
		}
	}()
	value = p.root.Eval(activation{e})
	if e.halted != nil {
		value = e.halted
	}
	if err := errorOf(value, p.source); err != nil {
		return nil, fmt.Errorf("%s: %w", p.field, err)
	}
	return value, nil
}

// activation resolves the names that expressions use.
type activation struct{ *Evaluation }

func (a activation) Parent() interpreter.Activation { return nil }

func (a activation) ResolveName(name string) (any, bool) {
	switch name {
	case evaluationName:
		return a.Evaluation, true
	case objectName:
		return orNull(a.Object), true
	case oldObjectName:
		return orNull(a.OldObject), a.Request != nil
	case variablesName:
		return variables{opaque[*Evaluation]{variablesType, a.Evaluation}}, true
	case httpName:
		return opaque[string]{celType: httpType}, true
	case exceptionsName:
		return map[string][]string{"allowedImages": a.allowedImages, "allowedValues": a.allowedValues}, true
	case requestName:
		if a.request == nil && a.Request != nil {
			a.request = a.Request()
		}
		return a.request, a.request != nil
	case namespaceName:
		if a.namespace == nil {
			a.namespace = a.readNamespace()
		}
		return a.namespace, true
	}
	return nil, false
}

func (a activation) readNamespace() ref.Val {
	if a.NamespaceObject == nil {
		return types.NullValue
	}
	namespace, err := a.NamespaceObject()
	if err != nil {
		return fail(fmt.Errorf("%s: %w", namespaceName, err))
	}
	return objectValue(namespace)
}

func orNull(object map[string]any) any {
	if object == nil {
		return types.NullValue
	}
	return object
}

// variables evaluates each of a policy's variables when it is first selected.
type variables struct{ opaque[*Evaluation] }

func (v variables) IsSet(name ref.Val) ref.Val {
	return types.Bool(v.value.Variables[str(name)] != nil)
}

func (v variables) Get(key ref.Val) ref.Val {
	e, name := v.value, str(key)
	if value, found := e.values[name]; found {
		if value == nil {
			return fail(fmt.Errorf("the variable %s depends on itself", name))
		}
		return value
	}
	program, found := e.Variables[name]
	if !found {
		return types.NewErr("no such key: %s", name)
	}
	if e.values == nil {
		e.values = make(map[string]ref.Val, len(e.Variables))
	}
	e.values[name] = nil
	value, err := e.eval(program)
	if err != nil {
		value = fail(err)
	}
	e.values[name] = value
	return value
}
