package celpolicy

import (
	"context"
	"slices"

	admissionv1 "k8s.io/api/admission/v1"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/understudy/understudy/pkg/policy"
	"github.com/understudy/understudy/pkg/world"
)

// triggers is the policy.Matcher of a GeneratingPolicy or a MutatingPolicy.
type triggers struct {
	*constraints
	// formerLabels lets an update match by the labels that it takes away, as at admission.
	formerLabels bool
}

// Resources implements policy.Matcher.
func (t triggers) Resources(served []world.Resource) ([]world.Resource, error) {
	return pick(served, func(resource world.Resource) bool {
		return resource.Subresource == "" && (t.home == "" || resource.Namespaced || resource.IsNamespace()) &&
			slices.ContainsFunc(t.include, func(rule resourceRule) bool { return mayName(rule, resource) })
	}), t.unserved(served)
}

// MayMatch implements policy.Matcher.
func (t triggers) MayMatch(resource world.Resource, object metav1.Object) bool {
	return (t.formerLabels || t.labelsFit(object)) && t.mayMatch(resource, object)
}

// FiresOn implements policy.Matcher.
func (t triggers) FiresOn(operation admissionv1.Operation) bool {
	return t.lists(admissionregistrationv1.OperationType(operation)) ||
		operation != admissionv1.Delete && t.lists(admissionregistrationv1.OperationAll)
}

func (t triggers) lists(operation admissionregistrationv1.OperationType) bool {
	return slices.ContainsFunc(t.include, func(rule resourceRule) bool { return slices.Contains(rule.Operations, operation) })
}

func (t triggers) matches(ctx context.Context, in *policy.Input, r *request) (bool, error) {
	addressed := t.addresses(r.subject, r.operation) || in.Occasion == policy.Repair && t.everAddresses(r.subject)
	if !addressed || r.object == nil {
		return false, nil
	}
	if former := t.formerLabels && in.Occasion == policy.Requested && r.old != nil; !t.labelsFit(r.object) && (!former || !t.labelsFit(r.old)) {
		return false, nil
	}
	return t.namespaceFits(ctx, in.World, r.subject)
}

// rule fills in what generate and mutate rules have in common, but for OnExisting.
func (t triggers) rule(reads policy.Reads, onRequests bool, skipBackgroundRequests *bool) policy.Rule {
	rule := policy.Rule{
		Match: t, Reads: reads | t.reads(), OnRequests: onRequests,
		OnOwnRequests: !ptr.Deref(skipBackgroundRequests, true),
	}
	if onRequests {
		rule.NeedsAdmission = t.needsAdmission(reads)
	}
	return rule
}

func (t triggers) needsAdmission(reads policy.Reads) string {
	switch {
	case reads.Any(policy.Requester):
		return "reads the requester"
	case reads.Any(policy.Details):
		return "reads the request's options"
	case t.lists(admissionregistrationv1.Connect):
		return "matches CONNECT"
	}
	for _, rule := range t.include {
		for _, spelled := range rule.Resources {
			if _, subresource := splitResource(spelled); subresource != "" && subresource != wildcard {
				return "matches a subresource"
			}
		}
	}
	return ""
}
