package classic

import (
	"context"
	"errors"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/utils/ptr"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/expr/jmes"
	"github.com/understudy/understudy/pkg/policy"
)

// mutator implements policy.Mutator.
type mutator struct {
	*gate
	targets []*mutateTarget
	patcher *patcher
}

func (p *policyCompiler) mutate(rule *api.Rule) (*policy.MutateRule, error) {
	gate, vars, err := p.gate(rule)
	if err != nil {
		return nil, err
	}
	m := &mutator{gate: gate}
	if err := m.compile(rule.Mutate, vars); err != nil {
		return nil, at("mutate", err)
	}
	compiled := &policy.MutateRule{
		Rule:    p.describe(rule, gate, ptr.Deref(rule.Mutate.MutateExistingOnPolicyUpdate, p.spec.MutateExistingOnPolicyUpdate)),
		Mutator: m,
	}
	for _, target := range m.targets {
		compiled.Hints = append(compiled.Hints, target.hint())
	}
	return compiled, nil
}

func (m *mutator) compile(spec *api.Mutation, outer variables) (err error) {
	// An entry of the rule that reads the target is loaded again for each, with all that follow it.
	var perTarget entries
	if i := slices.IndexFunc(m.context, func(e *entry) bool { return e.needs.target }); i >= 0 {
		perTarget = m.context[i:]
	}
	// The targets share one patch, which may use the context of any of them.
	shared := outer.with(needs{target: true}, "target")
	for i, targetSpec := range spec.Targets {
		target, err := m.mutateTarget(targetSpec, outer)
		if err != nil {
			return atIndex("targets", i, err)
		}
		for _, e := range target.context {
			either := e.needs
			if other := shared.declared[e.name]; other != nil {
				either.add(other(nil))
			}
			shared = shared.with(either, e.name)
		}
		target.context = slices.Concat(perTarget, target.context)
		m.targets = append(m.targets, target)
	}
	m.patcher, err = m.compilePatcher(spec.MutationPatch, spec.ForEach, 0, shared)
	return err
}

// Select implements policy.Mutator.
func (m *mutator) Select(ctx context.Context, in policy.Input) (policy.Outcome, []policy.Selection, error) {
	frame, outcome, err := m.pass(ctx, in, mutateSteps)
	if err != nil || outcome.Verdict != policy.Applies {
		return outcome, nil, err
	}
	var all []policy.Selection
	for i, target := range m.targets {
		selections, err := target.selections(ctx, frame.Scope)
		if err != nil {
			return outcome, nil, atIndex("mutate.targets", i, err)
		}
		for _, selection := range selections {
			selection.Patch = (&patchRun{m, i, frame, selection}).patch
			all = append(all, selection)
		}
	}
	return outcome, all, nil
}

// patchRun patches the objects of one selection, for one trigger.
type patchRun struct {
	*mutator
	index     int
	outer     frame
	selection policy.Selection
}

var errRenamed = errors.New("mutate: a patch cannot change its target's apiVersion, kind, namespace or name")

// patch gives nil also if the patch changes nothing.
func (r *patchRun) patch(ctx context.Context, target *unstructured.Unstructured) (*unstructured.Unstructured, policy.Outcome, error) {
	outcome := policy.Outcome{Properties: r.properties}
	if !stillSelected(r.selection, target) {
		outcome.Verdict = policy.Unmatched
		return nil, outcome, nil
	}
	outer, spec := r.outer, r.targets[r.index]
	outer.Scope = &targetScope{outer.Scope, target.Object}
	inner := spec.context.open(outer)
	holds, err := inner.admits(ctx, spec.preconditions)
	if err != nil {
		return nil, outcome, atIndex("mutate.targets", r.index, err)
	}
	if !holds {
		outcome.Verdict = policy.Unmet
		return nil, outcome, nil
	}
	fields, err := r.patcher.apply(ctx, inner, target.Object)
	if err != nil || reflect.DeepEqual(fields, target.Object) {
		return nil, outcome, at("mutate", err)
	}
	patched := &unstructured.Unstructured{Object: fields}
	if policy.Renames(target, patched) {
		return nil, outcome, errRenamed
	}
	return patched, outcome, nil
}

type targetScope struct {
	jmes.Scope
	target map[string]any
}

func (s *targetScope) Names() []string { return append(s.Scope.Names(), "target") }

func (s *targetScope) Lookup(ctx context.Context, name string) (any, bool, error) {
	if name == "target" {
		return s.target, true, nil
	}
	return s.Scope.Lookup(ctx, name)
}
