// Package queue runs work from a rate-limited workqueue, fairly and by priority.
package queue

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/workqueue"

	"github.com/understudy/understudy/pkg/metrics"
)

const (
	firstRetry = 50 * time.Millisecond
	lastRetry  = 5 * time.Minute
	stuckRetry = 30 * time.Second
	// Each probeInterval, up to maxProbes groups retry the key of theirs that has waited longest.
	probeInterval = time.Second
	maxProbes     = 20
	// reviveInterval keeps a group in which some keys recover from retrying the others without pause.
	reviveInterval = 5 * time.Second
)

// Config describes a Queue.
type Config[K comparable] struct {
	Name    string
	Workers int
	// Spare workers serve the groups that find the others all taken.
	Spare int
	// Group names the keys that share a fate, such as those of one rule.
	Group func(K) string
	// Handle works on one key. It is never called twice at once for the same key.
	Handle func(context.Context, K) error
	// Once turns retries off.
	Once bool
}

// Queue guarantees that:
//   - a key added any number of times is handled at least once more;
//   - Live keys go before Bulk ones, and groups share the workers evenly;
//   - a failed key is retried, with backoff, until it succeeds, and a panic is a failure of that key;
//   - when the cause of a group's failures goes, all of its keys are retried within seconds, however
//     far their backoff has grown, at the price of one probe a second until then.
type Queue[K comparable] struct {
	config  Config[K]
	log     *zap.Logger
	metrics *metrics.Metrics
	lanes   *lanes[K]
	backoff workqueue.TypedRateLimiter[K]
	queue   workqueue.TypedRateLimitingInterface[K]
	// activity counts runs that began or ended.
	activity atomic.Uint64

	mu      sync.Mutex
	failing map[string]*failures[K]
	// postponed has the keys that asked to run Later.
	postponed map[K]struct{}
}

type failures[K comparable] struct {
	// triedAt is zero for a Stuck key, which is not probed.
	triedAt   map[K]time.Time
	revivedAt time.Time
}

// New makes a queue. Keys can be added before it runs.
func New[K comparable](config Config[K], log *zap.Logger, m *metrics.Metrics) *Queue[K] {
	q := &Queue[K]{
		config: config, log: log, metrics: m, lanes: newLanes(config.Group, config.Workers),
		backoff: workqueue.NewTypedItemExponentialFailureRateLimiter[K](firstRetry, lastRetry),
		failing: map[string]*failures[K]{}, postponed: map[K]struct{}{},
	}
	q.queue = workqueue.NewTypedRateLimitingQueueWithConfig(q.backoff, workqueue.TypedRateLimitingQueueConfig[K]{
		DelayingQueue: workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[K]{
			Queue: workqueue.NewTypedWithConfig(workqueue.TypedQueueConfig[K]{Queue: q.lanes}),
		}),
	})
	m.QueueDepth.From(func(emit metrics.Emit) {
		total, _, _ := q.lanes.backlog()
		emit(float64(total.Waiting), config.Name)
	})
	m.QueueOldest.From(func(emit metrics.Emit) {
		var age time.Duration
		if total, _, _ := q.lanes.backlog(); total.Waiting > 0 {
			age = time.Since(total.Oldest)
		}
		emit(age.Seconds(), config.Name)
	})
	m.QueueFailing.From(func(emit metrics.Emit) { emit(float64(q.Failing()), config.Name) })
	return q
}

// Add queues a key, or raises its priority if it is waiting.
func (q *Queue[K]) Add(key K, priority Priority) {
	if priority == Live && q.lanes.promote(key) || priority == Bulk && q.lanes.hold(key) {
		return
	}
	q.queue.Add(key)
}

// AddAfter queues a key as Bulk after a pause. Of several pauses for one key, the first to end counts.
func (q *Queue[K]) AddAfter(key K, pause time.Duration) { q.queue.AddAfter(key, pause) }

// Backlogs says, by group, what is waiting for a worker.
func (q *Queue[K]) Backlogs() map[string]Backlog {
	_, groups, _ := q.lanes.backlog()
	return groups
}

// Waiting is whether any key is waiting for a worker.
func (q *Queue[K]) Waiting() bool {
	q.lanes.mu.Lock()
	defer q.lanes.mu.Unlock()
	return len(q.lanes.waiting) > 0
}

// Failing counts the keys whose last run failed.
func (q *Queue[K]) Failing() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	count := 0
	for _, group := range q.failing {
		count += len(group.triedAt)
	}
	return count
}

