// Package worldtest has an in-memory world.Reader for unit tests.
package worldtest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"

	"github.com/understudy/understudy/pkg/expr/builtin"
	"github.com/understudy/understudy/pkg/world"
)

// ErrNoReply is the answer to a call that the test has set no reply for.
var ErrNoReply = errors.New("the test has set no reply")

// World is a world.Reader over fixed data. Set its fields before an evaluation, not during one.
type World struct {
	Served  []world.Resource
	Objects []*unstructured.Unstructured
	// Globals is keyed by "name", or by "name.projection".
	Globals map[string]any
	// Images is keyed by reference.
	Images map[string]*world.Image
	// Types answers Schema. By default it deduces a schema in which every list is atomic.
	Types  managedfields.TypeConverter
	Time   time.Time
	Config world.Settings
	// ReadError, if set, fails Get, List and Namespace.
	ReadError error

	OnPost  func(resource world.Resource, namespace string, object *unstructured.Unstructured) (*unstructured.Unstructured, error)
	OnCall  func(method, path string, body []byte) (any, error)
	OnFetch func(request world.HTTPRequest) (world.HTTPReply, error)

	mu     sync.Mutex // guards chance and reads
	chance *rand.Rand
	reads  int
}

var _ world.Reader = (*World)(nil)

// New returns a world with the common built-in resources and these objects. Its clock stands at noon
// UTC on 1 March 2026, and its random strings are the same in every run.
func New(objects ...*unstructured.Unstructured) *World {
	return &World{
		Served:  builtIn(),
		Objects: objects,
		Globals: map[string]any{},
		Images:  map[string]*world.Image{},
		Types:   managedfields.NewDeducedTypeConverter(),
		Time:    time.Date(2026, time.March, 1, 12, 0, 0, 0, time.UTC),
		Config:  world.Settings{DefaultRegistry: "docker.io", DefaultRegistryMutation: true},
		chance:  rand.New(rand.NewPCG(1, 2)),
	}
}

// Object parses YAML, with whole numbers as int64.
func Object(t testing.TB, text string) *unstructured.Unstructured {
	t.Helper()
	value, err := builtin.ParseYAML(text)
	require.NoError(t, err)
	fields, isObject := value.(map[string]any)
	require.True(t, isObject, "not an object: %s", text)
	return &unstructured.Unstructured{Object: fields}
}

// Reads counts the calls of Get, List and Namespace so far.
func (w *World) Reads() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.reads
}

// Resources implements world.Reader.
func (w *World) Resources() []world.Resource { return w.Served }

// ForKind implements world.Reader.
func (w *World) ForKind(_ context.Context, kind schema.GroupVersionKind) (world.Resource, error) {
	for _, r := range w.Served {
		if r.Subresource == "" && r.GroupKind() == kind.GroupKind() && hasVersion(r, kind.Version) {
			return r, nil
		}
	}
	return world.Resource{}, &meta.NoKindMatchError{GroupKind: kind.GroupKind(), SearchedVersions: []string{kind.Version}}
}

// ForResource implements world.Reader.
func (w *World) ForResource(_ context.Context, resource schema.GroupVersionResource) (world.Resource, error) {
	plural, subresource, _ := strings.Cut(resource.Resource, "/")
	for _, r := range w.Served {
		if r.Group == resource.Group && r.Plural == plural && r.Subresource == subresource && hasVersion(r, resource.Version) {
			return r, nil
		}
	}
	return world.Resource{}, &meta.NoResourceMatchError{PartialResource: resource}
}

func hasVersion(r world.Resource, version string) bool {
	return r.Version == version || version == "" && r.Preferred
}

// Schema implements world.Reader.
func (w *World) Schema(context.Context, schema.GroupVersionKind) (managedfields.TypeConverter, error) {
	return w.Types, nil
}

// Get implements world.Reader. A subresource gives its parent.
func (w *World) Get(ctx context.Context, resource world.Resource, namespace, name string) (*unstructured.Unstructured, error) {
	objects, err := w.List(ctx, resource, namespace, nil)
	for _, object := range objects {
		if object.GetName() == name && (!resource.Namespaced || object.GetNamespace() == namespace) {
			return object, nil
		}
	}
	return nil, err
}

// List implements world.Reader.
func (w *World) List(_ context.Context, resource world.Resource, namespace string, selector labels.Selector) ([]*unstructured.Unstructured, error) {
	w.mu.Lock()
	w.reads++
	w.mu.Unlock()
	if w.ReadError != nil {
		return nil, w.ReadError
	}
	var found []*unstructured.Unstructured
	for _, object := range w.Objects {
		if object.GroupVersionKind().GroupKind() == resource.GroupKind() &&
			(namespace == "" || !resource.Namespaced || object.GetNamespace() == namespace) &&
			(selector == nil || selector.Matches(labels.Set(object.GetLabels()))) {
			found = append(found, object)
		}
	}
	slices.SortFunc(found, func(a, b *unstructured.Unstructured) int {
		return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
	})
	return found, nil
}

// Namespace implements world.Reader.
func (w *World) Namespace(ctx context.Context, name string) (*unstructured.Unstructured, error) {
	return w.Get(ctx, world.Namespaces, "", name)
}

// Post implements world.Reader.
func (w *World) Post(_ context.Context, resource world.Resource, namespace string, object *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	if w.OnPost == nil {
		return nil, fmt.Errorf("creating %s: %w", resource, ErrNoReply)
	}
	return w.OnPost(resource, namespace, object)
}

// Call implements world.Reader.
func (w *World) Call(_ context.Context, method, path string, body []byte) (any, error) {
	if w.OnCall == nil {
		return nil, fmt.Errorf("%s %s: %w", method, path, ErrNoReply)
	}
	return w.OnCall(method, path, body)
}

// Fetch implements world.Reader.
func (w *World) Fetch(_ context.Context, request world.HTTPRequest) (world.HTTPReply, error) {
	if w.OnFetch == nil {
		return world.HTTPReply{}, fmt.Errorf("calling a service: %w", ErrNoReply)
	}
	return w.OnFetch(request)
}

// Image implements world.Reader.
func (w *World) Image(_ context.Context, request world.ImageRequest) (*world.Image, error) {
	if image, found := w.Images[request.Reference]; found {
		return image, nil
	}
	return nil, fmt.Errorf("image %s: %w", request.Reference, ErrNoReply)
}

// Global implements world.Reader.
func (w *World) Global(_ context.Context, name, projection string) (any, error) {
	if projection != "" {
		name += "." + projection
	}
	if data, found := w.Globals[name]; found {
		return data, nil
	}
	return nil, fmt.Errorf("%s: %w", name, world.ErrNoEntry)
}

// Now implements world.Reader.
func (w *World) Now() time.Time { return w.Time }

// Random implements world.Reader.
func (w *World) Random(pattern string) (string, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return builtin.Random(pattern, w.chance)
}

// Settings implements world.Reader.
func (w *World) Settings() world.Settings { return w.Config }
