// Package ttl deletes objects whose time has come: by their TTL label, or on a policy's schedule.
package ttl

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"
	eventsv1 "k8s.io/api/events/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/metrics"
	"github.com/understudy/understudy/pkg/queue"
	"github.com/understudy/understudy/pkg/report"
	"github.com/understudy/understudy/pkg/world"
)

const (
	// maxConflicts is how often a deletion is decided anew before it goes back to the queue.
	maxConflicts = 8
	nearDeadline = time.Minute
)

// ManagerConfig connects a Manager.
type ManagerConfig struct {
	Client   *cluster.Client
	Reporter *report.Reporter
	Workers  int
	// Once turns retries off, for a dry run.
	Once bool
}

// Manager deletes objects whose TTL has passed, with one timer and one call for each.
type Manager struct {
	*queue.Queue[cluster.Ref]
	config  ManagerConfig
	ctx     context.Context
	metrics *metrics.Metrics

	mu      sync.Mutex
	watches map[schema.GroupKind]*watch
}

// watch follows the labelled metadata of one resource. Its maps are guarded by the Manager's lock.
type watch struct {
	manager  *Manager
	resource world.Resource
	feed     *cluster.Feed
	stop     context.CancelFunc
	expiries map[cluster.Ref]*expiry
	unseen   sets.Set[cluster.Ref]
}

// expiry is one labelled object as last seen.
type expiry struct {
	deletion cluster.Deletion
	// deadline is zero if the object is not to be deleted.
	deadline time.Time
	timer    *time.Timer
	// warned is the last Warning that the object got.
	warned string
}

// NewManager makes a Manager whose watches run until ctx ends.
func NewManager(ctx context.Context, config ManagerConfig, log *zap.Logger, m *metrics.Metrics) *Manager {
	manager := &Manager{config: config, ctx: ctx, metrics: m, watches: map[schema.GroupKind]*watch{}}
	manager.Queue = queue.New(queue.Config[cluster.Ref]{
		Name: "ttl", Workers: config.Workers, Spare: config.Workers / 2, Once: config.Once, Handle: manager.expire,
		Group: func(ref cluster.Ref) string { return ref.Kind().String() },
	}, log, m)
	return manager
}