// Idle is whether nothing is waiting, running or postponed. The count changes with every run, so two
// equal answers show that nothing happened in between.
func (q *Queue[K]) Idle() (idle bool, activity uint64) {
	total, _, running := q.lanes.backlog()
	q.mu.Lock()
	defer q.mu.Unlock()
	return total.Waiting == 0 && running == 0 && len(q.postponed) == 0, q.activity.Load()
}

// Run works until ctx ends, and returns when every worker has stopped.
func (q *Queue[K]) Run(ctx context.Context) {
	var workers sync.WaitGroup
	for range q.config.Workers + q.config.Spare {
		workers.Go(func() {
			for working := true; working && ctx.Err() == nil; {
				working = q.work(ctx)
			}
		})
	}
	wait.UntilWithContext(ctx, q.probe, probeInterval)
	q.queue.ShutDown()
	workers.Wait()
}

func (q *Queue[K]) work(ctx context.Context) bool {
	key, shutDown := q.queue.Get()
	if shutDown {
		return false
	}
	defer q.queue.Done(key)
	defer q.lanes.done(key)
	q.activity.Add(1)
	defer q.activity.Add(1)
	for _, next := range q.lanes.release(q.config.Group(key)) {
		q.queue.Add(next)
	}
	q.metrics.Kyverno.Record(metrics.ControllerReconcile, "", 1, q.config.Name)
	q.settle(key, Guard(q.log, func() error { return q.config.Handle(ctx, key) }))
	return true
}

// Guard turns a panic into an error, so that one bad input fails alone. The panic's value could be
// anyone's data, so only a runtime error's text is kept.
func Guard(log *zap.Logger, run func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("internal error: a panic of type %T", value)
			if fault, ok := value.(runtime.Error); ok {
				err = fmt.Errorf("internal error: %w", fault)
			}
			log.Error("recovered from a panic", zap.Error(err), zap.ByteString("stack", debug.Stack()))
		}
	}()
	return run()
}

// settle turns a run's result into forgetting the key or queueing it again.
func (q *Queue[K]) settle(key K, err error) {
	name := q.config.Group(key)
	q.mu.Lock()
	defer q.mu.Unlock()
	delete(q.postponed, key)
	var later Later
	switch group := q.failing[name]; {
	case errors.As(err, &later):
		q.postponed[key] = struct{}{}
		q.queue.AddAfter(key, time.Duration(later))
	case err == nil:
		q.queue.Forget(key)
		if group != nil {
			q.recovered(name, group, key)
		}
	case !q.config.Once:
		if group == nil {
			group = &failures[K]{triedAt: map[K]time.Time{}}
			q.failing[name] = group
		}
		pause := q.backoff.When(key)
		group.triedAt[key] = time.Now()
		if IsStuck(err) {
			pause, group.triedAt[key] = max(pause, stuckRetry), time.Time{}
		} else if len(group.triedAt) > q.config.Workers {
			// So many failures share a cause, which the probes are watching.
			pause = max(pause, wait.Jitter(time.Duration(len(group.triedAt))*10*time.Millisecond, 1))
		}
		q.metrics.Kyverno.Record(metrics.ControllerRequeue, "", 1, q.config.Name)
		q.queue.AddAfter(key, min(pause, lastRetry))
	}
}

// recovered takes one key's success as a sign that the others of its group can succeed too.
func (q *Queue[K]) recovered(name string, group *failures[K], key K) {
	triedAt, found := group.triedAt[key]
	if delete(group.triedAt, key); len(group.triedAt) == 0 {
		delete(q.failing, name)
	}
	if !found || triedAt.IsZero() || time.Since(group.revivedAt) < reviveInterval {
		return
	}
	group.revivedAt = time.Now()
	for other, triedAt := range group.triedAt {
		if !triedAt.IsZero() {
			q.queue.Add(other)
		}
	}
}

func (q *Queue[K]) probe(context.Context) {
	q.mu.Lock()
	defer q.mu.Unlock()
	probes := 0
	for _, group := range q.failing { // Map order gives every group its turn.
		var longest K
		since := time.Now().Add(-probeInterval)
		found := false
		for key, triedAt := range group.triedAt {
			if !triedAt.IsZero() && triedAt.Before(since) {
				longest, since, found = key, triedAt, true
			}
		}
		if found {
			group.triedAt[longest] = time.Now()
			q.queue.Add(longest)
			if probes++; probes == maxProbes {
				return
			}
		}
	}
}
