package celpolicy

import (
	"context"
	"errors"
	"fmt"

	admissionv1 "k8s.io/api/admission/v1"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/expr/celexpr"
	"github.com/understudy/understudy/pkg/policy"
)

// generator is the policy.Renderer of a GeneratingPolicy.
type generator struct {
	*scope
	triggers    triggers
	conditions  celexpr.Conditions
	steps       []step
	annotations annotations
}

// step is one entry of spec.generate.
type step func(e *celexpr.Evaluation) error

func compileGenerating(s *scope, object *unstructured.Unstructured) (*policy.Rules, error) {
	spec, err := policy.DecodeSpec[api.GeneratingPolicySpec](object)
	if err != nil {
		return nil, err
	}
	g := &generator{scope: s}
	if g.triggers.constraints, err = compileConstraints("spec.matchConstraints", spec.MatchConstraints, s.namespace); err != nil {
		return nil, err
	}
	usage, err := g.compileExpressions(spec)
	if err != nil {
		return nil, err
	}
	evaluation := spec.Evaluation
	rule := &policy.GenerateRule{
		Renderer: g, Kinds: usage.Kinds, Refresh: true, ServerSideApply: spec.UseServerSideApply,
		Synchronize:     evaluation.Synchronize.Or(false),
		Orphan:          evaluation.OrphanDownstreamOnPolicyDelete.Or(false),
		OutlivesTrigger: g.triggers.lists(admissionregistrationv1.Delete),
	}
	// Synchronized targets follow the trigger as it is, so they go with the label that called for them.
	g.triggers.formerLabels = !rule.Synchronize && usage.Reads().Any(policy.OldObject)
	rule.Rule = g.triggers.rule(usage.Reads(), evaluation.Admission.Or(true), evaluation.SkipBackgroundRequests)
	rule.OnExisting = evaluation.GenerateExisting.Or(false)
	return &policy.Rules{Generate: []*policy.GenerateRule{rule}}, nil
}

func (g *generator) compileExpressions(spec *api.GeneratingPolicySpec) (*celexpr.Usage, error) {
	compiler, err := g.compiler(spec.Variables)
	if err != nil {
		return nil, err
	}
	if g.conditions, err = compiler.Conditions("spec.matchConditions", spec.MatchConditions); err != nil {
		return nil, err
	}
	usage := g.conditions.Usage()
	if len(spec.Generate) == 0 {
		return nil, errors.New("spec.generate: at least one entry is required")
	}
	for i, generation := range spec.Generate {
		step, err := compileStep(compiler, fmt.Sprintf("spec.generate[%d]", i), generation, &usage)
		if err != nil {
			return nil, err
		}
		g.steps = append(g.steps, step)
	}
	g.annotations, err = compileAnnotations(compiler, spec.AuditAnnotations, &usage)
	return &usage, err
}

func compileStep(compiler *celexpr.Compiler, field string, generation api.CELGeneration, usage *celexpr.Usage) (step, error) {
	if (generation.Expression == "") == (generation.Template == nil) {
		return nil, fmt.Errorf("%s: exactly one of expression and template is required", field)
	}
	if generation.Template == nil {
		program, err := compiler.Compile(field+".expression", generation.Expression, celexpr.Bool)
		if err != nil {
			return nil, err
		}
		usage.Add(program.Usage)
		return func(e *celexpr.Evaluation) error { return e.Run(program) }, nil
	}
	mode := generation.Template.Interpolate
	if mode != "" && mode != api.InterpolateNone && mode != api.InterpolateCEL {
		return nil, fmt.Errorf("%s.template.interpolate: it must be %s or %s, not %q", field, api.InterpolateNone, api.InterpolateCEL, mode)
	}
	template, err := compiler.Template(field+".template", generation.Template.Value, mode == api.InterpolateCEL)
	if err != nil {
		return nil, err
	}
	usage.Add(template.Usage)
	return func(e *celexpr.Evaluation) error { return e.Render(template) }, nil
}

// Render implements policy.Renderer. A pass over existing objects counts as their creation.
func (g *generator) Render(ctx context.Context, in policy.Input) (policy.Rendering, error) {
	r := requestOf(&in, admissionv1.Create)
	if matched, err := g.triggers.matches(ctx, &in, r); !matched {
		return policy.Rendering{Verdict: policy.Unmatched}, err
	}
	e := g.evaluation(ctx, &in, r.subject)
	e.Object, e.OldObject, e.Request = orEmpty(r.current()), orEmpty(contentOf(r.old)), r.fields

	var rendering policy.Rendering
	var err error
	if rendering.Outcome, err = g.admit(e, in.Exceptions, g.conditions); err != nil || rendering.Verdict != policy.Applies {
		return rendering, err
	}
	for i := 0; i < len(g.steps) && err == nil; i++ {
		err = g.steps[i](e)
	}
	rendering.Targets, rendering.Missing = e.Generated()
	if err == nil {
		rendering.Properties, err = g.annotations.evaluate(e)
	}
	return rendering, err
}

// orEmpty is how a GeneratingPolicy sees an object that the request does not have.
func orEmpty(object map[string]any) map[string]any {
	if object == nil {
		return map[string]any{}
	}
	return object
}
