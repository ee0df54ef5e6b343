package cluster

import (
	"context"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apimachinery/pkg/util/sets"
)

// bodyBudget is the bytes of bodies that one cache keeps. Past it, objects are read when needed.
const bodyBudget = 12 << 20

// floorLife is longer than a watch can stall unnoticed.
const floorLife = 2 * time.Minute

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
	// floors has the versions, by name, and the deletions, by UID, that are known from reads.
	floors *utilcache.Expiring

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
		s.interest.Synced(s, c.matching(s))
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
		} else if !s.isReady() {
			c.feed.Relist()
		}
	}
}

func (c *objectCache) Observe(change Change, seen metav1.Object) {
	full := seen.(*encoded)
	key := types.NamespacedName{Namespace: full.Namespace, Name: full.Name}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.unseen.Delete(key)
	c.latest = max(c.latest, full.GetCreationTimestamp().Unix())
	old := c.objects[key]
	keep, body, pinned := c.wants(full)
	unchanged := old != nil && old.ResourceVersion == full.GetResourceVersion()
	if !keep && old == nil || change == Listed && unchanged && keep && old.Has(body) {
		return
	}
	object := full.shrink(body || change == Deleted)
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
