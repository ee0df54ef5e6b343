package celpolicy

import (
	"context"

	admissionv1 "k8s.io/api/admission/v1"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"

	"github.com/understudy/understudy/pkg/expr/celexpr"
	"github.com/understudy/understudy/pkg/policy"
)

// MatchConditions are the CEL conditions of a classic policy's webhook. Nil has none.
type MatchConditions struct{ conditions celexpr.Conditions }

// CompileMatchConditions compiles spec.webhookConfiguration.matchConditions. With none it gives nil,
// and builds no CEL environment.
func CompileMatchConditions(conditions []admissionregistrationv1.MatchCondition) (*MatchConditions, error) {
	if len(conditions) == 0 {
		return nil, nil
	}
	compiler, err := celexpr.NewCompiler(celexpr.Options{Family: celexpr.Webhook})
	if err != nil {
		return nil, err
	}
	compiled, err := compiler.Conditions("spec.webhookConfiguration.matchConditions", conditions)
	if err != nil {
		return nil, err
	}
	return &MatchConditions{compiled}, nil
}

// Reads is what the conditions look at.
func (m *MatchConditions) Reads() policy.Reads {
	if m == nil {
		return 0
	}
	usage := m.conditions.Usage()
	return usage.Reads()
}

// Holds is whether all the conditions are true. An input with no operation counts as a CREATE.
func (m *MatchConditions) Holds(ctx context.Context, in policy.Input) (bool, error) {
	if m == nil {
		return true, nil
	}
	r := requestOf(&in, admissionv1.Create)
	return celexpr.NewEvaluation(ctx, celexpr.Bindings{Object: r.current(), OldObject: contentOf(r.old), Request: r.fields}).Holds(m.conditions)
}
