package celpolicy

import (
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/understudy/understudy/pkg/world"
)

func splitResource(spelled string) (plural, subresource string) {
	plural, subresource, _ = strings.Cut(spelled, "/")
	return plural, subresource
}

// spelledBy gives every combination of a rule's groups, versions and resources.
func spelledBy(rule resourceRule) iter.Seq[schema.GroupVersionResource] {
	return func(yield func(schema.GroupVersionResource) bool) {
		for _, group := range rule.APIGroups {
			for _, version := range rule.APIVersions {
				for _, resource := range rule.Resources {
					if !yield(schema.GroupVersionResource{Group: group, Version: version, Resource: resource}) {
						return
					}
				}
			}
		}
	}
}

// mayName is whether a rule can match some object of a resource.
func mayName(rule resourceRule, resource world.Resource) bool {
	rule.Operations = []admissionregistrationv1.OperationType{admissionregistrationv1.OperationAll}
	s := subject{resource: resource}
	if resource.Namespaced {
		s.namespace = "any"
	}
	return ruleFits(rule, attributesOf(s, admissionv1.Create))
}

// namesLiterally is mayName with no help from a wildcard, other than one for subresources.
func namesLiterally(rule resourceRule, resource world.Resource) bool {
	for spelled := range spelledBy(rule) {
		plural, subresource := splitResource(spelled.Resource)
		if spelled.GroupVersion().WithResource(plural) == resource.GVR() &&
			(subresource == resource.Subresource || subresource == wildcard && resource.Subresource == "") {
			return mayName(rule, resource)
		}
	}
	return false
}

// pick gives one version of each served resource that is wanted: the preferred one if that is.
func pick(served []world.Resource, wanted func(world.Resource) bool) []world.Resource {
	var picked []world.Resource
	places := map[[3]string]int{}
	for _, resource := range served {
		if !wanted(resource) {
			continue
		}
		key := [3]string{resource.Group, resource.Plural, resource.Subresource}
		if place, found := places[key]; !found {
			places[key], picked = len(picked), append(picked, resource)
		} else if resource.Preferred {
			picked[place] = resource
		}
	}
	return picked
}

// listed gives the resources whose objects are listed in order to be changed or deleted. A wildcard
// names none: to read it as "everything" would be a dangerous surprise.
func (c *constraints) listed(served []world.Resource) []world.Resource {
	return pick(served, func(resource world.Resource) bool {
		return (c.home == "" || resource.Namespaced) &&
			slices.ContainsFunc(c.include, func(rule resourceRule) bool { return namesLiterally(rule, resource) })
	})
}

// unserved names the resources that the rules spell out and that no served resource answers to. A
// rule with several groups and resources does not mean every pair of them to exist.
func (c *constraints) unserved(served []world.Resource) error {
	var missing []string
	for _, rule := range c.include {
		for _, spelled := range rule.Resources {
			single := rule
			single.Resources, single.Scope = []string{spelled}, nil
			if plural, _ := splitResource(spelled); plural != wildcard &&
				!slices.ContainsFunc(served, func(resource world.Resource) bool { return mayName(single, resource) }) {
				missing = append(missing, fmt.Sprintf("%s (groups %q, versions %q)", spelled, rule.APIGroups, rule.APIVersions))
			}
		}
	}
	if len(missing) == 0 {
		return nil
	}
	return fmt.Errorf("the cluster does not serve %s", strings.Join(missing, ", "))
}

// nothingListed says why listed gave nothing.
func (c *constraints) nothingListed(served []world.Resource) error {
	if err := c.unserved(served); err != nil {
		return err
	}
	if c.home != "" {
		return fmt.Errorf("the resource rules spell out no namespaced resource, and %w", world.ErrConfined)
	}
	return errOnlyWildcards
}

var errOnlyWildcards = errors.New("the resource rules select nothing: they must spell out a group, a version and a resource")
