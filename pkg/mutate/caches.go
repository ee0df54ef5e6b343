package mutate

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/understudy/understudy/pkg/catalog"
	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/world"
)

// syncWait is how long a worker waits for a new cache before it reads the target itself.
const syncWait = 2 * time.Second

// caches hold the targets that rules name literally, which saves a read for each trigger.
type caches struct {
	client *cluster.Client

	mu     sync.Mutex
	byRule map[catalog.RuleID][]*cluster.Subscription
}

func (c *caches) policyChanged(before, after *catalog.Policy) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var outdated []*cluster.Subscription
	if before != nil {
		for _, rule := range before.Rules {
			outdated = append(outdated, c.byRule[rule.ID]...)
			delete(c.byRule, rule.ID)
		}
	}
	if after != nil {
		for _, rule := range after.Rules {
			if rule.Mutate != nil && rule.Idle == nil {
				c.subscribe(rule)
			}
		}
	}
	for _, subscription := range outdated {
		subscription.Close()
	}
}

func (c *caches) subscribe(rule *catalog.Rule) {
	for _, hint := range rule.Mutate.Hints {
		// With no literal name, a cache would hold every object of the kind.
		resource, served := c.client.Served().ForKind(hint.Kind)
		if !served || hint.Name == "" {
			continue
		}
		c.byRule[rule.ID] = append(c.byRule[rule.ID], c.client.Subscribe(cluster.Interest{
			Resource: resource, Namespace: hint.Namespace, Name: hint.Name, Body: true,
		}))
	}
}

// get returns a recent version of a target, or nil.
func (c *caches) get(ctx context.Context, rule catalog.RuleID, resource world.Resource, ref cluster.Ref) *unstructured.Unstructured {
	c.mu.Lock()
	subscriptions := c.byRule[rule]
	c.mu.Unlock()
	for _, subscription := range subscriptions {
		if resource.Subresource != "" || subscription.Resource().GVR() != resource.GVR() || !subscription.Await(ctx, syncWait) {
			continue
		}
		if object := subscription.Get(ref.Namespace, ref.Name); object != nil && object.Has(true) {
			return object.Expand(resource, true)
		}
	}
	return nil
}

func (c *caches) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for rule, subscriptions := range c.byRule {
		for _, subscription := range subscriptions {
			subscription.Close()
		}
		delete(c.byRule, rule)
	}
}
