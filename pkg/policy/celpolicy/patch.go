package celpolicy

import (
	"context"
	"fmt"

	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/understudy/understudy/pkg/expr/celexpr"
	"github.com/understudy/understudy/pkg/policy"
)

// patch is a Selection's Patch. It matches the target again, since that may be newer than the one
// which was selected.
func (m *mutator) patch(ctx context.Context, in *policy.Input, target subject) (*unstructured.Unstructured, policy.Outcome, error) {
	for _, c := range m.targets {
		if selected, err := c.selects(ctx, in.World, target); !selected {
			return nil, policy.Outcome{Verdict: policy.Unmatched}, err
		}
	}
	if m.selfTargeting && len(m.conditions) > 0 {
		if outcome, err := m.asAtAdmission(ctx, in, target); err != nil || outcome.Verdict != policy.Applies {
			return nil, outcome, err
		}
	}
	r := &request{subject: target, operation: admissionv1.Update}
	if in.Object != nil {
		r = requestOf(in, admissionv1.Update)
	}
	e := m.evaluation(ctx, in, target)
	e.Request = r.fields
	outcome, err := m.admit(e, in.Exceptions, m.targetConditions)
	if err != nil || outcome.Verdict != policy.Applies {
		return nil, outcome, err
	}
	if err := m.mutate(ctx, e, target.object); err != nil {
		return nil, outcome, err
	}
	if outcome.Properties, err = m.annotations.evaluate(e); err != nil {
		return nil, outcome, err
	}
	// The result shares parts with the target, the trigger and the policy.
	return &unstructured.Unstructured{Object: runtime.DeepCopyJSON(e.Object)}, outcome, nil
}

// asAtAdmission runs the match conditions as if the firing's request had been made for the target,
// so that what admission spares is spared here too. A target that is not the trigger counts as
// unchanged by that request.
func (m *mutator) asAtAdmission(ctx context.Context, in *policy.Input, target subject) (policy.Outcome, error) {
	r := requestOf(in, admissionv1.Update)
	if r.resource.GroupKind() != target.resource.GroupKind() || r.namespace != target.namespace || r.name != target.name {
		if r.details = nil; r.operation != admissionv1.Create {
			r.old = target.object
		}
	}
	r.subject = target
	e := m.evaluation(ctx, in, target)
	e.OldObject, e.Request = contentOf(r.old), r.fields
	return m.admit(e, in.Exceptions, m.conditions)
}

// mutate leaves the result in e.Object, where each mutation sees that of the one before.
func (m *mutator) mutate(ctx context.Context, e *celexpr.Evaluation, target *unstructured.Unstructured) error {
	for _, mutation := range m.mutations {
		value, err := e.JSON(mutation.program)
		if err != nil {
			return err
		}
		patched, err := mutation.apply(ctx, e.World, &unstructured.Unstructured{Object: e.Object}, value)
		if err != nil {
			return fmt.Errorf("%s: %w", mutation.program.Field(), err)
		}
		if policy.Renames(target, patched) {
			return fmt.Errorf("%s: a mutation cannot change the apiVersion, the kind, the namespace or the name", mutation.program.Field())
		}
		e.Object = patched.Object
	}
	return nil
}
