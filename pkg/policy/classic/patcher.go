package classic

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/expr/jmes"
	"github.com/understudy/understudy/pkg/expr/patch"
	"github.com/understudy/understudy/pkg/policy"
)

const (
	mergeField      = "patchStrategicMerge"
	operationsField = "patchesJson6902"
)

// patcher has exactly one of its fields.
type patcher struct {
	merge, operations *jmes.Template
	loops             []patchLoop
}

type patchLoop struct {
	*loop
	body       *patcher
	descending bool
}

func (c compiler) compilePatcher(spec api.MutationPatch, loops []api.MutationForEach, depth int, v variables) (*patcher, error) {
	p := &patcher{}
	var err error
	switch {
	case count(spec.PatchStrategicMerge != nil, spec.PatchesJSON6902 != "", len(loops) > 0) != 1:
		return nil, errors.New("it needs exactly one of patchStrategicMerge, patchesJson6902 and foreach")
	case spec.PatchStrategicMerge != nil:
		p.merge, err = compileMerge(spec.PatchStrategicMerge, v)
		return p, at(mergeField, err)
	case spec.PatchesJSON6902 != "":
		p.operations, err = compileOperations(spec.PatchesJSON6902, v)
		return p, at(operationsField, err)
	case depth == MaxForEachDepth:
		return nil, fmt.Errorf("the nesting of foreach is %w of %d", jmes.ErrLimit, MaxForEachDepth)
	}
	p.loops = make([]patchLoop, len(loops))
	for i, each := range loops {
		if p.loops[i], err = c.patchLoop(each, depth, v); err != nil {
			return nil, atIndex("foreach", i, err)
		}
	}
	return p, nil
}

func (c compiler) patchLoop(spec api.MutationForEach, depth int, v variables) (l patchLoop, err error) {
	switch spec.Order {
	case "":
		// A merge moves the items that it names to the front, so going backwards keeps their order.
		l.descending = spec.PatchStrategicMerge != nil
	case "Ascending", "Descending":
		l.descending = spec.Order == "Descending"
	default:
		return l, errors.New("order must be Ascending or Descending")
	}
	if l.loop, v, err = c.loop(spec.List, spec.Context, spec.Preconditions, depth, v); err != nil {
		return l, err
	}
	var inner []api.MutationForEach
	if isSet(spec.ForEach) {
		if err := policy.Decode("foreach", spec.ForEach.Raw, &inner); err != nil {
			return l, err
		}
	}
	l.body, err = c.compilePatcher(spec.MutationPatch, inner, depth+1, v)
	return l, err
}

func compileMerge(raw *runtime.RawExtension, v variables) (*jmes.Template, error) {
	content, err := jmes.Decode(raw)
	if err != nil {
		return nil, err
	}
	document := map[string]any{"mutate": map[string]any{mergeField: content}}
	template, err := jmes.CompileTemplate(document, jmes.Site{Path: []string{"mutate", mergeField}, Subject: "target", IsPatch: true})
	if err != nil {
		return nil, err
	}
	if fixed, isFixed := template.Constant(); isFixed {
		if _, err := asObject(fixed); err != nil {
			return nil, err
		}
	}
	return template, v.use(template.Usage())
}

func compileOperations(source string, v variables) (*jmes.Template, error) {
	template, err := jmes.CompileJSONPatch(source)
	if err != nil {
		return nil, err
	}
	if fixed, isFixed := template.Constant(); isFixed {
		if _, err := patch.ParseOperations(fixed); err != nil {
			return nil, err
		}
	}
	return template, v.use(template.Usage())
}

// draft is a target on its way through a patcher.
type draft struct {
	// object is a copy of the target, once owned is set.
	object map[string]any
	owned  bool
	// pending operations are applied together, since each application goes through JSON. Nothing can
	// tell: expressions see the target as it was read.
	pending  []patch.Operation
	steps    int
	rendered volume
}

// apply gives the patched target, and leaves the original alone.
func (p *patcher) apply(ctx context.Context, scope frame, target map[string]any) (map[string]any, error) {
	d := &draft{object: target}
	if err := p.run(ctx, scope, d); err != nil {
		return nil, err
	}
	err := d.flush()
	return d.object, err
}

func (p *patcher) run(ctx context.Context, scope frame, d *draft) error {
	switch {
	case p.merge != nil:
		if err := d.flush(); err != nil {
			return err
		}
		return at(mergeField, d.merge(ctx, scope.Scope, p.merge))
	case p.operations != nil:
		return at(operationsField, d.queue(ctx, scope.Scope, p.operations))
	}
	for i, loop := range p.loops {
		if err := loop.run(ctx, scope, d); err != nil {
			return atIndex("foreach", i, err)
		}
	}
	return nil
}

func (l patchLoop) run(ctx context.Context, outer frame, d *draft) error {
	elements, err := l.elements(ctx, outer)
	if err != nil {
		return err
	}
	if d.steps += len(elements); d.steps > MaxForEachSteps {
		return fmt.Errorf("the elements of all loops together are %w of %d", jmes.ErrLimit, MaxForEachSteps)
	}
	for index := range elements {
		if err := ctx.Err(); err != nil {
			return err
		}
		if l.descending {
			index = len(elements) - 1 - index
		}
		inner, runs, err := l.enter(ctx, outer, index, elements[index])
		if runs {
			err = l.body.run(ctx, inner, d)
		}
		if err != nil {
			return fmt.Errorf("element %d: %w", index, err)
		}
	}
	return nil
}

func (d *draft) render(ctx context.Context, scope jmes.Scope, template *jmes.Template) (any, error) {
	value, err := template.Render(ctx, scope)
	if err != nil {
		return nil, err
	}
	return value, d.rendered.add(value)
}

func (d *draft) merge(ctx context.Context, scope jmes.Scope, template *jmes.Template) error {
	rendered, err := d.render(ctx, scope, template)
	if err != nil {
		return err
	}
	fields, err := asObject(rendered)
	if err != nil {
		return err
	}
	if !d.owned {
		d.object, d.owned = runtime.DeepCopyJSON(d.object), true
	}
	return patch.Merge(d.object, fields)
}

func (d *draft) queue(ctx context.Context, scope jmes.Scope, template *jmes.Template) error {
	rendered, err := d.render(ctx, scope, template)
	if err != nil {
		return err
	}
	operations, err := patch.ParseOperations(rendered)
	d.pending = append(d.pending, operations...)
	return err
}

func (d *draft) flush() (err error) {
	if len(d.pending) > 0 {
		d.object, err = patch.Apply(d.object, d.pending)
		d.owned, d.pending = true, nil
	}
	return at(operationsField, err)
}
