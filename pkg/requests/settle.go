package requests

import (
	"context"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/queue"
	"github.com/understudy/understudy/pkg/report"
	"github.com/understudy/understudy/pkg/work"
)

const (
	// Kyverno's admission controller stops making requests, for every policy, once 1,000 are stored. So
	// only maxFailing failing ones stay, and one more for each further policy up to maxFailingInAll.
	maxFailing      = 100
	maxFailingInAll = 200
	// maxUnstorable more stay because a debt could not hold their payload.
	maxUnstorable = 400
	// malformedLife is how long a request that cannot be read stays, to show why.
	malformedLife = time.Hour
	// foldPause gathers the requests that one saving of the state then covers.
	foldPause = 200 * time.Millisecond
)

// request is one UpdateRequest. All of it is guarded by the Intake's lock.
type request struct {
	name, version, policy string
	created               time.Time
	priority              queue.Priority
	weight                int
	// takenIn is the round in which it was first seen, and seenIn the last whose reading showed it.
	takenIn, seenIn int
	timer           *time.Timer

	entries []*entry
	// open counts the entries that are not settled.
	open int
	// cause is the latest failure, and shown what the stored status says.
	cause, shown string
	retries      int
	// foldedAt is when its work became a debt in the state, so that the request itself can go.
	foldedAt time.Time
	// servedAt is when it last gave a trigger targets that the state has to remember.
	servedAt time.Time

	stateless, ignored, inWindow, failing, gone bool
	// unstorable is set if it is failing, and has one of the places for those that cannot be folded.
	unstorable bool
}

// entry is one unit that a request names.
type entry struct {
	unit   work.Unit
	firing *work.Firing
}

func (in *Intake) report(uid types.UID, r *request, e *entry, result work.Result) {
	remembered := result.Final && e != nil && in.Generate != nil && in.Generate.Remembers(e.unit)
	in.mu.Lock()
	if result.Final {
		if r.open--; remembered {
			r.servedAt = time.Now()
		}
	} else {
		r.cause = report.Describe(e.unit.Rule.Value(), report.Brief(result.Err))
		r.retries++
		in.fail(r)
	}
	changed := r.open == 0 || r.cause != r.shown
	fold := !r.failing && !r.gone && !result.Final && r.foldedAt.IsZero()
	entries := r.entries
	in.mu.Unlock()
	if fold {
		for _, e := range entries {
			in.Runner.Owe(e.firing)
		}
		in.mu.Lock()
		r.foldedAt = time.Now()
		in.mu.Unlock()
	}
	if changed || fold {
		in.settling.Add(uid, r.priority)
	}
}

// fail gives a request one of the places for failing ones, if there is one.
func (in *Intake) fail(r *request) {
	if r.failing || r.gone || !r.foldedAt.IsZero() {
		return
	}
	if taken := in.failingTotal - in.unstorable; taken >= maxFailingInAll || taken >= maxFailing && in.failing[r.policy] > 0 {
		if in.unstorable >= maxUnstorable || !slices.ContainsFunc(r.entries, in.needsRequest) {
			return
		}
		r.unstorable = true
		in.unstorable++
	}
	r.failing = true
	in.failing[r.policy]++
	in.failingTotal++
	in.leaveWindow(r)
}

// needsRequest is whether a restart would lose an entry's work if its request had gone.
func (in *Intake) needsRequest(e *entry) bool {
	_, rule := in.Catalog.Rule(e.unit.Rule)
	return rule != nil && !e.firing.Storable(in.Catalog.Needs(rule))
}

func (in *Intake) stopFailing(r *request) {
	if r.failing {
		if r.unstorable {
			in.unstorable--
		}
		r.failing, r.unstorable = false, false
		in.failingTotal--
		if in.failing[r.policy]--; in.failing[r.policy] == 0 {
			delete(in.failing, r.policy)
		}
	}
}

// malformed keeps a request with an entry that cannot be read for a while, if there is a place for it.
func (in *Intake) malformed(uid types.UID, r *request, err error) {
	r.cause = fmt.Sprintf("policy %s error: %s", r.policy, report.Brief(err))
	in.log.Warn("an UpdateRequest is malformed", zap.String("name", r.name), zap.String("error", r.cause))
	life := time.Duration(0)
	if in.fail(r); r.failing {
		life = malformedLife - time.Since(r.created)
	}
	r.timer = time.AfterFunc(life, func() { in.report(uid, r, nil, work.Result{Final: true}) })
	in.settling.Add(uid, r.priority)
}

// settle makes the stored request show what has become of it: gone if it is done, Failed if it is failing.
func (in *Intake) settle(ctx context.Context, uid types.UID) error {
	in.mu.Lock()
	known := in.known[uid]
	var r request
	if known != nil {
		r = *known
	}
	in.mu.Unlock()
	switch {
	case known == nil || r.gone || r.ignored:
		return nil
	case r.stateless:
		if left := statelessLife - time.Since(r.created); left > 0 {
			return queue.Later(left)
		}
		return in.remove(ctx, known, metav1.Preconditions{UID: &uid, ResourceVersion: &r.version})
	case r.open == 0 && in.holds(uid, &r):
		return queue.Later(saveCheck)
	case r.open == 0:
		return in.remove(ctx, known, metav1.Preconditions{UID: &uid})
	case !r.foldedAt.IsZero():
		if left := foldPause - time.Since(r.foldedAt); left > 0 {
			return queue.Later(left)
		}
		if err := in.State.SaveSince(ctx, r.foldedAt); err != nil {
			return err
		}
		return in.remove(ctx, known, metav1.Preconditions{UID: &uid})
	case r.failing && r.cause != r.shown:
		return in.show(ctx, known, r)
	}
	return nil
}

func (in *Intake) remove(ctx context.Context, r *request, preconditions metav1.Preconditions) error {
	err := in.Client.Discard(ctx, cluster.ResourceOf(api.UpdateRequestKind), in.Namespace, r.name, preconditions)
	if cluster.IsStale(err) {
		return nil // It has become Pending after all, or another has its name.
	}
	if err != nil && !cluster.IsAbsent(err) {
		return err
	}
	// It stays known until the watch shows it gone, because older events may still be on their way.
	in.mu.Lock()
	defer in.mu.Unlock()
	in.leaveWindow(r)
	in.stopFailing(r)
	r.gone, r.entries = true, nil
	return nil
}

func (in *Intake) show(ctx context.Context, known *request, r request) error {
	object := &unstructured.Unstructured{Object: map[string]any{
		"status": map[string]any{"state": string(api.Failed), "message": r.cause, "retryCount": int64(r.retries)},
	}}
	object.SetGroupVersionKind(api.UpdateRequestKind.GVK())
	object.SetName(r.name)
	object.SetResourceVersion(r.version)
	object.SetNamespace(in.Namespace)
	stored, err := in.Client.Bookkeep(ctx, cluster.Update, cluster.StatusOf(api.UpdateRequestKind), object)
	if cluster.IsAbsent(err) {
		return nil
	}
	if err != nil {
		return err
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	known.shown, known.version = r.cause, stored.GetResourceVersion()
	return nil
}
