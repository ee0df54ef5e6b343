// Package celpolicy compiles the policy kinds of the group policies.kyverno.io, and their exceptions,
// into the rule types of package policy.
package celpolicy

import (
	"encoding/json"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kjson "sigs.k8s.io/json"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/expr/celexpr"
	"github.com/understudy/understudy/pkg/policy"
)

var dialects = map[string]celexpr.Dialect{
	api.GeneratingPolicyKind.Name:           {Family: celexpr.Generating},
	api.NamespacedGeneratingPolicyKind.Name: {Family: celexpr.Generating, Namespaced: true},
	api.MutatingPolicyKind.Name:             {Family: celexpr.Mutating},
	api.NamespacedMutatingPolicyKind.Name:   {Family: celexpr.Mutating, Namespaced: true},
	api.DeletingPolicyKind.Name:             {Family: celexpr.Deleting},
	api.NamespacedDeletingPolicyKind.Name:   {Family: celexpr.Deleting, Namespaced: true},
}

// Compile is the policy.Compiler for GeneratingPolicy, MutatingPolicy, DeletingPolicy and their
// namespaced twins.
func Compile(object *unstructured.Unstructured, options policy.Options) (*policy.Rules, error) {
	dialect, known := dialects[object.GetKind()]
	if !known {
		return nil, fmt.Errorf("%q is not a CEL policy kind with background work", object.GetKind())
	}
	s := &scope{kind: object.GetKind(), name: object.GetName(), dialect: dialect}
	if dialect.Namespaced {
		// With no namespace, nothing would confine the policy.
		if s.namespace = object.GetNamespace(); s.namespace == "" {
			return nil, errors.New("metadata.namespace: it is required")
		}
		s.refuseHTTP = !options.AllowHTTPInNamespaced
	}
	switch dialect.Family {
	case celexpr.Generating:
		return compileGenerating(s, object)
	case celexpr.Mutating:
		return compileMutating(s, object)
	default:
		return compileDeleting(s, object)
	}
}

// specOf goes through JSON because that decoder's errors name the field.
func specOf[Spec any](object *unstructured.Unstructured) (*Spec, error) {
	encoded, err := json.Marshal(object.Object["spec"])
	if err != nil {
		return nil, fmt.Errorf("spec: %w", err)
	}
	spec := new(Spec)
	if err := kjson.UnmarshalCaseSensitivePreserveInts(encoded, spec); err != nil {
		if mistyped, found := errors.AsType[*json.UnmarshalTypeError](err); found && mistyped.Field != "" {
			return nil, fmt.Errorf("spec.%s: it must be of type %s, not %s", mistyped.Field, mistyped.Type.Kind(), mistyped.Value)
		}
		return nil, fmt.Errorf("spec: %w", err)
	}
	return spec, nil
}
