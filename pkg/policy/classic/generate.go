package classic

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/expr/builtin"
	"github.com/understudy/understudy/pkg/expr/jmes"
	"github.com/understudy/understudy/pkg/policy"
)

const (
	// maxReportedErrors keeps the error of a foreach short enough for an event.
	maxReportedErrors = 3
	namingLength      = 16
)

// maker is one of data, clone and cloneList.
type maker interface {
	// make adds to a rendering.
	make(ctx context.Context, scope jmes.Scope, into *policy.Rendering) error
	// kinds lists those that can be told without evaluating anything.
	kinds() []schema.GroupVersionKind
}

// generator implements policy.Renderer.
type generator struct {
	*gate
	// maker is nil if the rule has loops.
	maker       maker
	loops       []generateLoop
	synchronize bool
}

type generateLoop struct {
	*loop
	maker
}

func (p *policyCompiler) generate(rule *api.Rule) (*policy.GenerateRule, error) {
	gate, vars, err := p.gate(rule)
	if err != nil {
		return nil, err
	}
	spec := rule.Generate
	g := &generator{gate: gate, synchronize: spec.Synchronize}
	if err := g.compile(spec, vars); err != nil {
		return nil, at("generate", err)
	}
	naming, err := namingOf(spec)
	return &policy.GenerateRule{
		Rule:            p.describe(rule, gate, ptr.Deref(spec.GenerateExisting, p.spec.GenerateExisting)),
		Renderer:        g,
		Kinds:           g.kinds(),
		Naming:          naming,
		Synchronize:     spec.Synchronize,
		Adopt:           true,
		ServerSideApply: p.spec.UseServerSideApply,
		OutlivesTrigger: !gate.match.notices(admissionv1.Delete),
		Orphan:          spec.OrphanDownstreamOnPolicyDelete,
	}, err
}

func (g *generator) compile(spec *api.Generation, outer variables) (err error) {
	if len(spec.ForEach) == 0 {
		g.maker, err = g.pattern(spec.GeneratePattern, outer)
		return err
	}
	if countModes(spec.GeneratePattern) > 0 {
		return errors.New("it cannot have data, clone or cloneList beside foreach")
	}
	for i, each := range spec.ForEach {
		loop, vars, err := g.loop(each.List, each.Context, each.Preconditions, 0, outer)
		if err != nil {
			return atIndex("foreach", i, err)
		}
		maker, err := g.pattern(each.GeneratePattern, vars)
		if err != nil {
			return atIndex("foreach", i, err)
		}
		g.loops = append(g.loops, generateLoop{loop, maker})
	}
	return nil
}

func countModes(spec api.GeneratePattern) int {
	return count(spec.Data != nil, spec.Clone != api.CloneFrom{}, len(spec.CloneList.Kinds) > 0)
}

func (c compiler) pattern(spec api.GeneratePattern, v variables) (maker, error) {
	if countModes(spec) > 1 {
		return nil, errors.New("it can have only one of data, clone and cloneList")
	}
	target, err := c.address(spec.ObjectRef, v)
	switch {
	case err != nil:
		return nil, err
	case c.namespace != "" && spec.Namespace == "":
		return nil, errors.New("a namespaced policy must name its own namespace as the target's")
	case len(spec.CloneList.Kinds) > 0:
		return c.cloneList(spec.CloneList, target, v)
	case spec.APIVersion == "" || spec.Kind == "" || spec.Name == "":
		return nil, errors.New("it needs an apiVersion, a kind and a name")
	case spec.Clone != api.CloneFrom{}:
		return c.clone(spec.Clone, target, v)
	}
	return c.data(spec, target, v)
}

func (g *generator) kinds() []schema.GroupVersionKind {
	if g.maker != nil {
		return g.maker.kinds()
	}
	var kinds []schema.GroupVersionKind
	for _, loop := range g.loops {
		for _, kind := range loop.kinds() {
			if !slices.Contains(kinds, kind) {
				kinds = append(kinds, kind)
			}
		}
	}
	return kinds
}

// namingOf digests the fields that say which objects a rule is about. Targets keep the result, so
// changing how it is worked out would make every rule look edited.
func namingOf(spec *api.Generation) (string, error) {
	patterns := []api.GeneratePattern{spec.GeneratePattern}
	for _, each := range spec.ForEach {
		patterns = append(patterns, each.GeneratePattern)
	}
	for i := range patterns {
		patterns[i].Data = nil
	}
	encoded, err := json.Marshal(patterns)
	return builtin.SHA256(string(encoded))[:namingLength], err
}

// Render implements policy.Renderer.
func (g *generator) Render(ctx context.Context, in policy.Input) (policy.Rendering, error) {
	frame, outcome, err := g.pass(ctx, in, generateSteps)
	rendering := policy.Rendering{Outcome: outcome}
	if err != nil || outcome.Verdict != policy.Applies {
		return rendering, err
	}
	if g.maker != nil {
		err = g.maker.make(ctx, frame.Scope, &rendering)
	} else {
		err = g.runLoops(ctx, frame, &rendering)
	}
	if len(rendering.Targets) > MaxTargets {
		return policy.Rendering{Outcome: outcome}, fmt.Errorf("generate: the targets of one trigger are %w of %d", jmes.ErrLimit, MaxTargets)
	}
	rendering.Targets = g.withoutRepeats(rendering.Targets)
	return rendering, at("generate", err)
}

// runLoops goes on past an element that fails.
func (g *generator) runLoops(ctx context.Context, outer frame, into *policy.Rendering) error {
	var errs []error
	var rendered volume
	failures := 0
	fail := func(loop int, err error) {
		if failures++; failures <= maxReportedErrors {
			errs = append(errs, atIndex("foreach", loop, err))
		}
	}
	for i, loop := range g.loops {
		elements, err := loop.elements(ctx, outer)
		if err != nil {
			fail(i, err)
		}
		for index, element := range elements {
			if ctx.Err() != nil || len(into.Targets) > MaxTargets {
				return ctx.Err()
			}
			inner, runs, err := loop.enter(ctx, outer, index, element)
			before := len(into.Targets)
			if runs {
				err = loop.make(ctx, inner.Scope, into)
			}
			for _, target := range into.Targets[before:] {
				// A copy shares its content with its source.
				if target.Source == nil && rendered.add(target.Object.Object) != nil {
					into.Targets = nil
					return errTooMuch
				}
			}
			if err != nil {
				fail(i, fmt.Errorf("element %d: %w", index, err))
			}
		}
	}
	if failures > maxReportedErrors {
		errs = append(errs, fmt.Errorf("and %d more", failures-maxReportedErrors))
	}
	return errors.Join(errs...)
}

// withoutRepeats keeps one target of each name: the one that writing them in turn would leave.
func (g *generator) withoutRepeats(targets []policy.Target) []policy.Target {
	if len(targets) < 2 {
		return targets
	}
	type identity struct {
		kind            schema.GroupKind
		namespace, name string
	}
	places := make(map[identity]int, len(targets))
	kept := targets[:0]
	for _, target := range targets {
		id := identity{target.Object.GroupVersionKind().GroupKind(), target.Object.GetNamespace(), target.Object.GetName()}
		if i, seen := places[id]; !seen {
			places[id], kept = len(kept), append(kept, target)
		} else if g.synchronize {
			kept[i] = target
		}
	}
	return kept
}
