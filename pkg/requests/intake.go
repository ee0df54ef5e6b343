// Package requests turns Kyverno's UpdateRequests into units of work, and settles them.
package requests

import (
	"context"
	"sync"
	"time"

	"go.uber.org/zap"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/catalog"
	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/generate"
	"github.com/understudy/understudy/pkg/metrics"
	"github.com/understudy/understudy/pkg/queue"
	"github.com/understudy/understudy/pkg/state"
	"github.com/understudy/understudy/pkg/work"
)

const (
	// A backlog is read only as fast as it is worked off: at most this many requests, of this much
	// memory, are in hand. New requests may take twice as much.
	windowCount = 2000
	windowBytes = 12 << 20
	// statelessLife is how long a request may go without becoming Pending.
	statelessLife = time.Minute
)

// Config connects an Intake.
type Config struct {
	Client      *cluster.Client
	Catalog     *catalog.Catalog
	Controllers catalog.Controllers
	Runner      *work.Runner
	// Generate is nil if that controller is off.
	Generate *generate.Reconciler
	State    *state.Store
	// Namespace is where the requests are, and Self the controller's username.
	Namespace string
	Self      string
	Workers   int
}

// Intake holds the requests that have been read and not yet seen to go.
type Intake struct {
	Config
	log     *zap.Logger
	metrics *metrics.Metrics
	// settling writes what has become of each request.
	settling *queue.Queue[types.UID]
	// gap asks for the stored requests to be read, and room says that one has left the window.
	gap, room chan struct{}
	// crowded says that many requests are held.
	crowded chan struct{}

	mu    sync.Mutex
	known map[types.UID]*request
	// count and bytes are what the window holds.
	count, bytes int
	// held has the requests that are done and would gain from an early saving of the state.
	held sets.Set[types.UID]
	// round numbers the readings of the backlog. It is even between them.
	round int
	// failing counts, by policy, the requests that stay to show their failure.
	failing      map[string]int
	failingTotal int
	// unstorable counts those among them that stay for their payload.
	unstorable int
}

// New makes an Intake.
func New(config Config, log *zap.Logger, m *metrics.Metrics) *Intake {
	in := &Intake{
		Config: config, log: log, metrics: m, gap: make(chan struct{}, 1), room: make(chan struct{}, 1),
		crowded: make(chan struct{}, 1), held: sets.New[types.UID](), known: map[types.UID]*request{}, failing: map[string]int{},
	}
	in.settling = queue.New(queue.Config[types.UID]{Name: "requests", Workers: config.Workers, Group: func(types.UID) string { return "" }, Handle: in.settle}, log, m)
	m.UpdateRequests.From(func(emit metrics.Emit) {
		in.mu.Lock()
		defer in.mu.Unlock()
		emit(float64(in.count + in.failingTotal))
		m.Kyverno.Set(metrics.UpdateRequestTotal, float64(in.count+in.failingTotal))
	})
	return in
}

func (in *Intake) query() cluster.Query {
	return cluster.Query{Resource: cluster.ResourceOf(api.UpdateRequestKind), Namespace: in.Namespace, Bodies: true}
}

// Run works until ctx ends. New requests come from a watch, and so never wait behind the backlog.
func (in *Intake) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { in.settling.Run(ctx) })
	running.Go(func() { in.saveEarly(ctx) })
	in.Client.FollowChanges(ctx, in.query(), sink{in, ctx})
	for {
		select {
		case <-ctx.Done():
			return
		case <-in.gap:
		}
		if err := in.readBacklog(ctx); err != nil && ctx.Err() == nil {
			in.log.Info("reading the stored UpdateRequests again", zap.Error(err))
			signal(in.gap)
			_ = cluster.Sleep(ctx, time.Second)
		}
	}
}

func signal(channel chan struct{}) {
	select {
	case channel <- struct{}{}:
	default:
	}
}

type sink struct {
	*Intake
	ctx context.Context
}

func (s sink) Observe(change cluster.Change, object metav1.Object) {
	if change == cluster.Deleted {
		s.forget(object.GetUID())
		return
	}
	s.mu.Lock()
	full := s.known[object.GetUID()] == nil && (s.count >= 2*windowCount || s.bytes >= 2*windowBytes)
	s.mu.Unlock()
	if full {
		signal(s.gap)
		return
	}
	s.take(s.ctx, object.(*unstructured.Unstructured), queue.Live)
}

func (sink) BeginList() {}
func (s sink) EndList() { signal(s.gap) }

