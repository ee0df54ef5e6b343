package requests

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/queue"
)

const (
	// A request that waits for the state to be saved looks each saveCheck, and goes anyway after saveWait.
	saveCheck = 100 * time.Millisecond
	saveWait  = 5 * time.Second
	// manyHeld requests have the state saved early. Kyverno's admission controller lists every stored
	// request before it makes one, so each that stays delays all that follow.
	manyHeld = 4
)

// holds is whether a request that is done has to stay until the state says that its trigger was served.
// Otherwise a target that is deleted between a crash and the next start would leave no trace.
func (in *Intake) holds(uid types.UID, r *request) bool {
	waits := time.Since(r.servedAt) < saveWait && !in.State.Holds(r.servedAt)
	// While a backlog is being worked off, its requests lose nothing by waiting.
	pressing := waits && (r.priority == queue.Live || !in.Runner.Waiting())
	in.mu.Lock()
	defer in.mu.Unlock()
	if !pressing || in.known[uid] == nil || in.known[uid].gone {
		in.held.Delete(uid)
	} else if in.held.Insert(uid).Len() >= manyHeld {
		signal(in.crowded)
	}
	return waits
}

// saveEarly lets the held requests go whenever there are many, until ctx ends.
func (in *Intake) saveEarly(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-in.crowded:
		}
		in.mu.Lock()
		held := in.held.UnsortedList()
		in.mu.Unlock()
		if len(held) < manyHeld {
			continue
		}
		if in.State.Save(ctx) == nil { // The regular saves report a failure.
			for _, uid := range held {
				in.settling.Add(uid, queue.Live)
			}
		}
		_ = cluster.Sleep(ctx, in.State.Rest())
	}
}
