package classic

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/expr/jmes"
)

// source loads the value of a context entry.
type source interface {
	load(ctx context.Context, scope jmes.Scope) (any, error)
}

type entry struct {
	source
	name string
	// merges is whether the value is laid over that of an earlier entry of the same name.
	merges bool
	// eager loads the entry even if nothing mentions it.
	eager bool
	needs needs
}

// entries are one `context` list.
type entries []*entry

var reservedNames = []string{"request", "images", "serviceAccountName", "serviceAccountNamespace", "element", "elementIndex"}

// entries also gives the variables with the entries' names added. An entry's needs count only once
// something mentions it.
func (c compiler) entries(specs []api.ContextEntry, outer variables) (entries, variables, error) {
	var list entries
	for i, spec := range specs {
		if root, _, _ := strings.Cut(spec.Name, "."); spec.Name == "" || slices.Contains(reservedNames, root) {
			return nil, outer, atIndex("context", i, fmt.Errorf("it needs a name that is none of %v", reservedNames))
		}
		e := &entry{name: spec.Name, eager: c.options.EagerContext}
		if earlier := outer.declared[spec.Name]; earlier != nil && spec.Variable == nil {
			e.merges, e.needs = true, earlier(nil)
		}
		var err error
		if e.source, err = c.source(spec, variables{declared: outer.declared, total: &e.needs}); err != nil {
			return nil, outer, e.describe(err)
		}
		if e.eager {
			outer.total.add(e.needs)
		}
		list, outer = append(list, e), outer.with(e.needs, e.name)
	}
	return list, outer, nil
}

func (c compiler) source(spec api.ContextEntry, v variables) (s source, err error) {
	switch {
	case count(spec.Variable != nil, spec.ConfigMap != nil, spec.APICall != nil, spec.GlobalReference != nil, spec.ImageRegistry != nil) != 1:
		return nil, errors.New("it needs exactly one of variable, configMap, apiCall, globalReference and imageRegistry")
	case spec.Variable != nil:
		s, err = compileVariable(spec.Variable, v)
		return s, at("variable", err)
	case spec.ConfigMap != nil:
		s, err = c.configMap(spec.ConfigMap, v)
		return s, at("configMap", err)
	case spec.APICall != nil:
		s, err = c.call(spec.APICall, v)
		return s, at("apiCall", err)
	case spec.GlobalReference != nil:
		s, err = compileGlobal(spec.GlobalReference, v)
		return s, at("globalReference", err)
	}
	s, err = compileImage(spec.ImageRegistry, v)
	return s, at("imageRegistry", err)
}

func (e *entry) describe(err error) error { return fmt.Errorf("context entry %q: %w", e.name, err) }

// frame is the scope of a rule, a target or an element. What it loads goes when it does.
type frame struct {
	jmes.Scope
	// bindings are the frame's own entries.
	bindings []binding
	held     *held
}

// held counts the bytes that a frame has loaded.
type held struct {
	outer *held
	bytes atomic.Int64
}

// open makes a frame inside another. It loads nothing.
func (list entries) open(outer frame) frame {
	f := frame{Scope: outer.Scope, held: outer.held}
	if len(list) == 0 {
		return f
	}
	f.bindings, f.held = make([]binding, len(list)), &held{outer: outer.held}
	for i, e := range list {
		b := &f.bindings[i]
		b.Scope, b.entry, b.held = f.Scope, e, f.held
		f.Scope = b
	}
	return f
}

// admits loads the frame's eager entries, and evaluates its preconditions.
func (f frame) admits(ctx context.Context, preconditions *jmes.Conditions) (bool, error) {
	if err := f.loadEager(ctx); err != nil {
		return false, err
	}
	holds, err := preconditions.Hold(ctx, f.Scope)
	return holds, at("preconditions", err)
}

func (f frame) loadEager(ctx context.Context) error {
	for i := range f.bindings {
		if b := &f.bindings[i]; b.entry.eager {
			if _, err := b.get(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

// binding is a scope with one more name. The entry is loaded in the scope that it embeds, so it sees
// only what came before it, and locks are always taken from the later to the earlier.
type binding struct {
	jmes.Scope
	entry *entry
	held  *held

	mu     sync.Mutex // guards the rest: targets are patched concurrently
	loaded bool
	value  any
	err    error
}

func (b *binding) Names() []string { return append(b.Scope.Names(), b.entry.name) }

func (b *binding) Lookup(ctx context.Context, name string) (any, bool, error) {
	if name != b.entry.name {
		return b.Scope.Lookup(ctx, name)
	}
	value, err := b.get(ctx)
	return value, true, err
}

func (b *binding) get(ctx context.Context) (any, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.loaded {
		if b.value, b.err = b.load(ctx); b.err != nil {
			b.err = b.entry.describe(b.err)
		}
		// One caller's deadline must not fail the others.
		b.loaded = b.err == nil || ctx.Err() == nil
	}
	return b.value, b.err
}

func (b *binding) load(ctx context.Context) (any, error) {
	value, err := b.entry.load(ctx, b.Scope)
	if err != nil {
		return nil, err
	}
	if limit := b.World().Settings().MaxContextSize; limit > 0 {
		total := b.held.bytes.Add(int64(jmes.Size(value, int(limit))))
		for outer := b.held.outer; outer != nil; outer = outer.outer {
			total += outer.bytes.Load()
		}
		if total > limit {
			return nil, fmt.Errorf("the context is %w of %d bytes that maxContextSize sets", jmes.ErrLimit, limit)
		}
	}
	if !b.entry.merges {
		return value, nil
	}
	earlier, _, err := b.Scope.Lookup(ctx, b.entry.name)
	return overlay(earlier, value), err
}

// overlay merges two objects deeply, changing neither. Any other upper value wins whole.
func overlay(lower, upper any) any {
	lowerFields, _ := lower.(map[string]any)
	upperFields, isObject := upper.(map[string]any)
	if lowerFields == nil || !isObject {
		return upper
	}
	merged := maps.Clone(lowerFields)
	for key, value := range upperFields {
		merged[key] = overlay(merged[key], value)
	}
	return merged
}

// isFailure is whether an expression could not be evaluated at all, as opposed to not fitting its
// data. No default stands in for that.
func isFailure(err error) bool {
	_, failed := errors.AsType[*jmes.LoadError](err)
	return failed || errors.Is(err, jmes.ErrLimit)
}
