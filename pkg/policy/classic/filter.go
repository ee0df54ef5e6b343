package classic

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/expr/builtin"
	"github.com/understudy/understudy/pkg/policy"
	"github.com/understudy/understudy/pkg/world"
)

// purpose is what a filter is for. It decides the cases in which a field cannot be tested.
type purpose uint8

const (
	// triggering is a rule's match, and excluding its exclude.
	triggering purpose = iota
	excluding
	// condemning is a cleanup policy's match.
	condemning
	// sparing is a cleanup policy's exclude, or an exception's match.
	sparing
)

// filter is one item of a match or exclude block.
type filter struct {
	api.ResourceFilter
	purpose                     purpose
	kinds                       []kindSpelling
	selector, namespaceSelector *globSelector
	// empty marks a filter that says nothing, which never holds.
	empty bool
}

func compileFilter(spec api.ResourceFilter, purpose purpose) (*filter, error) {
	resources := &spec.Resources
	if resources.Name != "" {
		if len(resources.Names) > 0 {
			return nil, errors.New("resources: it cannot have both name and names")
		}
		resources.Names = []string{resources.Name}
	}
	for _, operation := range resources.Operations {
		if !slices.Contains(api.Operations, operation) {
			return nil, fmt.Errorf("resources.operations: %q is none of %v", operation, api.Operations)
		}
	}
	if err := checkRequester(spec); err != nil {
		return nil, err
	}
	f := &filter{ResourceFilter: spec, purpose: purpose, empty: isEmpty(spec)}
	for _, kind := range resources.Kinds {
		f.kinds = append(f.kinds, kindSpelling{world.ParseKindPattern(kind), kind})
	}
	var err error
	if f.selector, err = compileGlobSelector(resources.Selector); err != nil {
		return nil, at("resources.selector", err)
	}
	f.namespaceSelector, err = compileGlobSelector(resources.NamespaceSelector)
	return f, at("resources.namespaceSelector", err)
}

func isEmpty(spec api.ResourceFilter) bool {
	r := spec.Resources
	return !namesRequester(spec) && r.Name == "" && r.Selector == nil && r.NamespaceSelector == nil &&
		len(r.Kinds)+len(r.Names)+len(r.Namespaces)+len(r.Annotations)+len(r.Operations) == 0
}

func namesRequester(spec api.ResourceFilter) bool {
	return len(spec.Subjects)+len(spec.Roles)+len(spec.ClusterRoles) > 0
}

func checkRequester(spec api.ResourceFilter) error {
	for i, subject := range spec.Subjects {
		switch {
		case !slices.Contains([]string{rbacv1.UserKind, rbacv1.GroupKind, rbacv1.ServiceAccountKind}, subject.Kind):
			return atIndex("subjects", i, errors.New("its kind must be User, Group or ServiceAccount"))
		case subject.Name == "":
			return atIndex("subjects", i, errors.New("it needs a name"))
		case subject.Kind == rbacv1.ServiceAccountKind && subject.Namespace == "":
			return atIndex("subjects", i, errors.New("a ServiceAccount needs a namespace"))
		}
	}
	for i, role := range spec.Roles {
		if !strings.Contains(role, ":") {
			return atIndex("roles", i, errors.New("a role is spelled namespace:name"))
		}
	}
	return nil
}

func (f *filter) sameAs(other *filter) bool {
	return reflect.DeepEqual(f.ResourceFilter, other.ResourceFilter)
}

func (f *filter) holds(ctx context.Context, c *candidate) (bool, error) {
	if f.empty || !f.fitsKind(c.resource) || !f.fitsMetadata(c) || !f.fitsOperation(c) || !f.fitsRequester(c) {
		return false, nil
	}
	switch {
	case f.namespaceSelector == nil:
		return true, nil
	case c.resource.IsNamespace():
		// Kyverno never lets it hold in a rule, and ignores it elsewhere. Where ignoring it would delete
		// more, it is tested on the Namespace's own labels.
		return f.purpose == sparing || f.purpose == condemning && f.namespaceSelector.matches(c.object.GetLabels()), nil
	case c.in == nil:
		return f.presumes(), nil
	}
	labels, err := c.namespaceLabels(ctx)
	return err == nil && f.namespaceSelector.matches(labels), err
}

