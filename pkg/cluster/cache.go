package cluster

import (
	"context"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/understudy/understudy/pkg/world"
)

// bodyBudget is the bytes of bodies that one cache keeps. Past it, objects are read when needed.
const bodyBudget = 12 << 20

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
	Synced func([]*Object)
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

type cacheKey struct {
	resource  schema.GroupVersionResource
	namespace string
	name      string
}

// objectCache follows one resource for as long as it has subscribers, and keeps only the objects that
// one of them wants.
type objectCache struct {
	client *Client
	key    cacheKey
	// complete caches keep everything, so a new subscriber needs no new list.
	complete bool
	feed     *Feed
	stop     context.CancelFunc

	mu          sync.RWMutex
	subscribers sets.Set[*Subscription]
	objects     map[types.NamespacedName]*Object
	byUID       map[types.UID]*Object
	weight      int
	synced      bool
	// unseen has the objects that the list under way has yet to show.
	unseen sets.Set[types.NamespacedName]
	// latest is the second of the newest change seen, and horizon what that was when the list began.
	latest, horizon int64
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
			objects: map[types.NamespacedName]*Object{}, byUID: map[types.UID]*Object{},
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
		cache.stop, cache.feed = stop, c.Follow(ctx, Query{Resource: interest.Resource, Namespace: key.namespace, Name: key.name, Bodies: true}, cache)
	case !cache.complete:
		cache.feed.Relist()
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

// Ready is closed once the cache holds what the subscriber wants.
func (s *Subscription) Ready() <-chan struct{} { return s.ready }

// Feed is the cache's feed.
func (s *Subscription) Feed() *Feed { return s.cache.feed }

// Get returns a cached object, or nil. A miss proves nothing.
func (s *Subscription) Get(namespace, name string) *Object {
	s.cache.mu.RLock()
	defer s.cache.mu.RUnlock()
	return s.cache.objects[types.NamespacedName{Namespace: namespace, Name: name}]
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

func (c *objectCache) matching(s *Subscription) []*Object {
	var objects []*Object
	for _, object := range c.objects {
		if s.matches(object) {
			objects = append(objects, object)
		}
	}
	return objects
}

func (c *objectCache) open(s *Subscription) {
	if s.interest.Synced != nil {
		s.interest.Synced(c.matching(s))
	}
	close(s.ready)
}

func (c *objectCache) BeginList() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.unseen, c.horizon = sets.KeySet(c.objects), c.latest
	for s := range c.subscribers {
		s.covered = true
	}
}

func (c *objectCache) EndList() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for key := range c.unseen {
		old := c.objects[key]
		c.store(key, nil)
		c.announce(Event{Change: Deleted, Object: old, Old: old})
	}
	c.unseen, c.synced = nil, true
	for s := range c.subscribers {
		if !s.isReady() && (s.covered || c.complete) {
			c.open(s)
		}
	}
}

func (c *objectCache) Observe(change Change, seen metav1.Object) {
	full := seen.(*unstructured.Unstructured)
	key := types.NamespacedName{Namespace: full.GetNamespace(), Name: full.GetName()}
	// Matching reads labels many times, which is slow on JSON maps.
	metadata := &metav1.ObjectMeta{
		Namespace: key.Namespace, Name: key.Name, GenerateName: full.GetGenerateName(), Labels: full.GetLabels(), Annotations: full.GetAnnotations(),
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.unseen.Delete(key)
	c.latest = max(c.latest, full.GetCreationTimestamp().Unix())
	old := c.objects[key]
	keep, body, pinned := c.wants(metadata)
	unchanged := old != nil && old.ResourceVersion == full.GetResourceVersion()
	if !keep && old == nil || change == Listed && unchanged && keep && old.Has(body) {
		return
	}
	object := Shrink(full, body || change == Deleted)
	if change != Deleted && !pinned && c.weight-old.weight()+object.weight() > bodyBudget {
		object.trim()
	}
	c.store(key, nil)
	if keep && change != Deleted {
		c.store(key, object)
	}
	if change == Listed {
		if unchanged {
			return
		}
		// A list shows no history, so the kind of change has to be inferred.
		change = Modified
		if old != nil && old.UID != object.UID {
			c.announce(Event{Change: Deleted, Object: old, Old: old})
			change, old = Added, nil
		} else if old == nil && object.CreationTimestamp.Unix() >= c.horizon {
			change = Added
		}
	}
	c.announce(Event{Change: change, Object: object, Old: old})
}

func (c *objectCache) wants(object metav1.Object) (keep, body, pinned bool) {
	if c.complete {
		return true, true, true
	}
	for s := range c.subscribers {
		keep = keep || s.interest.History
		if s.matches(object) {
			keep, body, pinned = true, body || s.interest.Body || s.interest.History, pinned || s.interest.History
		}
	}
	return keep, body, pinned
}

func (c *objectCache) store(key types.NamespacedName, object *Object) {
	if old := c.objects[key]; old != nil {
		c.weight -= old.weight()
		delete(c.objects, key)
		delete(c.byUID, old.UID)
	}
	if object != nil {
		c.weight += object.weight()
		c.objects[types.NamespacedName{Namespace: object.Namespace, Name: object.Name}], c.byUID[object.UID] = object, object
	}
}

func (c *objectCache) announce(event Event) {
	for s := range c.subscribers {
		if s.interest.Handle != nil && s.isReady() && (s.matches(event.Object) || event.Old != nil && s.matches(event.Old)) {
			s.interest.Handle(event)
		}
	}
}
