package generate

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/queue"
)

// follow makes the next entry of an object from its metadata and the last one, which may be nil.
func (l *ledger) follow(old *entry, ref cluster.Ref, object metav1.Object) *entry {
	return l.describe(ref, object).after(old)
}

// after carries over what only the last entry knows.
func (e *entry) after(old *entry) *entry {
	if old == nil {
		return e
	}
	e.busyUntil = old.busyUntil
	if old.uid != e.uid {
		return e
	}
	if e.trust < old.trust && old.trust >= restored { // Someone has removed or spoiled the record.
		e.unit, e.record, e.trust, e.check = old.unit, old.record, old.trust, suspect
	}
	e.vacant = old.vacant && e.unit == old.unit
	switch before, now := old.fields.Value(), e.fields.Value(); {
	case e.version == old.version:
		e.check = max(e.check, old.check)
	case old.check == suspect, before.applied != now.applied, before.updated != now.updated, before.doubted != now.doubted, e.others == old.others:
		// Our fields have changed, or nothing that others own accounts for the new version.
		e.check = suspect
	}
	return e
}

// observe files an event from a watch or a list.
func (l *ledger) observe(ref cluster.Ref, object metav1.Object, change cluster.Change) {
	version, deleted, priority := object.GetResourceVersion(), change == cluster.Deleted, queue.Live
	if change == cluster.Listed {
		priority = queue.Bulk
	}
	l.mu.RLock()
	known := l.entries[ref]
	_, held := l.held[ref]
	l.mu.RUnlock()
	if !deleted && !held && known != nil && known.version == version && !known.gone() {
		return
	}
	l.whenFree(ref, func() {
		old := l.entries[ref]
		switch {
		case deleted && old != nil && old.uid == object.GetUID() && !cluster.Newer(old.version, version):
			l.bury(old)
		case deleted, old != nil && (cluster.Newer(old.version, version) || old.version == version && !old.gone()):
		default:
			e := l.follow(old, ref, object)
			if e.trust == foreign && old != nil {
				l.bury(old)
				return
			}
			l.replace(ref, e)
			for _, seen := range []*entry{old, e} {
				if seen != nil && !seen.unit.Trigger.IsZero() && !e.same(old) {
					l.wake(seen.unit, priority)
				}
			}
		}
	})
}

// missed files that a list has not shown a version of an object.
func (l *ledger) missed(ref cluster.Ref, version string) {
	l.whenFree(ref, func() {
		if e := l.entries[ref]; e != nil && e.version == version {
			l.bury(e)
		}
	})
}

// same is whether nothing that the owner cares about has changed.
func (e *entry) same(old *entry) bool {
	return old != nil && e.check != suspect && e.uid == old.uid && e.fields == old.fields && e.labels == old.labels &&
		e.kept == old.kept && e.terminating == old.terminating && !old.gone()
}

func (l *ledger) whenFree(ref cluster.Ref, event func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if waiting, held := l.held[ref]; held {
		l.held[ref] = append(waiting, event)
		return
	}
	event()
}

// bury notes that someone else has deleted an object. Its record stays until the owner has seen to it,
// because that may be all there is to say that the trigger was ever served.
func (l *ledger) bury(e *entry) {
	switch {
	case e.gone():
	case e.unit.Trigger.IsZero() || e.vacant:
		l.replace(e.ref, nil)
	default:
		l.replace(e.ref, e.with(func(e *entry) { e.goneAt = time.Now().UnixMilli() }))
		l.wake(e.unit, queue.Live)
	}
}
