package celpolicy

import (
	"context"
	"fmt"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/understudy/understudy/pkg/expr/celexpr"
	"github.com/understudy/understudy/pkg/policy"
)

// scope is what all the expressions of one policy have in common.
type scope struct {
	kind, namespace, name string
	dialect               celexpr.Dialect
	refuseHTTP            bool
	variables             celexpr.Variables
}

// compiler declares the policy's variables, and returns a compiler that knows them.
func (s *scope) compiler(variables []admissionregistrationv1.Variable) (*celexpr.Compiler, error) {
	compiler, err := celexpr.NewCompiler(celexpr.Options{Dialect: s.dialect, RefuseHTTP: s.refuseHTTP})
	if err != nil {
		return nil, err
	}
	s.variables, err = compiler.Declare(variables)
	return compiler, err
}

// evaluation starts one that is about a subject. The caller binds oldObject and request.
func (s *scope) evaluation(ctx context.Context, in *policy.Input, about subject) *celexpr.Evaluation {
	return celexpr.NewEvaluation(ctx, celexpr.Bindings{
		World: in.World, Variables: s.variables, Namespace: s.namespace, RefuseHTTP: s.refuseHTTP,
		Object:          contentOf(about.object),
		NamespaceObject: func() (*unstructured.Unstructured, error) { return about.readNamespace(ctx, in.World) },
	})
}

func contentOf(object *unstructured.Unstructured) map[string]any {
	if object == nil {
		return nil
	}
	return object.Object
}

// annotations are a policy's audit annotations.
type annotations []annotation

type annotation struct {
	key   string
	value *celexpr.Program
}

func compileAnnotations(compiler *celexpr.Compiler, declared []admissionregistrationv1.AuditAnnotation, usage *celexpr.Usage) (annotations, error) {
	var compiled annotations
	for i, a := range declared {
		value, err := compiler.Compile(fmt.Sprintf("spec.auditAnnotations[%d] (%s)", i, a.Key), a.ValueExpression, celexpr.StringOrNull)
		if err != nil {
			return nil, err
		}
		usage.Add(value.Usage)
		compiled = append(compiled, annotation{a.Key, value})
	}
	return compiled, nil
}

// evaluate leaves out values that are null or empty.
func (a annotations) evaluate(e *celexpr.Evaluation) (map[string]string, error) {
	var properties map[string]string
	for _, annotation := range a {
		value, err := e.JSON(annotation.value)
		if err != nil {
			return nil, err
		}
		if text, _ := value.(string); text != "" {
			if properties == nil {
				properties = map[string]string{}
			}
			properties[annotation.key] = text
		}
	}
	return properties, nil
}
