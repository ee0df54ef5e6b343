package generate

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/world"
)

const (
	// unusedFor is how long a kind with no targets and no rule stays watched.
	unusedFor = 20 * time.Second
	// patchRetry is how long a kind is written without apply after the right to patch it was refused.
	patchRetry     = time.Minute
	surveyors      = 8
	surveyPatience = 5 * time.Second
)

// kinds keeps the ledger fed, with one watch of labelled metadata for each kind that has targets.
type kinds struct {
	ctx    context.Context
	client *cluster.Client
	ledger *ledger

	mu       sync.Mutex
	followed map[schema.GroupKind]*kindFeed
	// surveyed has the kinds that have been searched for targets.
	surveyed sets.Set[schema.GroupKind]
}

type kindFeed struct {
	resource world.Resource
	ledger   *ledger
	feed     *cluster.Feed
	stop     context.CancelFunc
	// unseen has the entries that the list under way has yet to show. Only the feed uses it.
	unseen map[cluster.Ref]string

	// usedAt and noPatchUntil are guarded by the lock of kinds.
	usedAt, noPatchUntil time.Time
}

// follow starts a kind's watch if need be.
func (k *kinds) follow(resource world.Resource) *kindFeed {
	k.mu.Lock()
	defer k.mu.Unlock()
	f := k.followed[resource.GroupKind()]
	if f != nil && f.resource.GVR() != resource.GVR() && cluster.IsUnserved(f.feed.Err()) {
		f.stop()
		f = nil
	}
	if f == nil {
		ctx, stop := context.WithCancel(k.ctx)
		f = &kindFeed{resource: resource, ledger: k.ledger, stop: stop}
		f.feed = k.client.Follow(ctx, cluster.Query{Resource: resource, Labels: api.PolicyNameLabel}, f)
		k.followed[resource.GroupKind()] = f
	}
	f.usedAt = time.Now()
	return f
}

// blind is whether the account may not list the kind, so that the ledger hears of no change to it.
func (f *kindFeed) blind() bool {
	err := f.feed.Err()
	return apierrors.IsForbidden(err) || apierrors.IsMethodNotSupported(err)
}

func (k *kinds) mayPatch(f *kindFeed) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return time.Now().After(f.noPatchUntil) && f.resource.Supports("patch")
}

func (k *kinds) patchRefused(f *kindFeed) {
	k.mu.Lock()
	defer k.mu.Unlock()
	f.noPatchUntil = time.Now().Add(patchRetry)
}

func (f *kindFeed) Observe(change cluster.Change, object metav1.Object) {
	ref := cluster.RefTo(f.resource.GroupKind(), object)
	delete(f.unseen, ref)
	f.ledger.observe(ref, object, change)
}

func (f *kindFeed) BeginList() { f.unseen = f.ledger.versions(f.resource.GroupKind()) }

func (f *kindFeed) EndList() {
	for ref, version := range f.unseen {
		f.ledger.missed(ref, version)
	}
	f.unseen = nil
}

// survey looks for targets in each kind that has not been searched yet. That is how those of a policy
// which was deleted while no controller ran are found. The account needs one of the verbs too.
func (k *kinds) survey(ctx context.Context, rights *cluster.Rights, verbs []string) {
	var group errgroup.Group
	group.SetLimit(surveyors)
	for _, resource := range k.client.Served().Resources {
		k.mu.Lock()
		done := k.surveyed.Has(resource.GroupKind()) || k.followed[resource.GroupKind()] != nil
		k.mu.Unlock()
		if done || !MayHoldTargets(resource) {
			continue
		}
		group.Go(func() error {
			if !slices.ContainsFunc(verbs, func(verb string) bool { allowed, _ := rights.Allow(ctx, resource, "list", verb); return allowed }) {
				return nil
			}
			position, err := k.client.Position(ctx, cluster.Query{Resource: resource, Labels: api.PolicyNameLabel})
			if err != nil {
				return nil //nolint:nilerr // The next survey tries again.
			}
			if position.Count > 0 {
				k.follow(resource).feed.Await(ctx)
			}
			k.mu.Lock()
			defer k.mu.Unlock()
			k.surveyed.Insert(resource.GroupKind())
			return nil
		})
	}
	_ = group.Wait() // None fails.
}

// MayHoldTargets is whether a resource is worth searching for generated objects. UpdateRequests carry
// the policy's label too, and Events are many and short-lived.
func MayHoldTargets(resource world.Resource) bool {
	return resource.Preferred && resource.Subresource == "" && resource.Supports("list", "create", "delete") &&
		resource.GroupKind() != api.UpdateRequestKind.GVK().GroupKind() && resource.Kind != "Event" && resource.Group != api.ReportsGroup
}

// resurvey makes the next survey search every kind again.
func (k *kinds) resurvey() {
	k.mu.Lock()
	defer k.mu.Unlock()
	clear(k.surveyed)
}

// tidy stops the watches of kinds that have no targets and that no rule names.
func (k *kinds) tidy(wanted sets.Set[schema.GroupKind]) {
	wanted = wanted.Union(k.ledger.kinds())
	k.mu.Lock()
	defer k.mu.Unlock()
	for kind, f := range k.followed {
		if !wanted.Has(kind) && time.Since(f.usedAt) > unusedFor {
			f.stop()
			delete(k.followed, kind)
			k.surveyed.Insert(kind)
		}
	}
}