// readBacklog reads every stored request, a page at a time. The pages show one moment, so a request
// that goes during the reading has to be remembered until its end, or it would be run twice.
func (in *Intake) readBacklog(ctx context.Context) error {
	in.mu.Lock()
	in.round++
	round := in.round
	in.mu.Unlock()
	_, err := in.Client.List(ctx, in.query(), func(object metav1.Object) error {
		for !in.hasRoom() {
			select {
			case <-ctx.Done():
				return ctx.Err()
			case <-in.room:
			}
		}
		in.take(ctx, object.(*unstructured.Unstructured), queue.Bulk)
		return nil
	})
	in.mu.Lock()
	in.round++
	var gone []types.UID
	for uid, r := range in.known {
		if r.gone || err == nil && r.seenIn < round && r.takenIn < round {
			gone = append(gone, uid)
		}
	}
	in.mu.Unlock()
	for _, uid := range gone {
		in.forget(uid)
	}
	return err
}

func (in *Intake) hasRoom() bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.count < windowCount && in.bytes < windowBytes
}

// take starts the work that a request names, unless it has been started.
func (in *Intake) take(ctx context.Context, object *unstructured.Unstructured, priority queue.Priority) {
	uid := object.GetUID()
	stage, _, _ := unstructured.NestedString(object.Object, "status", "state")
	in.mu.Lock()
	r := in.known[uid]
	if r == nil {
		r = &request{name: object.GetName(), created: object.GetCreationTimestamp().Time, takenIn: in.round, stateless: true}
		in.known[uid] = r
	}
	if priority == queue.Bulk {
		r.seenIn = in.round
	}
	if r.version == "" || cluster.Newer(object.GetResourceVersion(), r.version) {
		r.version = object.GetResourceVersion()
	}
	starts := r.stateless && stage != "" && !r.gone
	if starts {
		r.stateless, r.open = false, 1
	} else if r.stateless && r.timer == nil {
		// Its creator has a second call to make. If that fails, it makes another request instead.
		r.timer = time.AfterFunc(statelessLife-time.Since(r.created), func() { in.settling.Add(uid, queue.Bulk) })
	}
	in.mu.Unlock()
	if starts {
		in.start(ctx, uid, r, object, priority)
	}
}

func (in *Intake) start(ctx context.Context, uid types.UID, r *request, object *unstructured.Unstructured, priority queue.Priority) {
	var parsed parsedRequest
	err := queue.Guard(in.log, func() (err error) {
		parsed, err = in.parse(ctx, object)
		return err
	})
	if err != nil {
		parsed.entries = append(parsed.entries, nil)
	}
	in.mu.Lock()
	if r.timer != nil {
		r.timer.Stop()
	}
	r.policy, r.shown, r.retries, r.priority, r.weight, r.ignored = parsed.policy, parsed.message, parsed.retries, priority, parsed.weight, parsed.ignored
	r.open = len(parsed.entries)
	if !r.ignored && !r.gone {
		r.inWindow, in.count, in.bytes = true, in.count+1, in.bytes+r.weight
	}
	for _, e := range parsed.entries {
		if e != nil {
			e.firing.Report = func(result work.Result) { in.report(uid, r, e, result) }
			r.entries = append(r.entries, e)
		}
	}
	entries := r.entries
	if err != nil {
		in.malformed(uid, r, err)
	}
	in.mu.Unlock()
	for _, e := range entries {
		in.Runner.Fire(e.unit, e.firing, priority)
	}
	if len(entries) == 0 {
		in.settling.Add(uid, priority)
	}
}

// forget notes that a request is no longer stored. Work that it named and that has not been tried
// still runs; work that is failing is dropped, since deleting its request is how a user says so.
func (in *Intake) forget(uid types.UID) {
	in.mu.Lock()
	r := in.known[uid]
	if r == nil {
		in.mu.Unlock()
		return
	}
	var dropped []*entry
	if r.failing {
		dropped = r.entries
	}
	in.leaveWindow(r)
	in.stopFailing(r)
	in.held.Delete(uid)
	if r.timer != nil {
		r.timer.Stop()
	}
	if r.gone, r.entries = true, nil; in.round%2 == 0 || r.seenIn == in.round {
		delete(in.known, uid)
	}
	in.mu.Unlock()
	for _, e := range dropped {
		if in.Runner.Withdraw(e.unit, e.firing) {
			in.Runner.Add(e.unit, queue.Bulk)
		}
	}
}

func (in *Intake) leaveWindow(r *request) {
	if r.inWindow {
		r.inWindow, in.count, in.bytes = false, in.count-1, in.bytes-r.weight
		signal(in.room)
	}
}
