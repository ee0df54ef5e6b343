// Package celpolicy compiles the policy kinds of the group policies.kyverno.io, and their exceptions,
// into the rule types of package policy.
package celpolicy

import (
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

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