// presumes is the answer for a field that cannot be tested: a match ignores it, and an exclude does
// not hold.
func (f *filter) presumes() bool { return f.purpose == triggering || f.purpose == condemning }

func (f *filter) fitsKind(resource world.Resource) bool {
	return len(f.kinds) == 0 || slices.ContainsFunc(f.kinds, func(kind kindSpelling) bool { return kind.fits(resource) })
}

func (f *filter) fitsMetadata(c *candidate) bool {
	r := &f.Resources
	namespace := c.namespace
	if c.resource.IsNamespace() {
		namespace = c.name
	}
	return (len(r.Names) == 0 || globsAny(r.Names, c.name)) &&
		(len(r.Namespaces) == 0 || globsAny(r.Namespaces, namespace)) &&
		(f.selector == nil || f.selector.matches(c.object.GetLabels())) &&
		(len(r.Annotations) == 0 || globsPairs(r.Annotations, c.object.GetAnnotations()))
}

func (f *filter) fitsOperation(c *candidate) bool {
	switch {
	case len(f.Resources.Operations) == 0, f.purpose == condemning, f.purpose == sparing:
		return true
	case c.in == nil, c.in.Occasion == policy.Repair:
		return f.presumes()
	}
	return c.in.Occasion == policy.Requested && f.allows(c.in.Request.Operation)
}

func (f *filter) allows(operation admissionv1.Operation) bool {
	return len(f.Resources.Operations) == 0 || slices.Contains(f.Resources.Operations, operation)
}

func (f *filter) fitsRequester(c *candidate) bool {
	if !namesRequester(f.ResourceFilter) {
		return true
	}
	if c.in == nil || c.in.Occasion != policy.Requested {
		return f.presumes()
	}
	request := &c.in.Request
	if request.UserInfo.Username == "" && len(request.UserInfo.Groups)+len(request.Roles)+len(request.ClusterRoles) == 0 {
		return f.presumes()
	}
	isSubject := func(subject rbacv1.Subject) bool {
		switch subject.Kind {
		case rbacv1.GroupKind:
			return slices.ContainsFunc(request.UserInfo.Groups, func(group string) bool { return builtin.Glob(subject.Name, group) })
		case rbacv1.ServiceAccountKind:
			return builtin.Glob("system:serviceaccount:"+subject.Namespace+":"+subject.Name, request.UserInfo.Username)
		}
		return builtin.Glob(subject.Name, request.UserInfo.Username)
	}
	return overlaps(f.Roles, request.Roles) && overlaps(f.ClusterRoles, request.ClusterRoles) &&
		(len(f.Subjects) == 0 || slices.ContainsFunc(f.Subjects, isSubject))
}

// overlaps is true if nothing is wanted.
func overlaps(wanted, held []string) bool {
	return len(wanted) == 0 || slices.ContainsFunc(wanted, func(role string) bool { return slices.Contains(held, role) })
}

func globsAny(globs []string, text string) bool {
	return slices.ContainsFunc(globs, func(glob string) bool { return builtin.Glob(glob, text) })
}

// globsPairs is whether each pair of globs is met by some key and its value.
func globsPairs(globs, pairs map[string]string) bool {
next:
	for keyGlob, valueGlob := range globs {
		for key, value := range pairs {
			if builtin.Glob(keyGlob, key) && builtin.Glob(valueGlob, value) {
				continue next
			}
		}
		return false
	}
	return true
}

func isGlob(text string) bool { return strings.ContainsAny(text, "*?") }
