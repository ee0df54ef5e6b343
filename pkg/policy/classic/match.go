package classic

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/expr/jmes"
	"github.com/understudy/understudy/pkg/policy"
	"github.com/understudy/understudy/pkg/world"
)

// candidate is an object that filters are tested on.
type candidate struct {
	resource        world.Resource
	object          metav1.Object
	namespace, name string
	// in is nil if only the object's metadata is known.
	in *policy.Input
}

func candidateOf(in *policy.Input) candidate {
	// The payload of a subresource request may not say whose it is.
	c := candidate{resource: in.Resource, object: in.Object, in: in}
	if c.name = in.Object.GetName(); c.name == "" {
		c.name = cmp.Or(in.Object.GetGenerateName(), in.Request.Name)
	}
	if in.Resource.Namespaced {
		c.namespace = cmp.Or(in.Object.GetNamespace(), in.Request.Namespace)
	}
	return c
}

func (c *candidate) namespaceLabels(ctx context.Context) (map[string]string, error) {
	if c.namespace == "" {
		return nil, nil
	}
	namespace, err := c.in.World.Namespace(ctx, c.namespace)
	if err != nil {
		return nil, fmt.Errorf("reading the namespace for a namespaceSelector: %w", err)
	}
	if namespace == nil {
		return nil, nil
	}
	return namespace.GetLabels(), nil
}

// block is a match or an exclude. Without filters it never holds.
type block struct {
	filters []*filter
	all     bool
}

func compileBlock(spec api.MatchResources, purpose purpose) (block, error) {
	field, specs := "any", spec.Any
	switch {
	case len(spec.Any) > 0 && len(spec.All) > 0:
		return block{}, errors.New("it cannot have both any and all")
	case len(spec.Any)+len(spec.All) == 0:
		f, err := compileFilter(spec.ResourceFilter, purpose)
		if err != nil || f.empty {
			return block{}, err
		}
		return block{filters: []*filter{f}}, nil
	case !isEmpty(api.ResourceFilter{Resources: spec.Resources}):
		return block{}, errors.New("it cannot have resources beside any or all")
	case len(spec.All) > 0:
		field, specs = "all", spec.All
	}
	b := block{all: len(spec.All) > 0}
	for i, spec := range specs {
		f, err := compileFilter(spec, purpose)
		if err != nil {
			return block{}, atIndex(field, i, err)
		}
		b.filters = append(b.filters, f)
	}
	return b, nil
}

func (b block) holds(ctx context.Context, c *candidate) (bool, error) {
	for _, f := range b.filters {
		if holds, err := f.holds(ctx, c); err != nil || holds != b.all {
			return holds, err
		}
	}
	return b.all, nil
}

// passes combines a test of each filter as the block would.
func (b block) passes(test func(*filter) bool) bool {
	if b.all {
		return !slices.ContainsFunc(b.filters, func(f *filter) bool { return !test(f) })
	}
	return slices.ContainsFunc(b.filters, test)
}

// matcher is a match and an exclude. It implements policy.Matcher.
type matcher struct {
	// namespace confines a namespaced policy.
	namespace      string
	match, exclude block
	// deletes marks a cleanup policy, for which a kind never stands for more than one resource.
	deletes bool
}

func (c compiler) ruleMatcher(rule *api.Rule) (*matcher, error) {
	m := &matcher{namespace: c.namespace}
	var err error
	if m.match, err = compileBlock(rule.Match, triggering); err != nil {
		return nil, at("match", err)
	}
	if rule.Exclude != nil {
		if m.exclude, err = compileBlock(*rule.Exclude, excluding); err != nil {
			return nil, at("exclude", err)
		}
	}
	if !m.match.all && slices.ContainsFunc(m.match.filters, func(f *filter) bool { return len(f.kinds) == 0 }) {
		return nil, errors.New("match: every filter needs kinds")
	}
	if generates(*rule) && slices.ContainsFunc(m.kinds(), func(k kindSpelling) bool { return k.written == "*" }) {
		return nil, errors.New(`match: a generate rule cannot match the kind "*"`)
	}
	return m, m.check()
}

