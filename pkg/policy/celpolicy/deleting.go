package celpolicy

import (
	"context"
	"fmt"
	"slices"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/expr/celexpr"
	"github.com/understudy/understudy/pkg/policy"
	"github.com/understudy/understudy/pkg/world"
)

// deleter is the policy.Matcher and the policy.Judge of a DeletingPolicy.
type deleter struct {
	*scope
	candidates *constraints
	conditions celexpr.Conditions
}

func compileDeleting(s *scope, object *unstructured.Unstructured) (*policy.Rules, error) {
	spec, err := policy.DecodeSpec[api.DeletingPolicySpec](object)
	if err != nil {
		return nil, err
	}
	schedule, err := policy.ParseSchedule(spec.Schedule)
	if err != nil {
		return nil, fmt.Errorf("spec.schedule: %w", err)
	}
	if chosen := spec.DeletionPropagationPolicy; chosen != nil && !slices.Contains(api.Propagations, *chosen) {
		return nil, fmt.Errorf("spec.deletionPropagationPolicy: it must be one of %v, not %q", api.Propagations, *chosen)
	}
	match, err := compileConstraints("spec.matchConstraints", spec.MatchConstraints, s.namespace)
	if err != nil {
		return nil, err
	}
	compiler, err := s.compiler(spec.Variables)
	if err != nil {
		return nil, err
	}
	d := &deleter{scope: s, candidates: match.timeless()}
	if d.conditions, err = compiler.Conditions("spec.conditions", spec.Conditions); err != nil {
		return nil, err
	}
	usage := d.conditions.Usage()
	return &policy.Rules{Delete: &policy.DeleteRule{
		Match: d, Judge: d, Reads: usage.Reads() | match.reads(), Schedule: schedule,
		Labels: match.objects, Propagation: spec.DeletionPropagationPolicy,
	}}, nil
}

// Resources implements policy.Matcher.
func (d *deleter) Resources(served []world.Resource) ([]world.Resource, error) {
	resources := slices.DeleteFunc(d.candidates.listed(served), func(r world.Resource) bool { return r.Subresource != "" })
	if len(resources) == 0 {
		return nil, d.candidates.nothingListed(served)
	}
	return resources, d.candidates.unserved(served)
}

// MayMatch implements policy.Matcher.
func (d *deleter) MayMatch(resource world.Resource, object metav1.Object) bool {
	return d.candidates.labelsFit(object) && d.candidates.mayMatch(resource, object)
}

// FiresOn implements policy.Matcher. Only the schedule fires the rule.
func (*deleter) FiresOn(admissionv1.Operation) bool { return false }

// Condemns implements policy.Judge.
func (d *deleter) Condemns(ctx context.Context, in policy.Input) (bool, error) {
	candidate := subjectOf(in.Resource, in.Object)
	if selected, err := d.candidates.selects(ctx, in.World, candidate); !selected {
		return false, err
	}
	outcome, err := d.admit(d.evaluation(ctx, &in, candidate), in.Exceptions, d.conditions)
	return err == nil && outcome.Verdict == policy.Applies, err
}
