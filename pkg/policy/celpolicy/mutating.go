package celpolicy

import (
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/expr/celexpr"
	"github.com/understudy/understudy/pkg/policy"
)

const (
	targetsField       = "spec.targetMatchConstraints"
	mutatesAtAdmission = "the policy mutates objects as they are admitted"
)

// mutator is the policy.Mutator of a MutatingPolicy.
type mutator struct {
	*scope
	triggers   triggers
	conditions celexpr.Conditions

	// expression, if there is one, finds the targets. Otherwise they are listed by targets[0].
	expression *celexpr.Program
	// targets are timeless, and a target must fit all of them.
	targets []*constraints
	// routes are the rules that choose the subresource of what the expression finds.
	routes []resourceRule
	// selfTargeting means that the targets are whatever could be a trigger.
	selfTargeting    bool
	targetConditions celexpr.Conditions
	mutations        []mutation
	annotations      annotations
}

func compileMutating(s *scope, object *unstructured.Unstructured) (*policy.Rules, error) {
	spec, err := policy.DecodeSpec[api.MutatingPolicySpec](object)
	if err != nil {
		return nil, err
	}
	admission, existing := spec.Evaluation.Admission.Or(true), spec.Evaluation.MutateExisting.Or(false)
	if !admission && !existing {
		return nil, errors.New("spec.evaluation: at least one of admission and mutateExisting must be enabled")
	}
	m := &mutator{scope: s}
	if err := m.compileMatching(spec); err != nil {
		return nil, err
	}
	rules := &policy.Rules{}
	if admission && (m.selfTargeting || !existing) {
		rules.AdmissionOnly = []string{mutatesAtAdmission}
	}
	if native, _, _ := unstructured.NestedBool(object.Object, "status", "generated"); native || !existing {
		return rules, nil
	}
	reads, err := m.compileExpressions(spec)
	if err != nil {
		return nil, err
	}
	m.triggers.formerLabels = reads.Any(policy.OldObject)
	rule := &policy.MutateRule{
		Rule:    m.triggers.rule(reads, admission, spec.Evaluation.SkipBackgroundRequests),
		Mutator: m, Triggerless: m.expression == nil, FilterTargets: true,
	}
	rule.OnExisting = true
	rules.Mutate = []*policy.MutateRule{rule}
	return rules, nil
}

func (m *mutator) compileMatching(spec *api.MutatingPolicySpec) (err error) {
	if m.triggers.constraints, err = compileConstraints("spec.matchConstraints", spec.MatchConstraints, m.namespace); err != nil {
		return err
	}
	declared := spec.TargetMatchConstraints
	if declared == nil {
		declared = &api.TargetMatchConstraints{}
	}
	own, err := compileNarrowing(targetsField, &declared.MatchResources, m.namespace)
	if err != nil {
		return err
	}
	if declared.Expression != "" {
		m.routes, own.include = own.include, nil
	} else if m.selfTargeting = len(own.include) == 0; m.selfTargeting {
		m.targets = append(m.targets, m.triggers.timeless())
	}
	m.targets = append(m.targets, own.timeless())
	return nil
}

// compileExpressions sets TriggerIdentity only if the targets or their patches depend on the trigger.
// Whether the rule fires at all does not count.
func (m *mutator) compileExpressions(spec *api.MutatingPolicySpec) (policy.Reads, error) {
	compiler, err := m.compiler(spec.Variables)
	if err != nil {
		return 0, err
	}
	if m.conditions, err = compiler.Conditions("spec.matchConditions", spec.MatchConditions); err != nil {
		return 0, err
	}
	onTargets, err := m.compilePatching(compiler, spec)
	if err != nil {
		return 0, err
	}
	onTrigger := m.conditions.Usage()
	result := onTargets.Request | onTargets.Chance
	if m.selfTargeting {
		result |= onTrigger.Reads() & policy.RequestFields
	}
	if declared := spec.TargetMatchConstraints; declared != nil && declared.Expression != "" {
		if m.expression, err = compiler.Compile(targetsField+".expression", declared.Expression, celexpr.Fetched); err != nil {
			return 0, err
		}
		result |= m.expression.Usage.Reads()
	}
	if result&^policy.Chance != 0 {
		result |= policy.TriggerIdentity
	}
	return result | onTrigger.Reads()&^policy.TriggerIdentity, nil
}

func (m *mutator) compilePatching(compiler *celexpr.Compiler, spec *api.MutatingPolicySpec) (_ *celexpr.Usage, err error) {
	if m.targetConditions, err = compiler.Conditions("spec.targetMatchConditions", spec.TargetMatchConditions); err != nil {
		return nil, err
	}
	usage := m.targetConditions.Usage()
	for i, declared := range spec.Mutations {
		compiled, err := compileMutation(compiler, fmt.Sprintf("spec.mutations[%d]", i), declared, spec.Evaluation.UseServerSideApply)
		if err != nil {
			return nil, err
		}
		usage.Add(compiled.program.Usage)
		m.mutations = append(m.mutations, compiled)
	}
	m.annotations, err = compileAnnotations(compiler, spec.AuditAnnotations, &usage)
	return &usage, err
}
