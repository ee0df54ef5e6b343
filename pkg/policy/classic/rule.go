package classic

import (
	"context"
	"errors"
	"slices"

	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/utils/ptr"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/expr/jmes"
	"github.com/understudy/understudy/pkg/policy"
	"github.com/understudy/understudy/pkg/policy/celpolicy"
)

// gate decides whether a generate or a mutate rule applies to a trigger.
type gate struct {
	compiler
	rule            string
	match           *matcher
	matchConditions *celpolicy.MatchConditions
	context         entries
	preconditions   *jmes.Conditions
	properties      map[string]string
	// needs adds up what the rule's expressions read. It is complete once the rule is compiled.
	needs *needs
}

// gate also gives the variables that the rest of the rule can use.
func (p *policyCompiler) gate(rule *api.Rule) (*gate, variables, error) {
	vars := triggerVariables()
	if len(rule.CELPreconditions) > 0 {
		return nil, vars, errors.New("celPreconditions: only a rule with validate.cel can have them")
	}
	g := &gate{compiler: p.compiler, rule: rule.Name, matchConditions: p.conditions, properties: rule.ReportProperties, needs: vars.total}
	var err error
	if g.match, err = p.ruleMatcher(rule); err != nil {
		return nil, vars, err
	}
	if g.context, vars, err = p.entries(rule.Context, vars); err != nil {
		return nil, vars, err
	}
	g.preconditions, err = vars.rulePreconditions(rule.Preconditions)
	return g, vars, at("preconditions", err)
}

// describe sums a rule up, after all of its expressions have been compiled.
func (p *policyCompiler) describe(rule *api.Rule, g *gate, onExisting bool) policy.Rule {
	reads := g.needs.reads | p.conditions.Reads()
	if g.match.readsNamespace() {
		reads |= policy.NamespaceLabels
	}
	contextReads := map[string]policy.Reads{}
	for _, e := range g.context {
		contextReads[e.name] = e.needs.reads
	}
	return policy.Rule{
		Name:           rule.Name,
		Match:          g.match,
		Reads:          reads,
		ContextReads:   contextReads,
		NeedsAdmission: g.needsAdmission(rule, reads),
		OnRequests:     true,
		OnOwnRequests:  !ptr.Deref(rule.SkipBackgroundRequests, true),
		OnExisting:     onExisting && !p.personal,
		Exclusive:      p.spec.ApplyRules == "One",
	}
}

func (g *gate) needsAdmission(rule *api.Rule, reads policy.Reads) string {
	onlyConnect := func(f *filter) bool {
		return slices.Equal(f.Resources.Operations, []admissionv1.Operation{admissionv1.Connect})
	}
	switch {
	case matchesRequester(*rule):
		return "matches on the requester"
	case reads.Any(policy.Requester):
		return "reads the requester"
	case reads.Any(policy.Details):
		return "reads the uid or the options of the request"
	case slices.ContainsFunc(g.match.kinds(), func(k kindSpelling) bool { return k.Subresource != "" }):
		return "matches a subresource"
	case slices.ContainsFunc(g.match.match.filters, onlyConnect):
		return "matches CONNECT"
	}
	return ""
}

// step is one of a gate's tests. It changes the outcome's verdict to stop the rule.
type step func(g *gate, ctx context.Context, e *evaluation) error

// evaluation is one trigger's way through a gate.
type evaluation struct {
	trigger triggerScope
	frame   frame
	outcome policy.Outcome
}

var (
	// A generate rule asks about exceptions first: one that holds also keeps the targets of a trigger
	// that has stopped matching.
	generateSteps = []step{(*gate).checkExceptions, (*gate).checkMatch, (*gate).checkPreconditions}
	mutateSteps   = []step{(*gate).checkMatch, (*gate).checkPreconditions, (*gate).checkExceptions}
)

// pass runs the steps, and gives the scope of the rule's own expressions.
func (g *gate) pass(ctx context.Context, in policy.Input, steps []step) (frame, policy.Outcome, error) {
	if in.Object == nil {
		return frame{}, policy.Outcome{Verdict: policy.Unmatched}, nil
	}
	e := &evaluation{
		trigger: triggerScope{in: in, wholeRequest: g.needs.wholeRequest || len(in.Exceptions) > 0},
		outcome: policy.Outcome{Properties: g.properties},
	}
	e.frame = g.context.open(frame{Scope: &e.trigger})
	for _, step := range steps {
		if err := step(g, ctx, e); err != nil || e.outcome.Verdict != policy.Applies {
			return frame{}, e.outcome, err
		}
	}
	return e.frame, e.outcome, nil
}

func (g *gate) checkMatch(ctx context.Context, e *evaluation) error {
	in := &e.trigger.in
	matches, err := g.match.matches(ctx, in)
	if err != nil {
		return err
	}
	if !matches {
		e.outcome.Verdict = policy.Unmatched
		return nil
	}
	holds, err := g.matchConditions.Holds(ctx, *in)
	if err == nil && !holds {
		e.outcome.Verdict = policy.Unmet
	}
	return err
}

func (g *gate) checkPreconditions(ctx context.Context, e *evaluation) error {
	holds, err := e.frame.admits(ctx, g.preconditions)
	if err == nil && !holds {
		e.outcome.Verdict = policy.Unmet
	}
	return err
}

func (g *gate) checkExceptions(ctx context.Context, e *evaluation) error {
	for _, candidate := range e.trigger.in.Exceptions {
		exception, classic := candidate.(*exception)
		if !classic || !exception.names(g.namespace, g.name, g.rule) {
			continue
		}
		holds, err := exception.holds(ctx, &e.trigger.in, e.frame)
		if err != nil {
			return at("PolicyException "+exception.name, err)
		}
		if holds {
			e.outcome.Verdict = policy.Excepted
			e.outcome.Exceptions = append(e.outcome.Exceptions, exception.name)
		}
	}
	return nil
}