// Survey watches each resource that the account may list, watch and delete in every namespace, and no
// other. It returns the feeds that it has started.
func (m *Manager) Survey(ctx context.Context, rights *cluster.Rights) (started []*cluster.Feed) {
	verbs := []string{"list", "watch", "delete"}
	if m.config.Once {
		verbs = verbs[:1] // A dry run only reads.
	}
	wanted := map[schema.GroupKind]world.Resource{}
	for _, resource := range m.config.Client.Served().Resources {

		if !resource.Preferred || resource.Subresource != "" || !resource.Supports("list", "watch", "delete") {
			continue
		}
		allowed, err := rights.Allow(ctx, resource, verbs...)
		if err != nil {
			return nil
		}
		if allowed {
			wanted[resource.GroupKind()] = resource
		}
	}
	// Events are served by two groups, and are the same objects in both.
	if _, both := wanted[schema.GroupKind{Kind: "Event"}]; both {
		delete(wanted, schema.GroupKind{Group: eventsv1.GroupName, Kind: "Event"})
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for kind, w := range m.watches {
		if wanted[kind].GVR() != w.resource.GVR() {
			w.stop()
			for ref := range w.expiries {
				w.forget(ref)
			}
			delete(m.watches, kind)
			m.metrics.Kyverno.Set(metrics.TTLInfo, 0, labelsOf(w.resource)...)
		}
	}
	for kind, resource := range wanted {
		if m.watches[kind] == nil {
			ctx, stop := context.WithCancel(m.ctx)
			w := &watch{manager: m, resource: resource, stop: stop, expiries: map[cluster.Ref]*expiry{}}
			w.feed = m.config.Client.Follow(ctx, cluster.Query{Resource: resource, Labels: api.TTLLabel}, w)
			m.watches[kind], started = w, append(started, w.feed)
			m.metrics.Kyverno.Set(metrics.TTLInfo, 1, labelsOf(resource)...)
		}
	}
	return started
}

func labelsOf(resource world.Resource) []string {
	return []string{resource.Group, resource.Version, resource.Plural}
}

func (w *watch) Observe(change cluster.Change, object metav1.Object) {
	w.manager.mu.Lock()
	defer w.manager.mu.Unlock()
	ref := cluster.RefTo(w.resource.GroupKind(), object)
	w.unseen.Delete(ref)
	if known := w.expiries[ref]; known != nil && cluster.Newer(known.deletion.Version, object.GetResourceVersion()) {
		return
	}
	if change == cluster.Deleted {
		w.forget(ref)
	} else {
		w.schedule(ref, object)
	}
}

func (w *watch) BeginList() {
	w.manager.mu.Lock()
	defer w.manager.mu.Unlock()
	w.unseen = sets.KeySet(w.expiries)
}

func (w *watch) EndList() {
	w.manager.mu.Lock()
	defer w.manager.mu.Unlock()
	for ref := range w.unseen {
		w.forget(ref)
	}
	w.unseen = nil
}

func (w *watch) forget(ref cluster.Ref) {
	if known := w.expiries[ref]; known != nil && known.timer != nil {
		known.timer.Stop()
	}
	delete(w.expiries, ref)
}

func (w *watch) schedule(ref cluster.Ref, object metav1.Object) {
	m := w.manager
	next := &expiry{deletion: cluster.Deletion{
		Resource: w.resource, Namespace: ref.Namespace, Name: ref.Name, UID: object.GetUID(), Version: object.GetResourceVersion(),
		Kept: api.Marked(object, api.KeepMark), Propagation: propagation(object),
	}}
	if known := w.expiries[ref]; known != nil && known.deletion.UID == next.deletion.UID {
		next.warned = known.warned
	}
	w.forget(ref)
	w.expiries[ref] = next
	deadline, err := Deadline(object, object.GetCreationTimestamp().Time)
	switch {
	case object.GetDeletionTimestamp() != nil:
	case err != nil:
		w.warn(next, "InvalidTTL", "this object is not deleted: "+err.Error())
	case deadline.IsZero():
	default:
		next.deadline = deadline
		m.arm(ref, next)
	}
}

// arm has an object queued at its deadline. The queue's own delays cannot be cancelled, so a distant
// deadline waits on a timer first. Each timer that fires is a goroutine, so they are spread out.
func (m *Manager) arm(ref cluster.Ref, e *expiry) {
	if left := time.Until(e.deadline); left <= 2*nearDeadline {
		m.AddAfter(ref, left)
	} else {
		e.timer = time.AfterFunc(left-wait.Jitter(nearDeadline, 1), func() { m.AddAfter(ref, time.Until(e.deadline)) })
	}
}

func (w *watch) warn(e *expiry, reason, note string) {
	if e.warned != note {
		e.warned = note
		d := e.deletion
		w.manager.config.Reporter.Warn(w.resource.GVK(), &metav1.ObjectMeta{Namespace: d.Namespace, Name: d.Name, UID: d.UID}, reason, note)
	}
}

// expire deletes the version of an object that was seen to have expired. If there is a newer one, that
// is read and decided on at once, so that an object which keeps changing still goes.
func (m *Manager) expire(ctx context.Context, ref cluster.Ref) error {
	for range maxConflicts {
		m.mu.Lock()
		w := m.watches[ref.Kind()]
		var due *expiry
		if w != nil {
			due = w.expiries[ref]
		}
		expired := due != nil && !due.deadline.IsZero()
		if expired && time.Now().Before(due.deadline) { // It was queued for a deadline that has moved since.
			if expired = false; due.timer != nil {
				due.timer.Stop()
			}
			m.arm(ref, due)
		}
		m.mu.Unlock()
		if !expired {
			return nil
		}
		deletion := due.deletion
		deletion.Cause.Reason = "its TTL passed at " + due.deadline.UTC().Format(time.RFC3339)
		err := m.config.Client.Delete(ctx, deletion)
		if !apierrors.IsConflict(err) {
			return m.conclude(w, ref, due, err)
		}
		live, err := m.config.Client.Reread(ctx, cluster.Query{Resource: w.resource, Namespace: ref.Namespace, Name: ref.Name})
		if err != nil {
			return err
		}
		if live == nil {
			return nil
		}
		w.Observe(cluster.Modified, live)
	}
	return fmt.Errorf("%s keeps changing", ref)
}

func (m *Manager) conclude(w *watch, ref cluster.Ref, due *expiry, err error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case errors.Is(err, cluster.ErrKept):
		return nil
	case err == nil:
		m.metrics.TTLDeletions.WithLabelValues(w.resource.String()).Inc()
		m.metrics.Kyverno.Record(metrics.TTLDeleted, ref.Namespace, 1, labelsOf(w.resource)...)
	case errors.Is(err, context.Canceled):
		return err
	case !cluster.IsAbsent(err):
		m.metrics.Kyverno.Record(metrics.TTLErrors, ref.Namespace, 1, labelsOf(w.resource)...)
		w.warn(due, "TTLError", "the TTL has passed, but the object cannot be deleted: "+report.Brief(err))
		return err
	}
	if w.expiries[ref] == due {
		// Its version stays known, so that an older event does not bring it back.
		w.expiries[ref] = &expiry{deletion: due.deletion}
	}
	return nil
}
