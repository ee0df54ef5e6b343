// Package catalog follows the policies and exceptions of every kind, and keeps them compiled.
package catalog

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/singleflight"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/cache"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/policy"
)

// confirmedFor is how long one read of a policy stands for the many deletions that depend on it.
const confirmedFor = 250 * time.Millisecond

// Config says what to follow.
type Config struct {
	Controllers Controllers
	Standalone  bool
	Options     policy.Options
	// ExceptionNamespace is where exceptions are read, if Exceptions is set. "*" is everywhere.
	Exceptions         bool
	ExceptionNamespace string
	// Proposed are policies and exceptions that stand in for the cluster's, in a dry run.
	Proposed []*unstructured.Unstructured
}

// Listener is told of changes, one at a time and in order. Any function may be nil.
type Listener struct {
	// Policy gets nil for a policy that did not, or no longer does, exist.
	Policy func(before, after *Policy)
	// Object gets every stored version of a policy, even if only its status changed.
	Object func(*Policy, *unstructured.Unstructured)
	// Exceptions is called for a policy whose exceptions have changed or expired.
	Exceptions func(*Policy)
}

// Catalog holds the policies.
type Catalog struct {
	config Config
	client *cluster.Client
	log    *zap.Logger

	// changing orders the calls to listeners.
	changing  sync.Mutex
	listeners []Listener

	mu         sync.RWMutex
	policies   map[ID]*Policy
	exceptions map[exceptionID]policy.Exception
	// covering caches the exceptions of each policy.
	covering map[ID][]policy.Exception

	// exceptionFeeds has one for each API group. It is complete before any policy is read.
	exceptionFeeds map[string]*cluster.Feed

	reads     singleflight.Group
	confirmed *cache.Expiring
}

// New makes an empty catalog.
func New(config Config, client *cluster.Client, log *zap.Logger) *Catalog {
	return &Catalog{
		config: config, client: client, log: log, confirmed: cache.NewExpiring(), exceptionFeeds: map[string]*cluster.Feed{},
		policies: map[ID]*Policy{}, exceptions: map[exceptionID]policy.Exception{}, covering: map[ID][]policy.Exception{},
	}
}

// Listen adds a listener. It must be called before Start.
func (c *Catalog) Listen(listener Listener) { c.listeners = append(c.listeners, listener) }

// Start returns once every kind has been read or has failed to be, and follows them until ctx ends.
// Exceptions are read first, so that no rule runs without them.
func (c *Catalog) Start(ctx context.Context) error {
	if err := c.startExceptions(ctx); err != nil {
		return err
	}
	var feeds []*cluster.Feed
	for _, kind := range c.config.Controllers.PolicyKinds() {
		for _, object := range c.proposed(kind) {
			c.propose(ctx, kind, object)
		}
		feeds = append(feeds, c.follow(ctx, kind, "", func(key types.NamespacedName, object *unstructured.Unstructured) {
			id := ID{kind.Name, key.Namespace, key.Name}
			if known := c.Policy(id); known == nil || !known.Proposed {
				c.observe(kind, id, object)
			}
		}))
	}
	for _, feed := range feeds {
		feed.Await(ctx)
	}
	return ctx.Err()
}

func (c *Catalog) follow(ctx context.Context, kind api.Kind, namespace string, changed func(types.NamespacedName, *unstructured.Unstructured)) *cluster.Feed {
	return c.client.Follow(ctx, cluster.Query{Resource: cluster.ResourceOf(kind), Namespace: namespace, Bodies: true}, cluster.NewMirror(changed))
}

func (c *Catalog) observe(kind api.Kind, id ID, object *unstructured.Unstructured) {
	before := c.Policy(id)
	after := before
	if object == nil {
		after = nil
	} else if before == nil || !before.describes(object) {
		after = c.compile(kind, object)
	}
	c.replace(id, before, after, object)
}

func (c *Catalog) replace(id ID, before, after *Policy, object *unstructured.Unstructured) {
	c.changing.Lock()
	defer c.changing.Unlock()
	// A listener hears first that a policy has gone, so that nothing acts on its absence unprepared.
	if after != nil {
		c.store(id, after)
	}
	for _, listener := range c.listeners {
		if after != nil && listener.Object != nil {
			listener.Object(after, object)
		}
		if before != after && listener.Policy != nil {
			listener.Policy(before, after)
		}
	}
	if after == nil {
		c.store(id, nil)
	}
}

func (c *Catalog) store(id ID, p *Policy) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.policies[id] = p
	if p == nil {
		delete(c.policies, id)
		delete(c.covering, id)
	}
	c.confirmed.Delete(id)
}

// Policy returns nil if the catalog does not have the policy. That proves nothing: see Confirm.
func (c *Catalog) Policy(id ID) *Policy {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.policies[id]
}

// Policies lists them all.
func (c *Catalog) Policies() []*Policy {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.Collect(maps.Values(c.policies))
}

// Rule finds a rule and its policy. Either may be nil.
func (c *Catalog) Rule(id RuleID) (*Policy, *Rule) {
	name := id.Value()
	p := c.Policy(name.Policy)
	if p == nil {
		return nil, nil
	}
	return p, p.Rule(name.Rule)
}

// Confirm is whether the API server agrees that the policy is as known; nil means absent. It is an
// error if the server cannot say, as when the policy's CRD is missing or on its way out.
func (c *Catalog) Confirm(ctx context.Context, id ID, known *Policy) (bool, error) {
	if known != nil && known.Proposed {
		return true, nil
	}
	live, found := c.confirmed.Get(id)
	if !found {
		var err error
		if live, err, _ = c.reads.Do(id.String(), func() (any, error) { return c.read(ctx, id) }); err != nil {
			return false, err
		}
	}
	object := live.(*unstructured.Unstructured)
	if object == nil || known == nil {
		return object == nil && known == nil, nil
	}
	return known.describes(object), nil
}

func (c *Catalog) read(ctx context.Context, id ID) (*unstructured.Unstructured, error) {
	kind, _ := KindNamed(id.Kind)
	resource := cluster.ResourceOf(kind)
	listed, err := c.client.Reread(ctx, cluster.Query{Resource: resource, Namespace: id.Namespace, Name: id.Name, Bodies: true})
	object, _ := listed.(*unstructured.Unstructured)
	if err == nil && object == nil {
		err = c.client.KindStays(ctx, resource)
	}
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", id, err)
	}
	c.confirmed.Set(id, object, confirmedFor)
	return object, nil
}
