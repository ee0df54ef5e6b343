// Package lookup answers what rules ask of the cluster and the world outside. It shares answers
// between evaluations, watches what they came from, and wakes the units that depend on one when it
// changes.
package lookup

import (
	"context"
	"fmt"
	"hash/maphash"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/outbound"
	"github.com/understudy/understudy/pkg/settings"
	"github.com/understudy/understudy/pkg/work"
	"github.com/understudy/understudy/pkg/world"
)

const (
	// answerBudget is the bytes of answers that are kept for reuse.
	answerBudget = 16 << 20
	// MaxAnswerSize caps the memory of one list or reply from the API server.
	MaxAnswerSize = 64 << 20
	// idleAfter is how long an answer that no unit depends on stays watched.
	idleAfter = 20 * time.Second
)

// Config connects a Store.
type Config struct {
	Client   *cluster.Client
	Settings *settings.Store
	Outbound *outbound.Client
	// Namespace is the controller's own, and PullSecrets are Secrets in it for every registry lookup.
	Namespace   string
	PullSecrets []string
	// Wake is told of a unit for which something that it read has changed. It must not block.
	Wake func(work.Unit)
	// DryRun makes every POST a dry run, and refuses those to services.
	DryRun bool
}

// Store holds the shared answers.
type Store struct {
	config Config
	// ctx ends the streams.
	ctx        context.Context
	namespaces *cluster.Subscription
	globals    globals

	mu      sync.Mutex
	sources map[question]*source
	streams map[streamKey]*stream
	byUnit  map[work.Unit][]*source
	// answered has the sources that hold an answer, and weight what those weigh together.
	answered sets.Set[*source]
	weight   int
}

// question asks for one object or, without a name, for a list.
type question struct {
	resource                             schema.GroupVersionResource
	subresource, namespace, name, labels string
}

// source is one question and what is known of its answer.
type source struct {
	question question
	stream   *stream
	selector labels.Selector
	// reading is held across the call, so that a crowd asks once.
	reading sync.Mutex

	// The rest is guarded by the Store's lock.
	answer *answer
	// fingerprint stands for the versions of the objects in the last answer, and members names those
	// of a list with a selector. They outlive the answer.
	fingerprint uint64
	members     sets.Set[types.NamespacedName]
	// changes counts invalidations, so that a read which one overtakes is not kept.
	changes    int
	fetching   bool
	usedAt     time.Time
	dependents sets.Set[work.Unit]
}

type answer struct {
	objects []*unstructured.Unstructured
	askedAt time.Time
	weight  int
}

// NewStore makes a Store that works until ctx ends.
func NewStore(ctx context.Context, config Config) *Store {
	s := &Store{
		config: config, ctx: ctx, globals: globals{entries: map[string]*global{}},
		sources: map[question]*source{}, streams: map[streamKey]*stream{}, byUnit: map[work.Unit][]*source{}, answered: sets.New[*source](),
	}
	namespaces := &stream{store: s, resource: world.Namespaces, sources: map[types.NamespacedName][]*source{}}
	s.streams[streamKey{resource: world.Namespaces.GVR()}] = namespaces
	s.namespaces = config.Client.Subscribe(cluster.Interest{Resource: world.Namespaces, Handle: func(event cluster.Event) {
		namespaces.Observe(event.Change, event.Object)
	}})
	context.AfterFunc(ctx, s.namespaces.Close)
	go wait.UntilWithContext(ctx, s.sweep, idleAfter/2)
	return s
}

// Namespaces is the cache of all namespaces.
func (s *Store) Namespaces() *cluster.Subscription { return s.namespaces }

// Forget ends a unit's dependencies.
func (s *Store) Forget(unit work.Unit) { s.narrow(unit, nil) }

// narrow ends those of a unit's dependencies that are not in the set.
func (s *Store) narrow(unit work.Unit, keep sets.Set[*source]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.byUnit[unit] = slices.DeleteFunc(s.byUnit[unit], func(src *source) bool {
		if !keep.Has(src) {
			src.dependents.Delete(unit)
		}
		return !keep.Has(src)
	})
	if len(s.byUnit[unit]) == 0 {
		delete(s.byUnit, unit)
	}
}

// source finds or makes a question's source. The unit, if there is one, depends on it from now on, so
// that no change after the read can be missed.
func (s *Store) source(resource world.Resource, q question, selector labels.Selector, unit *work.Unit) *source {
	s.mu.Lock()
	defer s.mu.Unlock()
	src := s.sources[q]
	if src == nil {
		src = &source{question: q, selector: selector, stream: s.streamFor(resource, q.namespace)}
		s.sources[q] = src
		src.stream.sources[q.scope()] = append(src.stream.sources[q.scope()], src)
	}
	src.usedAt = time.Now()
	if unit != nil && !src.dependents.Has(*unit) {
		if src.dependents == nil {
			src.dependents = sets.New[work.Unit]()
		}
		src.dependents.Insert(*unit)
		s.byUnit[*unit] = append(s.byUnit[*unit], src)
	}
	return src
}

