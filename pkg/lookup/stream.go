package lookup

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/world"
)

// maxNarrowStreams is how many namespaces of one resource get a watch each. One watch of the whole
// cluster serves the rest.
const maxNarrowStreams = 8

type streamKey struct {
	resource  schema.GroupVersionResource
	namespace string
}

// stream follows the changes of one resource, as metadata, for the sources that they could outdate.
type stream struct {
	store    *Store
	resource world.Resource
	// feed is nil for namespaces, whose changes come from their cache.
	feed *cluster.Feed
	stop context.CancelFunc
	// gap says that changes may have been missed.
	gap chan struct{}
	// lists counts the feed's tries. Only the feed uses it.
	lists int
	// sources is guarded by the Store's lock. Lists are filed under an empty name.
	sources map[types.NamespacedName][]*source
}

func (s *Store) streamFor(resource world.Resource, namespace string) *stream {
	resource.Subresource = ""
	key := streamKey{resource.GVR(), namespace}
	if found := s.streams[key]; found != nil {
		return found
	}
	narrow := 0
	for other := range s.streams {
		if other.resource == key.resource {
			narrow++
		}
	}
	if narrow >= maxNarrowStreams {
		key.namespace = ""
	}
	if found := s.streams[key]; found != nil {
		return found
	}
	ctx, stop := context.WithCancel(s.ctx)
	made := &stream{store: s, resource: resource, stop: stop, gap: make(chan struct{}, 1), sources: map[types.NamespacedName][]*source{}}
	made.feed = s.config.Client.FollowChanges(ctx, cluster.Query{Resource: resource, Namespace: key.namespace}, made)
	s.streams[key] = made
	go made.run(ctx)
	return made
}

// await holds a read back until the feed has its starting point, so that it sees every later change.
func (s *stream) await(ctx context.Context) {
	if s.feed != nil {
		s.feed.Await(ctx)
	}
}

func (s *stream) Observe(_ cluster.Change, object metav1.Object) {
	s.store.mu.Lock()
	defer s.store.mu.Unlock()
	name := types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}
	scopes := []types.NamespacedName{name, {}, {Namespace: name.Namespace}}
	if name.Namespace == "" {
		scopes = scopes[:2]
	}
	for _, scope := range scopes {
		for _, src := range s.sources[scope] {
			// While a list is being read, its members are not known yet.
			if src.question.labels == "" || src.fetching || src.members.Has(name) || src.selector.Matches(labels.Set(object.GetLabels())) {
				s.store.invalidate(src)
			}
		}
	}
}

func (s *stream) BeginList() { s.lists++ }

// EndList reports a gap, unless this is the first try: reads have waited for that one.
func (s *stream) EndList() {
	if s.lists > 1 {
		select {
		case s.gap <- struct{}{}:
		default:
		}
	}
}

func (s *stream) run(ctx context.Context) {
	for sure := true; ; {
		select {
		case <-ctx.Done():
			return
		case <-s.gap:
		case <-time.After(cluster.MinPoll):
			if sure && s.feed.Err() == nil {
				continue // The feed watches, or polls and reports a gap each time.
			}
		}
		began := time.Now()
		sure = s.recheck(ctx)
		_ = cluster.Sleep(ctx, cluster.PollPause(time.Since(began))-cluster.MinPoll)
	}
}

// recheck asks the API server whether each answer still holds, and returns whether it was told of all.
func (s *stream) recheck(ctx context.Context) (sure bool) {
	store := s.store
	var sources []*source
	store.mu.Lock()
	for _, inScope := range s.sources {
		for _, src := range inScope {
			if src.dependents.Len() > 0 {
				sources = append(sources, src)
			} else {
				store.invalidate(src)
			}
		}
	}
	store.mu.Unlock()
	sure = true
	for _, src := range sources {
		src.reading.Lock()
		fingerprint, err := s.fingerprint(ctx, src.question)
		store.mu.Lock()
		if apierrors.IsForbidden(err) {
			fingerprint, err = unknown, nil
		}
		if err == nil && src.fingerprint != 0 && src.fingerprint != fingerprint {
			store.invalidate(src)
		}
		store.mu.Unlock()
		src.reading.Unlock()
		sure = sure && err == nil
	}
	return sure
}

func (s *stream) fingerprint(ctx context.Context, q question) (uint64, error) {
	client, fingerprint := s.store.config.Client, uint64(empty)
	if q.name != "" {
		object, err := client.GetMetadata(ctx, s.resource, q.namespace, q.name)
		if object != nil && err == nil {
			fingerprint += fingerprintOf(object)
		}
		return fingerprint, err
	}
	_, err := client.List(ctx, cluster.Query{Resource: s.resource, Namespace: q.namespace, Labels: q.labels}, func(object metav1.Object) error {
		fingerprint += fingerprintOf(object)
		return nil
	})
	return fingerprint, err
}
