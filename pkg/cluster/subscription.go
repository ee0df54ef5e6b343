package cluster

import (
	"context"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/understudy/understudy/pkg/world"
)

// Interest is what one subscriber wants of a resource.
type Interest struct {
	Resource  world.Resource
	Namespace string
	// Name has the API server leave out objects of any other name.
	Name string
	// Match picks the objects to keep and to be told of. Nil picks all.
	Match func(metav1.Object) bool
	Body  bool
	// History keeps what Event.Old needs, whatever it weighs: the metadata of every object, and the
	// bodies of those that match.
	History bool
	// Authors makes WhoWrote work for the resource.
	Authors bool
	// Synced gets the matching objects once; Handle then gets each change. Both are called with the
	// cache locked, so they only hand work on. Either may be nil.
	Synced func(*Subscription, []*Object)
	Handle func(Event)
}

// Event is a change to an object that matches, or matched before it.
type Event struct {
	Change Change
	// Object is, on Deleted, the object as it last stood.
	Object *Object
	// Old is nil if the cache did not have the object.
	Old *Object
}

// Subscription is one Interest in a shared cache.
type Subscription struct {
	interest Interest
	cache    *objectCache
	// ready is closed once the cache holds what the subscriber wants.
	ready chan struct{}
	// covered is whether the list under way began after the subscription.
	covered bool
	closing sync.Once
}

// Subscribe starts, or joins, the cache of a resource. The cache stops with its last subscriber.
func (c *Client) Subscribe(interest Interest) *Subscription {
	key := cacheKey{interest.Resource.GVR(), scope(interest.Resource, interest.Namespace), interest.Name}
	if interest.Resource.IsNamespace() {
		key.name = ""
	}
	s := &Subscription{interest: interest, ready: make(chan struct{})}
	if interest.Authors {
		c.own.watch(NewRef(interest.Resource.GroupKind(), "", ""), 1)
	}
	c.cachesMu.Lock()
	defer c.cachesMu.Unlock()
	cache, running := c.caches[key]
	if !running {
		cache = &objectCache{
			client: c, key: key, complete: interest.Resource.IsNamespace(), subscribers: sets.New[*Subscription](),
			objects: map[types.NamespacedName]*Object{}, byUID: map[types.UID]*Object{}, floors: utilcache.NewExpiring(),
		}
		c.caches[key] = cache
	}
	s.cache = cache
	cache.mu.Lock()
	defer cache.mu.Unlock()
	cache.subscribers.Insert(s)
	switch {
	case !running:
		ctx, stop := context.WithCancel(context.Background())
		cache.stop, cache.feed = stop, c.Follow(ctx, Query{Resource: interest.Resource, Namespace: key.namespace, Name: key.name, Bodies: true, encoded: true}, cache)
	case !cache.complete:
		// A list that is under way is left to end, or a stream of new subscribers would starve them all.
		if cache.unseen == nil {
			cache.feed.Relist()
		}
	case cache.synced:
		cache.open(s)
	}
	return s
}

// Close ends the subscription, if it has not ended yet.
func (s *Subscription) Close() { s.closing.Do(s.close) }

func (s *Subscription) close() {
	cache := s.cache
	if s.interest.Authors {
		cache.client.own.watch(NewRef(s.interest.Resource.GroupKind(), "", ""), -1)
	}
	cache.client.cachesMu.Lock()
	defer cache.client.cachesMu.Unlock()
	cache.mu.Lock()
	defer cache.mu.Unlock()
	if cache.subscribers.Delete(s); cache.subscribers.Len() == 0 {
		cache.stop()
		delete(cache.client.caches, cache.key)
	}
}

// Resource is what the subscription follows.
func (s *Subscription) Resource() world.Resource { return s.interest.Resource }

// Await waits, for at most a time, until the cache holds what the subscriber wants or has failed to.
func (s *Subscription) Await(ctx context.Context, patience time.Duration) (ready bool) {
	for deadline := time.Now().Add(patience); !s.isReady() && s.Feed().Err() == nil && time.Now().Before(deadline) && ctx.Err() == nil; {
		select {
		case <-s.ready:
		case <-time.After(RetryInterval / 10):
		}
	}
	return s.isReady()
}

// Saw tells the cache of a version that has been read from the API server; empty means none. Until the
// cache has caught up it shows no older one, so that nobody undoes what was done for the newer.
func (s *Subscription) Saw(namespace, name, version string) {
	key := types.NamespacedName{Namespace: namespace, Name: name}
	if known := s.Get(namespace, name); version == "" && known != nil {
		s.cache.floors.Set(known.UID, "", floorLife)
	} else if version != "" && (known == nil || Newer(version, known.ResourceVersion)) {
		s.cache.floors.Set(key, version, floorLife)
	}
}

// Feed is the cache's feed.
func (s *Subscription) Feed() *Feed { return s.cache.feed }

// Get returns a cached object, or nil. A miss proves nothing.
func (s *Subscription) Get(namespace, name string) *Object {
	s.cache.mu.RLock()
	defer s.cache.mu.RUnlock()
	key := types.NamespacedName{Namespace: namespace, Name: name}
	object := s.cache.objects[key]
	if object == nil {
		return nil
	}
	_, gone := s.cache.floors.Get(object.UID)
	if floor, found := s.cache.floors.Get(key); gone || found && Newer(floor.(string), object.ResourceVersion) {
		return nil
	}
	return object
}

// ByUID returns a cached object, or nil. A miss proves nothing.
func (s *Subscription) ByUID(uid types.UID) *Object {
	s.cache.mu.RLock()
	defer s.cache.mu.RUnlock()
	return s.cache.byUID[uid]
}

// Objects returns the cached objects that match.
func (s *Subscription) Objects() []*Object {
	s.cache.mu.RLock()
	defer s.cache.mu.RUnlock()
	return s.cache.matching(s)
}

func (s *Subscription) matches(object metav1.Object) bool {
	return s.interest.Match == nil || s.interest.Match(object)
}

func (s *Subscription) isReady() bool {
	select {
	case <-s.ready:
		return true
	default:
		return false
	}
}
