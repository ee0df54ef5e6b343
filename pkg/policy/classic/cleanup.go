package classic

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/expr/jmes"
	"github.com/understudy/understudy/pkg/policy"
	"github.com/understudy/understudy/pkg/world"
)

// judge implements policy.Judge.
type judge struct {
	match      *matcher
	context    entries
	conditions *jmes.Conditions
}

func (c compiler) cleanup(object *unstructured.Unstructured) (*policy.Rules, error) {
	spec, err := policy.DecodeSpec[api.CleanupPolicySpec](object)
	if err != nil {
		return nil, err
	}
	rule := &policy.DeleteRule{Propagation: spec.DeletionPropagationPolicy}
	if rule.Propagation != nil && !slices.Contains(api.Propagations, *rule.Propagation) {
		return nil, fmt.Errorf("deletionPropagationPolicy: %q is none of %v", *rule.Propagation, api.Propagations)
	}
	if rule.Schedule, err = policy.ParseSchedule(spec.Schedule); err != nil {
		return nil, err
	}
	j := &judge{}
	if j.match, err = c.cleanupMatcher(spec); err != nil {
		return nil, err
	}
	for i, entry := range spec.Context {
		if entry.ConfigMap != nil || entry.ImageRegistry != nil {
			return nil, atIndex("context", i, errors.New("a cleanup policy cannot have configMap or imageRegistry"))
		}
	}
	vars := cleanupVariables()
	if j.context, vars, err = c.entries(spec.Context, vars); err != nil {
		return nil, err
	}
	if j.conditions, err = vars.conditions(spec.Conditions, jmes.CleanupDialect); err != nil {
		return nil, at("conditions", err)
	}
	rule.Match, rule.Judge, rule.Labels, rule.Reads = j.match, j, j.match.commonLabels(), vars.total.reads
	if j.match.readsNamespace() {
		rule.Reads |= policy.NamespaceLabels
	}
	return &policy.Rules{Delete: rule}, nil
}

func (c compiler) cleanupMatcher(spec *api.CleanupPolicySpec) (*matcher, error) {
	m := &matcher{namespace: c.namespace, deletes: true}
	var err error
	if m.match, err = compileBlock(api.MatchResources{ResourceFilters: spec.Match}, condemning); err != nil {
		return nil, at("match", err)
	}
	if spec.Exclude != nil {
		if m.exclude, err = compileBlock(api.MatchResources{ResourceFilters: *spec.Exclude}, sparing); err != nil {
			return nil, at("exclude", err)
		}
		// An exclude that is written but empty spares everything: all of no filters hold.
		m.exclude.all = m.exclude.all || len(m.exclude.filters) == 0
	}
	if slices.ContainsFunc(slices.Concat(m.match.filters, m.exclude.filters), func(f *filter) bool { return namesRequester(f.ResourceFilter) }) {
		return nil, errors.New("match and exclude: a cleanup policy has no requester, so no subjects, roles or clusterRoles")
	}
	for _, kind := range m.kinds() {
		if kind.Kind == "" || isGlob(kind.Kind) || kind.Subresource != "" {
			return nil, fmt.Errorf("match: %q is not one kind of object", kind.written)
		}
	}
	return m, m.check()
}

// commonLabels gives the requirements that every matching object meets, or nil if there are none.
func (m *matcher) commonLabels() labels.Selector {
	requirementsOf := func(f *filter) labels.Requirements {
		if f.selector == nil {
			return nil
		}
		requirements, _ := f.selector.exact.Requirements()
		return requirements
	}
	var common labels.Requirements
	for _, f := range m.match.filters {
		for _, requirement := range requirementsOf(f) {
			lacks := func(other *filter) bool { return !slices.ContainsFunc(requirementsOf(other), requirement.Equal) }
			if !slices.ContainsFunc(common, requirement.Equal) && (m.match.all || !slices.ContainsFunc(m.match.filters, lacks)) {
				common = append(common, requirement)
			}
		}
	}
	if len(common) == 0 {
		return nil
	}
	return labels.NewSelector().Add(common...)
}

// Condemns implements policy.Judge.
func (j *judge) Condemns(ctx context.Context, in policy.Input) (bool, error) {
	scope := &candidateScope{in}
	candidate := candidateOf(&scope.in)
	if matches, err := j.match.holds(ctx, &candidate); err != nil || !matches {
		return false, err
	}
	if candidate.namespace != "" && j.match.readsNamespace() {
		// A namespace that cannot be found has labels that nobody knows, not none.
		if namespace, err := in.World.Namespace(ctx, candidate.namespace); err != nil || namespace == nil {
			return false, err
		}
	}
	frame := j.context.open(frame{Scope: scope})
	if err := frame.loadEager(ctx); err != nil {
		return false, err
	}
	holds, err := j.conditions.Hold(ctx, frame.Scope)
	return holds, at("conditions", err)
}

// candidateScope has the variables of a cleanup policy.
type candidateScope struct{ in policy.Input }

func (s *candidateScope) World() world.Reader { return s.in.World }

func (s *candidateScope) Names() []string { return []string{"target", "request", "images"} }

func (s *candidateScope) Lookup(_ context.Context, name string) (any, bool, error) {
	switch name {
	case "target":
		return s.in.Object.Object, true, nil
	case "request":
		return map[string]any{"namespace": s.in.Object.GetNamespace()}, true, nil
	case "images":
		return images(&s.in)
	}
	return nil, false, nil
}
