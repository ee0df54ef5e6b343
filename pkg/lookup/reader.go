package lookup

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"

	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/expr/builtin"
	"github.com/understudy/understudy/pkg/work"
	"github.com/understudy/understudy/pkg/world"
)

// Options say whom a Reader serves.
type Options struct {
	// Namespace is a namespaced policy's, to which the Reader is confined.
	Namespace string
	// NotBefore makes answers from the cluster at least this recent.
	NotBefore time.Time
	// Unit comes to depend on what is read, and gets the same answer each time that it asks.
	Unit *work.Unit
}

// Reader is the world.Reader of one run of a rule.
type Reader struct {
	store   *Store
	options Options
	now     time.Time

	mu      sync.Mutex
	memo    map[any]remembered
	sources sets.Set[*source]
	asked   bool
	failure error
	expires time.Time
	secrets secrets
}

type remembered struct {
	value any
	err   error
}

// Reader begins a run.
func (s *Store) Reader(options Options) *Reader {
	return &Reader{store: s, options: options, now: time.Now()}
}

// Commit makes the unit depend on what this run has read, and on nothing else.
func (r *Reader) Commit() { r.store.narrow(*r.options.Unit, r.sources) }

// Depends is whether the run has read anything that is watched.
func (r *Reader) Depends() bool { return r.sources.Len() > 0 }

// Asked is whether the run has read anything at all, so that another may end differently.
func (r *Reader) Asked() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.asked
}

// Failure is a read that got no answer, even if the rule had a default for it. Nothing may be deleted
// on the strength of such a run.
func (r *Reader) Failure() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.failure
}

// Expires is when something that the run has read is due to be fetched again, or zero.
func (r *Reader) Expires() time.Time { return r.expires }

// remember asks once for each key in a unit's run, and notes failures.
func remember[V any](r *Reader, key any, ask func() (V, error)) (V, error) {
	r.mu.Lock()
	known, found := r.memo[key]
	r.mu.Unlock()
	if found {
		value, _ := known.value.(V)
		return value, known.err
	}
	value, err := ask()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.asked = true; err != nil && !errors.Is(err, world.ErrNoEntry) && !cluster.IsAbsent(err) {
		r.failure = err
	}
	if r.options.Unit != nil {
		if r.memo == nil {
			r.memo = map[any]remembered{}
		}
		r.memo[key] = remembered{value, err}
	}
	return value, err
}

// confine refuses a namespaced policy all but its namespace's objects and the Namespace itself.
func (r *Reader) confine(resource world.Resource, namespace, name string) error {
	own := r.options.Namespace
	if own == "" || resource.Namespaced && namespace == own || resource.IsNamespace() && name == own {
		return nil
	}
	return fmt.Errorf("reading %s: %w", resource, world.ErrConfined)
}

// Get implements world.Reader.
func (r *Reader) Get(ctx context.Context, resource world.Resource, namespace, name string) (*unstructured.Unstructured, error) {
	if err := r.confine(resource, namespace, name); err != nil {
		return nil, err
	}
	return r.get(ctx, resource, namespace, name)
}

func (r *Reader) get(ctx context.Context, resource world.Resource, namespace, name string) (*unstructured.Unstructured, error) {
	switch {
	case name == "" || resource.Namespaced && namespace == "":
		return nil, fmt.Errorf("reading one of %s needs a name, and a namespace if it has one", resource)
	case len(rest.IsValidPathSegmentName(name)) > 0 || len(rest.IsValidPathSegmentName(namespace)) > 0:
		return nil, fmt.Errorf("reading one of %s: a name or namespace is not a valid one", resource)
	}
	objects, err := r.ask(ctx, resource, namespace, name, nil)
	if len(objects) == 0 {
		return nil, err
	}
	return objects[0], err
}

// List implements world.Reader.
func (r *Reader) List(ctx context.Context, resource world.Resource, namespace string, selector labels.Selector) ([]*unstructured.Unstructured, error) {
	if err := r.confine(resource, namespace, ""); err != nil {
		return nil, err
	}
	// The selector that matches nothing is spelled like the one that matches everything.
	if selector != nil && labels.MatchesNothing(selector) {
		return nil, nil
	}
	return r.ask(ctx, resource, namespace, "", selector)
}

// Namespace implements world.Reader.
func (r *Reader) Namespace(ctx context.Context, name string) (*unstructured.Unstructured, error) {
	return r.Get(ctx, world.Namespaces, "", name)
}

func (r *Reader) ask(ctx context.Context, resource world.Resource, namespace, name string, selector labels.Selector) ([]*unstructured.Unstructured, error) {
	q := question{resource: resource.GVR(), subresource: resource.Subresource, name: name}
	if resource.Namespaced {
		q.namespace = namespace
	}
	if selector != nil {
		q.labels = selector.String()
	}
	return remember(r, q, func() ([]*unstructured.Unstructured, error) {
		if resource.Subresource == "" && len(resource.Verbs) > 0 && !resource.Supports("watch") {
			fresh, err := r.store.fetch(ctx, resource, q)
			return fresh.objects, err
		}
		src := r.store.source(resource, q, selector, r.options.Unit)
		r.mu.Lock()
		if r.options.Unit != nil {
			if r.sources == nil {
				r.sources = sets.New[*source]()
			}
			r.sources.Insert(src)
		}
		r.mu.Unlock()
		if resource.IsNamespace() && resource.Subresource == "" && r.options.NotBefore.IsZero() {
			if cached := r.store.namespaces.Get("", name); cached != nil {
				return []*unstructured.Unstructured{cached.Expand(resource, true)}, nil
			}
		}
		objects, err := r.store.read(ctx, src, r.options.NotBefore)
		for _, object := range objects {
			r.Conceal(object)
		}
		return objects, err
	})
}

// Resources implements world.Reader.
func (r *Reader) Resources() []world.Resource { return r.store.config.Client.Served().Resources }

// ForKind implements world.Reader.
func (r *Reader) ForKind(ctx context.Context, kind schema.GroupVersionKind) (world.Resource, error) {
	return r.store.config.Client.ForKind(ctx, kind)
}

// ForResource implements world.Reader.
func (r *Reader) ForResource(ctx context.Context, resource schema.GroupVersionResource) (world.Resource, error) {
	return r.store.config.Client.ForResource(ctx, resource)
}

// Schema implements world.Reader.
func (r *Reader) Schema(ctx context.Context, kind schema.GroupVersionKind) (managedfields.TypeConverter, error) {
	return r.store.config.Client.Schema(ctx, kind)
}

// Now implements world.Reader.
func (r *Reader) Now() time.Time { return r.now }

// Random implements world.Reader.
func (*Reader) Random(pattern string) (string, error) {
	return builtin.Random(pattern, rand.New(systemRandom{}))
}

// Settings implements world.Reader.
func (r *Reader) Settings() world.Settings { return r.store.config.Settings.Current().Settings }

// Replay is the same world at a fixed time and without chance. What a rule renders in it depends on
// the rule's inputs alone.
func (r *Reader) Replay(at time.Time) world.Reader { return replay{r, at} }

type replay struct {
	*Reader
	at time.Time
}

func (r replay) Now() time.Time { return r.at }

func (replay) Random(pattern string) (string, error) {
	return builtin.Random(pattern, rand.New(rand.NewPCG(1, 1)))
}
