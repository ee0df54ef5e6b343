package classic

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/understudy/understudy/pkg/world"
)

// kindSpelling is an item of `kinds`.
type kindSpelling struct {
	world.KindPattern
	written string
}

// fits lets a pattern for Pods cover the adding of an ephemeral container too.
func (k kindSpelling) fits(resource world.Resource) bool {
	if k.Subresource == "" && resource.Subresource == "ephemeralcontainers" && resource.Kind == "Pod" {
		resource.Subresource = ""
	}
	return k.Matches(resource)
}

// Resources implements policy.Matcher.
func (m *matcher) Resources(served []world.Resource) ([]world.Resource, error) {
	var picked []world.Resource
	var errs []error
	for _, kind := range m.kinds() {
		found, err := m.resolve(kind, served)
		picked, errs = append(picked, found...), append(errs, err)
	}
	picked = slices.DeleteFunc(picked, func(r world.Resource) bool {
		return r.Subresource != "" || !r.Supports("list") || !m.match.passes(func(f *filter) bool { return f.fitsKind(r) })
	})
	return distinct(picked), errors.Join(errs...)
}

func (m *matcher) resolve(kind kindSpelling, served []world.Resource) ([]world.Resource, error) {
	found := fitting(kind.KindPattern, served)
	if len(found) == 0 && !isGlob(kind.Kind) {
		return nil, fmt.Errorf("the cluster has no kind %q", kind.written)
	}
	if m.namespace != "" {
		if found = slices.DeleteFunc(found, func(r world.Resource) bool { return !r.Namespaced }); len(found) == 0 && !isGlob(kind.Kind) {
			return nil, fmt.Errorf("kind %q is cluster-scoped, and %w", kind.written, world.ErrConfined)
		}
	}
	if !m.deletes {
		return found, nil
	}
	resource, err := single(kind.written, found)
	if err != nil {
		return nil, err
	}
	return []world.Resource{resource}, nil
}

func fitting(pattern world.KindPattern, served []world.Resource) []world.Resource {
	var found []world.Resource
	for _, resource := range served {
		if pattern.Matches(resource) {
			found = append(found, resource)
		}
	}
	return found
}

// distinct keeps one version of each resource: the preferred one if it is there.
func distinct(resources []world.Resource) []world.Resource {
	type identity struct {
		schema.GroupKind
		subresource string
	}
	var kept []world.Resource
	places := map[identity]int{}
	for _, resource := range resources {
		id := identity{resource.GroupKind(), resource.Subresource}
		// Two groups serve the same Events.
		if id.Group == "events.k8s.io" && id.Kind == "Event" {
			id.Group = ""
		}
		switch i, seen := places[id]; {
		case !seen:
			places[id], kept = len(kept), append(kept, resource)
		case resource.Group == kept[i].Group && resource.Preferred, resource.Group == "" && kept[i].Group != "":
			kept[i] = resource
		}
	}
	return kept
}

// single picks the one resource that a kind stands for. Where groups share its name, that is
// Kubernetes' own.
func single(written string, found []world.Resource) (world.Resource, error) {
	if found = distinct(found); len(found) == 0 {
		return world.Resource{}, fmt.Errorf("the cluster has no kind %q", written)
	}
	builtIn := slices.DeleteFunc(slices.Clone(found), func(r world.Resource) bool {
		return strings.Contains(r.Group, ".") && !strings.HasSuffix(r.Group, ".k8s.io")
	})
	switch {
	case len(found) == 1:
		return found[0], nil
	case len(builtIn) == 1:
		return builtIn[0], nil
	}
	return world.Resource{}, fmt.Errorf("kind %q could be any of %v; spell it as group/version/Kind", written, found)
}
