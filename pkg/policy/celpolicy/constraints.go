package celpolicy

import (
	"context"
	"fmt"
	"slices"

	admissionv1 "k8s.io/api/admission/v1"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/predicates/rules"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/policy"
	"github.com/understudy/understudy/pkg/world"
)

const wildcard = "*"

type resourceRule = admissionregistrationv1.NamedRuleWithOperations

// constraints are a compiled MatchResources. Groups and versions are taken literally, whatever its
// matchPolicy says.
type constraints struct {
	include, exclude []resourceRule
	// objects and namespaces are empty selectors where the policy has none.
	objects, namespaces labels.Selector
	// home is the namespace that a namespaced policy is confined to.
	home string
}

func compileConstraints(field string, match *admissionregistrationv1.MatchResources, home string) (*constraints, error) {
	if match == nil || len(match.ResourceRules) == 0 {
		return nil, fmt.Errorf("%s.resourceRules: at least one is required", field)
	}
	return compileNarrowing(field, match, home)
}

// compileNarrowing is compileConstraints for a field that need not have resource rules.
func compileNarrowing(field string, match *admissionregistrationv1.MatchResources, home string) (*constraints, error) {
	c := &constraints{include: match.ResourceRules, exclude: match.ExcludeResourceRules, home: home}
	var err error
	if c.objects, err = compileSelector(match.ObjectSelector); err != nil {
		return nil, fmt.Errorf("%s.objectSelector: %w", field, err)
	}
	if c.namespaces, err = compileSelector(match.NamespaceSelector); err != nil {
		return nil, fmt.Errorf("%s.namespaceSelector: %w", field, err)
	}
	return c, nil
}

func compileSelector(selector *metav1.LabelSelector) (labels.Selector, error) {
	if selector == nil {
		return labels.Everything(), nil
	}
	return metav1.LabelSelectorAsSelector(selector)
}

// timeless gives the constraints with their operations ignored, for objects that are listed instead
// of being requested.
func (c *constraints) timeless() *constraints {
	always := func(rules []resourceRule) []resourceRule {
		rules = slices.Clone(rules)
		for i := range rules {
			rules[i].Operations = []admissionregistrationv1.OperationType{admissionregistrationv1.OperationAll}
		}
		return rules
	}
	timeless := *c
	timeless.include, timeless.exclude = always(c.include), always(c.exclude)
	return &timeless
}

func (c *constraints) reads() policy.Reads {
	if c.namespaces.Empty() {
		return 0
	}
	return policy.NamespaceLabels
}

// addresses is whether the resource rules and the policy's confinement let a request through.
func (c *constraints) addresses(s subject, operation admissionv1.Operation) bool {
	if c.home != "" && s.namespace != c.home {
		return false
	}
	attributes := attributesOf(s, operation)
	fits := func(rule resourceRule) bool {
		return ruleFits(rule, attributes) && (len(rule.ResourceNames) == 0 || slices.Contains(rule.ResourceNames, s.name))
	}
	return (len(c.include) == 0 || slices.ContainsFunc(c.include, fits)) && !slices.ContainsFunc(c.exclude, fits)
}

func attributesOf(s subject, operation admissionv1.Operation) admission.Attributes {
	return admission.NewAttributesRecord(nil, nil, schema.GroupVersionKind{}, s.namespace, s.name,
		s.resource.GVR(), s.resource.Subresource, admission.Operation(operation), nil, false, nil)
}

func ruleFits(rule resourceRule, attributes admission.Attributes) bool {
	matcher := rules.Matcher{Rule: rule.RuleWithOperations, Attr: attributes}
	return matcher.Matches()
}

func (c *constraints) labelsFit(object metav1.Object) bool {
	return c.objects.Empty() || c.objects.Matches(labels.Set(object.GetLabels()))
}

// namespaceFits holds for a cluster-scoped object other than a Namespace, as it does at admission.
func (c *constraints) namespaceFits(ctx context.Context, reader world.Reader, s subject) (bool, error) {
	if c.namespaces.Empty() || s.namespace == "" {
		return true, nil
	}
	namespace, err := s.readNamespace(ctx, reader)
	if err != nil {
		return false, fmt.Errorf("namespaceSelector: %w", err)
	}
	if namespace == nil {
		return false, fmt.Errorf("namespaceSelector: the namespace %s was not found", s.namespace)
	}
	return c.namespaces.Matches(labels.Set(namespace.GetLabels())), nil
}

// selects does all the matching of an object that was listed. The constraints must be timeless.
func (c *constraints) selects(ctx context.Context, reader world.Reader, s subject) (bool, error) {
	if c.home != "" && !s.resource.Namespaced || !c.labelsFit(s.object) || !c.addresses(s, admissionv1.Update) {
		return false, nil
	}
	return c.namespaceFits(ctx, reader, s)
}

// mayMatch is policy.Matcher's MayMatch, but for the object selector.
func (c *constraints) mayMatch(resource world.Resource, object metav1.Object) bool {
	s := subject{resource: resource, namespace: object.GetNamespace(), name: object.GetName()}
	if resource.IsNamespace() {
		if s.namespace = s.name; !c.namespaces.Matches(labels.Set(object.GetLabels())) {
			return false
		}
	}
	return c.everAddresses(s)
}

// everAddresses is whether some request for the object, or for a subresource of it, gets through.
func (c *constraints) everAddresses(s subject) bool {
	for _, rule := range c.include {
		for _, spelled := range rule.Resources {
			if _, s.resource.Subresource = splitResource(spelled); s.resource.Subresource == wildcard {
				s.resource.Subresource = ""
			}
			if slices.ContainsFunc(api.Operations, func(operation admissionv1.Operation) bool { return c.addresses(s, operation) }) {
				return true
			}
		}
	}
	return false
}
