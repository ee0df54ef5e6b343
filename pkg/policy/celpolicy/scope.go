package celpolicy

import (
	"context"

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
