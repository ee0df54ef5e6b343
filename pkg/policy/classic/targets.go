package classic

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/expr/builtin"
	"github.com/understudy/understudy/pkg/expr/jmes"
	"github.com/understudy/understudy/pkg/policy"
	"github.com/understudy/understudy/pkg/world"
)

// mutateTarget is one item of mutate.targets.
type mutateTarget struct {
	compiler
	objects       address
	selector      *selectorTemplate
	context       entries
	preconditions *jmes.Conditions
}

func (c compiler) mutateTarget(spec api.MutationTarget, v variables) (*mutateTarget, error) {
	if spec.Kind == "" {
		return nil, errors.New("it needs a kind")
	}
	spec.Namespace = cmp.Or(spec.Namespace, c.namespace)
	t := &mutateTarget{compiler: c}
	var err error
	if t.objects, err = c.address(spec.ObjectRef, v); err != nil {
		return nil, err
	}
	if t.selector, err = v.selector(spec.Selector); err != nil {
		return nil, at("selector", err)
	}
	if t.context, v, err = c.entries(spec.Context, v.with(needs{target: true}, "target")); err != nil {
		return nil, err
	}
	preconditions, err := decodeConditions(spec.Preconditions)
	if err == nil {
		t.preconditions, err = v.conditions(preconditions, jmes.RuleDialect)
	}
	return t, at("preconditions", err)
}

func (t *mutateTarget) hint() policy.TargetHint {
	exact := func(text *jmes.Text) string {
		if literal, _ := text.Literal(); !isGlob(literal) {
			return literal
		}
		return ""
	}
	kind, _ := t.objects.literalKind()
	return policy.TargetHint{Kind: kind, Namespace: exact(t.objects.namespace), Name: exact(t.objects.name)}
}

// renderGlob gives "" only for a field that was left out, and wildcards only where the policy wrote
// them. Otherwise a trigger could widen a rule to every object of a kind.
func renderGlob(ctx context.Context, scope jmes.Scope, text *jmes.Text) (string, error) {
	if literal, ok := text.Literal(); ok {
		return literal, nil
	}
	pieces, err := text.Pieces(ctx, scope)
	if err != nil {
		return "", err
	}
	glob := jmes.Join(pieces)
	switch {
	case slices.ContainsFunc(pieces, func(piece jmes.Piece) bool { return piece.FromData && isGlob(piece.Text) }):
		return "", fmt.Errorf("a variable in %q gives a wildcard", text)
	case glob == "", isGlob(glob) && slices.Contains(pieces, jmes.Piece{FromData: true}):
		return "", fmt.Errorf("a variable in %q gives an empty string", text)
	}
	return glob, nil
}

// selections gives one selection, without its Patch, for each resource that the target's kind names.
func (t *mutateTarget) selections(ctx context.Context, scope jmes.Scope) ([]policy.Selection, error) {
	resources, err := t.resources(ctx, scope)
	if err != nil {
		return nil, err
	}
	namespace, err := renderGlob(ctx, scope, t.objects.namespace)
	if err = cmp.Or(err, checkName(t.objects.namespace, namespace)); err != nil {
		return nil, at("namespace", err)
	}
	if t.namespace != "" && namespace != t.namespace {
		return nil, fmt.Errorf("namespace: %q gives another namespace, and %w", t.objects.namespace, world.ErrConfined)
	}
	name, err := renderGlob(ctx, scope, t.objects.name)
	if err = cmp.Or(err, checkName(t.objects.name, name)); err != nil {
		return nil, at("name", err)
	}
	selector, err := t.selector.render(ctx, scope)
	if err != nil {
		return nil, at("selector", err)
	}
	var selections []policy.Selection
	for _, resource := range resources {
		if resource.Namespaced || builtin.Glob(cmp.Or(namespace, "*"), "") {
			selections = append(selections, selectionOf(resource, cmp.Or(namespace, "*"), cmp.Or(name, "*"), selector))
		}
	}
	switch {
	case len(selections) > 0:
		return selections, nil
	case t.namespace != "":
		return nil, fmt.Errorf("the kind is cluster-scoped, and %w", world.ErrConfined)
	}
	return nil, errors.New("namespace: a cluster-scoped kind cannot have one")
}

func (t *mutateTarget) resources(ctx context.Context, scope jmes.Scope) ([]world.Resource, error) {
	// The usual case is one lookup, not a scan of all that is served. It also finds a new kind at once.
	if kind, literal := t.objects.literalKind(); literal {
		resource, err := scope.World().ForKind(ctx, kind)
		if err == nil || kind.Group != "" {
			return []world.Resource{resource}, err
		}
	}
	apiVersion, err := renderGlob(ctx, scope, t.objects.apiVersion)
	if err != nil {
		return nil, at("apiVersion", err)
	}
	kind, err := renderGlob(ctx, scope, t.objects.kind)
	if err != nil {
		return nil, at("kind", err)
	}
	pattern := world.ParseKindPattern(strings.TrimPrefix(apiVersion+"/"+kind, "/"))
	found := distinct(slices.DeleteFunc(fitting(pattern, scope.World().Resources()), func(r world.Resource) bool { return !r.Supports("get", "update") }))
	// As an apiVersion, "v1" is the core group before it is any other.
	inOtherGroup := func(r world.Resource) bool { return r.Group != "" }
	if apiVersion == "v1" && slices.ContainsFunc(found, func(r world.Resource) bool { return !inOtherGroup(r) }) {
		found = slices.DeleteFunc(found, inOtherGroup)
	}
	if len(found) == 0 {
		return nil, fmt.Errorf("the cluster has no kind %q in %q that can be updated", t.objects.kind, t.objects.apiVersion)
	}
	return found, nil
}

// selectionOf takes globs, neither of which is empty.
func selectionOf(resource world.Resource, namespace, name string, selector labels.Selector) policy.Selection {
	s := policy.Selection{Resource: resource}
	if !selector.Empty() {
		s.Labels = selector
	}
	if !isGlob(namespace) {
		s.Namespace = namespace
	}
	// A subresource may have no labels of its own, so a selector has to be tested on a list of parents.
	if !isGlob(name) && (s.Namespace != "" || !resource.Namespaced) && (s.Labels == nil || resource.Subresource == "") {
		s.Name, s.Required = name, s.Namespace != ""
		return s
	}
	s.Accepts = func(candidate metav1.Object) bool {
		return builtin.Glob(namespace, candidate.GetNamespace()) && builtin.Glob(name, candidate.GetName())
	}
	return s
}

// stillSelected tests the selector on a target that was read by name, or again after a conflict.
func stillSelected(s policy.Selection, target metav1.Object) bool {
	return s.Labels == nil || s.Resource.Subresource != "" || s.Labels.Matches(labels.Set(target.GetLabels()))
}
