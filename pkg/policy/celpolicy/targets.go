package celpolicy

import (
	"context"
	"fmt"
	"slices"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/understudy/understudy/pkg/expr/celexpr"
	"github.com/understudy/understudy/pkg/policy"
	"github.com/understudy/understudy/pkg/world"
)

// Select implements policy.Mutator. With no Input.Object there is no trigger to match.
func (m *mutator) Select(ctx context.Context, in policy.Input) (policy.Outcome, []policy.Selection, error) {
	r := requestOf(&in, admissionv1.Update)
	e := m.evaluation(ctx, &in, r.subject)
	e.OldObject, e.Request = contentOf(r.old), r.fields
	if in.Object != nil {
		if matched, err := m.matchesTrigger(ctx, &in, *r); !matched {
			return policy.Outcome{Verdict: policy.Unmatched}, nil, err
		}
		if holds, err := e.Holds(m.conditions); !holds {
			return policy.Outcome{Verdict: policy.Unmet}, nil, err
		}
	}
	var selections []policy.Selection
	var err error
	if m.expression != nil {
		selections, err = m.find(ctx, e)
	} else {
		selections, err = m.list(in.World.Resources())
	}
	for i := range selections {
		resource := selections[i].Resource
		selections[i].ReadParent = resource.Subresource != ""
		selections[i].Patch = func(ctx context.Context, target *unstructured.Unstructured) (*unstructured.Unstructured, policy.Outcome, error) {
			return m.patch(ctx, &in, subjectOf(resource, target))
		}
	}
	return policy.Outcome{}, selections, err
}

// matchesTrigger takes an existing object for one that was created or updated. It has not been
// deleted, so a rule that waits for that does not fire.
func (m *mutator) matchesTrigger(ctx context.Context, in *policy.Input, r request) (bool, error) {
	if in.Occasion == policy.Existing && !m.triggers.addresses(r.subject, r.operation) {
		r.operation = admissionv1.Create
	}
	return m.triggers.matches(ctx, in, &r)
}

// list selects targets by resource rules.
func (m *mutator) list(served []world.Resource) ([]policy.Selection, error) {
	targets := m.targets[0]
	resources := targets.listed(served)
	if len(resources) == 0 {
		return nil, fmt.Errorf("finding targets: %w", targets.nothingListed(served))
	}
	var selections []policy.Selection
	for _, resource := range resources {
		if resource.Subresource != "" && !resource.Supports("update") {
			continue
		}
		selection := policy.Selection{Resource: resource, Namespace: m.namespace, Labels: targets.objects}
		selection.Accepts = func(candidate metav1.Object) bool {
			s := subject{resource: resource, namespace: candidate.GetNamespace(), name: candidate.GetName()}
			return targets.addresses(s, admissionv1.Update)
		}
		names := targets.namesOf(resource)
		if names == nil || resource.Namespaced && m.namespace == "" {
			selections = append(selections, selection)
			continue
		}
		for _, selection.Name = range names {
			selections = append(selections, selection)
		}
	}
	return selections, nil
}

// namesOf is the names that the rules limit a resource to, or nil if they take any.
func (c *constraints) namesOf(resource world.Resource) []string {
	var names []string
	for _, rule := range c.include {
		if !mayName(rule, resource) {
			continue
		}
		if len(rule.ResourceNames) == 0 || slices.Contains(rule.ResourceNames, "") {
			return nil
		}
		names = append(names, rule.ResourceNames...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// find selects the targets that the expression gives. Only their names are kept: each is patched as
// it stands when its turn comes.
func (m *mutator) find(ctx context.Context, e *celexpr.Evaluation) ([]policy.Selection, error) {
	objects, err := e.Objects(m.expression)
	if err != nil {
		return nil, err
	}
	selections := make([]policy.Selection, len(objects))
	for i, object := range objects {
		resource, err := m.route(ctx, e.World, object)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", m.expression.Field(), err)
		}
		selections[i] = policy.Selection{Resource: resource, Namespace: object.GetNamespace(), Name: object.GetName()}
	}
	return selections, nil
}

// route is where a found object is written: to the subresource of the first rule that names its
// resource, if that has one.
func (m *mutator) route(ctx context.Context, reader world.Reader, object *unstructured.Unstructured) (world.Resource, error) {
	parent, err := reader.ForKind(ctx, object.GroupVersionKind())
	switch {
	case err != nil:
		return parent, err
	case m.namespace != "" && (!parent.Namespaced || object.GetNamespace() != m.namespace):
		return parent, fmt.Errorf("a %s is out of reach: %w", parent.Kind, world.ErrConfined)
	case parent.Namespaced && object.GetNamespace() == "":
		return parent, fmt.Errorf("a %s lacks metadata.namespace", parent.Kind)
	}
	for _, rule := range m.routes {
		for _, spelled := range rule.Resources {
			plural, subresource := splitResource(spelled)
			if rule.Resources = []string{plural}; !mayName(rule, parent) {
				continue
			}
			if subresource == "" || subresource == wildcard {
				return parent, nil
			}
			return reader.ForResource(ctx, parent.GVR().GroupVersion().WithResource(parent.Plural+"/"+subresource))
		}
	}
	return parent, nil
}
