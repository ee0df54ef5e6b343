// Package world is everything that a rule can see apart from its trigger: the cluster, outside
// services, the clock and chance. Rules reach these only through a Reader, which keeps rendering
// pure: the caller knows what was read, can watch it, and can replay it.
package world

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
)

// Reader answers one evaluation's questions. It is safe for concurrent use. What it returns is
// shared with other evaluations and must not be changed.
//
// A namespaced policy gets a Reader that refuses everything outside its namespace.
type Reader interface {
	// Resources lists every served version of every resource and subresource.
	Resources() []Resource
	// ForKind finds the resource that stores a kind. An empty version means the preferred one.
	ForKind(ctx context.Context, kind schema.GroupVersionKind) (Resource, error)
	// ForResource finds a resource by its plural, which may end in "/subresource".
	ForResource(ctx context.Context, resource schema.GroupVersionResource) (Resource, error)
	// Schema returns the cluster's OpenAPI schema for a kind.
	Schema(ctx context.Context, kind schema.GroupVersionKind) (managedfields.TypeConverter, error)

	// Get returns nil and no error only if the API server says that this object does not exist.
	Get(ctx context.Context, resource Resource, namespace, name string) (*unstructured.Unstructured, error)
	// List returns objects sorted by namespace and name. An empty namespace means all.
	List(ctx context.Context, resource Resource, namespace string, selector labels.Selector) ([]*unstructured.Unstructured, error)
	// Namespace returns a namespace, or nil if it does not exist.
	Namespace(ctx context.Context, name string) (*unstructured.Unstructured, error)
	// Post creates an object and returns the reply.
	Post(ctx context.Context, resource Resource, namespace string, object *unstructured.Unstructured) (*unstructured.Unstructured, error)
	// Call sends a GET, or a POST of a JSON body, to a path of the API server, and returns the JSON
	// reply. The path may have a query. A status outside 2xx is an error.
	Call(ctx context.Context, method, path string, body []byte) (any, error)

	// Fetch calls a service outside the API server. No HTTP status is an error.
	Fetch(ctx context.Context, request HTTPRequest) (HTTPReply, error)
	// Image looks an image up in its registry.
	Image(ctx context.Context, request ImageRequest) (*Image, error)
	// Global returns a GlobalContextEntry's data or, if projection is set, that view of it. An entry
	// that does not exist gives ErrNoEntry.
	Global(ctx context.Context, name, projection string) (any, error)

	// Now is the time of this evaluation.
	Now() time.Time
	// Random returns a string that fits a regular expression.
	Random(pattern string) (string, error)
	// Settings are the current values of Kyverno's ConfigMap that evaluation depends on.
	Settings() Settings
}

// Settings are the parts of the controller's configuration that rules can observe.
type Settings struct {
	// DefaultRegistry is the registry of an image reference that names none.
	DefaultRegistry string
	// DefaultRegistryMutation is whether DefaultRegistry is written into parsed references.
	DefaultRegistryMutation bool
	// MaxContextSize caps the bytes of context that one scope holds. Zero means no cap.
	MaxContextSize int64
}