func (m *matcher) check() error {
	if len(m.kinds()) == 0 {
		return errors.New("match: it needs kinds")
	}
	for _, f := range slices.Concat(m.match.filters, m.exclude.filters) {
		r := f.Resources
		if m.namespace != "" && len(r.Namespaces) > 0 {
			return errors.New("match and exclude: a namespaced policy cannot filter on namespaces")
		}
		texts := slices.Concat(r.Kinds, r.Names, r.Namespaces, f.selector.texts(), f.namespaceSelector.texts(), pairTexts(r.Annotations))
		if slices.ContainsFunc(texts, func(text string) bool { return len(jmes.Variables(text)) > 0 }) {
			return errors.New("match and exclude: they cannot have variables")
		}
		if r.Selector != nil && len(r.Selector.MatchLabels)+len(r.Selector.MatchExpressions) == 0 {
			return errors.New("match and exclude: a selector needs matchLabels or matchExpressions")
		}
	}
	if !m.match.all && !m.exclude.all {
		for _, f := range m.match.filters {
			if slices.ContainsFunc(m.exclude.filters, f.sameAs) {
				return errors.New("exclude: it repeats a filter of match, which then matches nothing")
			}
		}
	}
	return nil
}

func (m *matcher) kinds() []kindSpelling {
	var kinds []kindSpelling
	for _, f := range m.match.filters {
		kinds = append(kinds, f.kinds...)
	}
	return kinds
}

func (m *matcher) readsNamespace() bool {
	return slices.ContainsFunc(slices.Concat(m.match.filters, m.exclude.filters), func(f *filter) bool { return f.namespaceSelector != nil })
}

func (m *matcher) matches(ctx context.Context, in *policy.Input) (bool, error) {
	if in.Occasion == policy.Requested && in.Request.Operation == admissionv1.Delete && !m.FiresOn(admissionv1.Delete) {
		return false, nil
	}
	c := candidateOf(in)
	return m.holds(ctx, &c)
}

func (m *matcher) holds(ctx context.Context, c *candidate) (bool, error) {
	if m.namespace != "" && c.namespace != m.namespace {
		return false, nil
	}
	if matches, err := m.match.holds(ctx, c); err != nil || !matches {
		return false, err
	}
	excluded, err := m.exclude.holds(ctx, c)
	return err == nil && !excluded, err
}

// MayMatch implements policy.Matcher.
func (m *matcher) MayMatch(resource world.Resource, object metav1.Object) bool {
	c := candidate{resource: resource, object: object, namespace: object.GetNamespace(), name: cmp.Or(object.GetName(), object.GetGenerateName())}
	// With no input nothing is read, so nothing can fail.
	matches, _ := m.holds(context.Background(), &c)
	return matches
}

// FiresOn implements policy.Matcher.
func (m *matcher) FiresOn(operation admissionv1.Operation) bool {
	lists := func(f *filter) bool { return slices.Contains(f.Resources.Operations, operation) }
	return !m.deletes && m.notices(operation) && (operation != admissionv1.Delete || slices.ContainsFunc(m.match.filters, lists))
}

// notices is false if the rule's operations leave this one out, for every object.
func (m *matcher) notices(operation admissionv1.Operation) bool {
	excludesAll := func(f *filter) bool {
		rest := f.ResourceFilter
		rest.Resources.Operations, rest.Resources.Kinds = nil, nil
		otherKind := func(kind kindSpelling) bool { return !slices.Contains(f.kinds, kind) }
		return !f.empty && f.allows(operation) && isEmpty(rest) && (len(f.kinds) == 0 || !slices.ContainsFunc(m.kinds(), otherKind))
	}
	return m.match.passes(func(f *filter) bool { return f.allows(operation) }) && !m.exclude.passes(excludesAll)
}
