package world

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Resource is one served version of a resource or subresource, as discovery describes it.
type Resource struct {
	Group   string
	Version string
	// Plural and Kind are the parent's when Subresource is set.
	Plural      string
	Kind        string
	Subresource string
	Namespaced  bool
	// Preferred marks the one version of a resource to use when any would do.
	Preferred bool
	Verbs     []string
}

// Namespaces is the resource of Namespace objects, which every cluster serves.
var Namespaces = Resource{
	Version: "v1", Plural: "namespaces", Kind: "Namespace", Preferred: true,
	Verbs: []string{"create", "delete", "get", "list", "patch", "update", "watch"},
}

// GVR addresses the resource, or a subresource's parent.
func (r Resource) GVR() schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: r.Group, Version: r.Version, Resource: r.Plural}
}

// GVK is the kind of the resource, or of a subresource's parent.
func (r Resource) GVK() schema.GroupVersionKind {
	return schema.GroupVersionKind{Group: r.Group, Version: r.Version, Kind: r.Kind}
}

// GroupKind identifies the kind across versions.
func (r Resource) GroupKind() schema.GroupKind {
	return schema.GroupKind{Group: r.Group, Kind: r.Kind}
}

// IsNamespace is whether the resource holds Namespace objects.
func (r Resource) IsNamespace() bool {
	return r.Group == "" && r.Plural == Namespaces.Plural
}

// Supports is whether the API server implements all of the verbs. It says nothing of rights.
func (r Resource) Supports(verbs ...string) bool {
	return !slices.ContainsFunc(verbs, func(verb string) bool { return !slices.Contains(r.Verbs, verb) })
}

// String spells the resource as kubectl does: "deployments.apps/scale".
func (r Resource) String() string {
	name := r.GVR().GroupResource().String()
	if r.Subresource != "" {
		name += "/" + r.Subresource
	}
	return name
}