func (q question) scope() types.NamespacedName {
	return types.NamespacedName{Namespace: q.namespace, Name: q.name}
}

// read returns an answer that no known change has outdated, and that was asked for after notBefore.
func (s *Store) read(ctx context.Context, src *source, notBefore time.Time) ([]*unstructured.Unstructured, error) {
	src.stream.await(ctx)
	src.reading.Lock()
	defer src.reading.Unlock()
	s.mu.Lock()
	known, changes := src.answer, src.changes
	usable := known != nil && !known.askedAt.Before(notBefore)
	src.fetching = !usable
	s.mu.Unlock()
	if usable {
		return known.objects, nil
	}
	fresh, err := s.fetch(ctx, src.stream.resource, src.question)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.drop(src)
	if src.fetching = false; err != nil {
		src.fingerprint = unknown
		return nil, err
	}
	fingerprint := uint64(empty)
	if src.members = nil; src.question.labels != "" {
		src.members = sets.New[types.NamespacedName]()
	}
	for _, object := range fresh.objects {
		if fingerprint += fingerprintOf(object); src.members != nil {
			src.members.Insert(types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()})
		}
	}
	// A poll would no longer see this change, and the other dependents have yet to hear of it.
	if src.fingerprint != fingerprint && src.fingerprint != 0 {
		s.wake(src)
	}
	src.fingerprint = fingerprint
	if src.changes == changes {
		s.keep(src, fresh)
	}
	return fresh.objects, nil
}

// A fingerprint is zero while nobody holds an answer that could be outdated.
const (
	unknown = 1
	empty   = 2
)

var fingerprintSeed = maphash.MakeSeed()

func fingerprintOf(object metav1.Object) uint64 {
	return maphash.String(fingerprintSeed, string(object.GetUID())+object.GetResourceVersion())
}

func (s *Store) fetch(ctx context.Context, resource world.Resource, q question) (*answer, error) {
	fresh := &answer{askedAt: time.Now()}
	add := func(listed metav1.Object) error {
		object := listed.(*unstructured.Unstructured)
		object.SetManagedFields(nil)
		fresh.objects = append(fresh.objects, object)
		if fresh.weight += cluster.Weigh(object.Object); fresh.weight > MaxAnswerSize {
			return fmt.Errorf("the list of %s is over the limit of %d MiB; narrow it by namespace or label", resource, MaxAnswerSize>>20)
		}
		return nil
	}
	resource.Subresource = q.subresource
	if q.name != "" {
		object, err := s.config.Client.Get(ctx, resource, q.namespace, q.name)
		if err == nil && object != nil {
			err = add(object)
		}
		return fresh, err
	}
	_, err := s.config.Client.List(ctx, cluster.Query{Resource: resource, Namespace: q.namespace, Labels: q.labels, Bodies: true}, add)
	slices.SortFunc(fresh.objects, func(a, b *unstructured.Unstructured) int {
		return cluster.RefTo(schema.GroupKind{}, a).Compare(cluster.RefTo(schema.GroupKind{}, b))
	})
	return fresh, err
}

func (s *Store) keep(src *source, fresh *answer) {
	for other := range s.answered { // Map order picks the victims at random.
		if s.weight+fresh.weight <= answerBudget {
			break
		}
		s.drop(other)
	}
	src.answer = fresh
	s.weight += fresh.weight
	s.answered.Insert(src)
}

func (s *Store) drop(src *source) {
	if src.answer != nil {
		s.weight -= src.answer.weight
		s.answered.Delete(src)
		src.answer = nil
	}
}

func (s *Store) invalidate(src *source) {
	s.drop(src)
	src.changes++
	src.fingerprint = 0
	s.wake(src)
}

func (s *Store) wake(src *source) {
	for unit := range src.dependents {
		s.config.Wake(unit)
	}
}

// sweep frees what has not been asked for lately, and stops the streams that nothing needs.
func (s *Store) sweep(context.Context) {
	s.globals.sweep()
	s.mu.Lock()
	defer s.mu.Unlock()
	for q, src := range s.sources {
		if time.Since(src.usedAt) < idleAfter || src.dependents.Len() > 0 {
			continue
		}
		s.drop(src)
		delete(s.sources, q)
		siblings := src.stream.sources
		if siblings[q.scope()] = slices.DeleteFunc(siblings[q.scope()], func(other *source) bool { return other == src }); len(siblings[q.scope()]) == 0 {
			delete(siblings, q.scope())
		}
	}
	for key, stream := range s.streams {
		if len(stream.sources) == 0 && stream.feed != nil {
			stream.stop()
			delete(s.streams, key)
		}
	}
}
