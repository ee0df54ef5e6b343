package generate

import (
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/understudy/understudy/pkg/catalog"
	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/queue"
	"github.com/understudy/understudy/pkg/state"
	"github.com/understudy/understudy/pkg/work"
)

// ledger indexes every generated object, by name and by owner. It is rebuilt from the cluster at each
// start, and holds no bodies.
type ledger struct {
	sealer
	// wake queues a unit. It is called with the lock held.
	wake  func(work.Unit, queue.Priority)
	locks work.Locks

	mu      sync.RWMutex
	entries map[cluster.Ref]*entry
	byUnit  map[catalog.RuleID]map[cluster.Ref][]*entry
	// servedBy caches what served returns.
	servedBy map[catalog.RuleID]state.Triggers
	// byTrigger has the inherited objects that name their trigger by UID alone.
	byTrigger map[types.UID][]*entry
	// claims has the units that want an object which another holds.
	claims map[cluster.Ref]sets.Set[work.Unit]
	// held has the objects that a unit is working on, each with the events that wait for it to finish.
	held map[cluster.Ref][]func()
}

func newLedger(s sealer, wake func(work.Unit, queue.Priority)) *ledger {
	return &ledger{
		sealer: s, wake: wake, entries: map[cluster.Ref]*entry{}, byUnit: map[catalog.RuleID]map[cluster.Ref][]*entry{},
		servedBy:  map[catalog.RuleID]state.Triggers{},
		byTrigger: map[types.UID][]*entry{}, claims: map[cluster.Ref]sets.Set[work.Unit]{}, held: map[cluster.Ref][]func(){},
	}
}

// hold gives the caller an object to itself. The watch can show a write before its reply does, so
// events wait until the end, when they are seen to be old news.
func (l *ledger) hold(ref cluster.Ref) (release func()) {
	unlock, _ := l.locks.Lock(ref)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.held[ref] = nil
	return func() {
		defer unlock()
		l.mu.Lock()
		defer l.mu.Unlock()
		for _, event := range l.held[ref] {
			event()
		}
		delete(l.held, ref)
	}
}

func (l *ledger) get(ref cluster.Ref) *entry {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.entries[ref]
}

// of lists a unit's targets, with those that are labelled for the rule and the trigger's UID.
func (l *ledger) of(unit work.Unit, rule *catalog.Rule, trigger types.UID) []*entry {
	l.mu.RLock()
	defer l.mu.RUnlock()
	entries := slices.Clone(l.byUnit[unit.Rule][unit.Trigger])
	for _, e := range l.byTrigger[trigger] {
		if rule != nil && trigger != "" && e.labelledFor(rule) {
			entries = append(entries, e)
		}
	}
	return entries
}

// units lists the units of a policy that have targets.
func (l *ledger) units(id catalog.ID) []work.Unit {
	l.mu.RLock()
	defer l.mu.RUnlock()
	var units []work.Unit
	for rule, triggers := range l.byUnit {
		if rule.Value().Policy == id {
			for trigger := range triggers {
				units = append(units, work.Unit{Rule: rule, Trigger: trigger})
			}
		}
	}
	return units
}

// served is the set of a rule's triggers that have a target which a repair would bring back.
func (l *ledger) served(rule catalog.RuleID) state.Triggers {
	l.mu.Lock()
	defer l.mu.Unlock()
	served, cached := l.servedBy[rule]
	if !cached && l.byUnit[rule] != nil {
		var triggers []cluster.Ref
		for trigger, entries := range l.byUnit[rule] {
			if slices.ContainsFunc(entries, func(e *entry) bool { return e.trust >= restored && !e.record.Once && !e.vacant }) {
				triggers = append(triggers, trigger)
			}
		}
		served = state.TriggersOf(triggers)
		l.servedBy[rule] = served
	}
	return served
}

// set files what the holder of an object has learned or decided. Nil or a foreign object forgets it.
func (l *ledger) set(ref cluster.Ref, e *entry) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.replace(ref, e)
}

func (l *ledger) replace(ref cluster.Ref, e *entry) {
	if old := l.entries[ref]; old != nil {
		delete(l.entries, ref)
		l.index(old, func(entries []*entry) []*entry {
			return slices.DeleteFunc(entries, func(e *entry) bool { return e == old })
		})
	}
	if e != nil && e.trust != foreign {
		l.entries[e.ref] = e
		l.index(e, func(entries []*entry) []*entry { return append(entries, e) })
	}
	if e == nil || e.trust == foreign || e.vacant {
		for claimant := range l.claims[ref] {
			l.wake(claimant, queue.Live)
		}
		delete(l.claims, ref)
	}
}

func (l *ledger) index(e *entry, change func([]*entry) []*entry) {
	if e.unit.Trigger.IsZero() {
		if l.byTrigger[e.triggerUID] = change(l.byTrigger[e.triggerUID]); len(l.byTrigger[e.triggerUID]) == 0 {
			delete(l.byTrigger, e.triggerUID)
		}
		return
	}
	delete(l.servedBy, e.unit.Rule)
	triggers := l.byUnit[e.unit.Rule]
	if triggers == nil {
		triggers = map[cluster.Ref][]*entry{}
		l.byUnit[e.unit.Rule] = triggers
	}
	if triggers[e.unit.Trigger] = change(triggers[e.unit.Trigger]); len(triggers[e.unit.Trigger]) == 0 {
		delete(triggers, e.unit.Trigger)
	}
	if len(triggers) == 0 {
		delete(l.byUnit, e.unit.Rule)
	}
}

// claim has a unit woken when the object is free or vacant.
func (l *ledger) claim(ref cluster.Ref, unit work.Unit) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.claims[ref] == nil {
		l.claims[ref] = sets.New[work.Unit]()
	}
	l.claims[ref].Insert(unit)
}

// vacate marks an object as of no more use to its owner, and says whether another unit wants it.
func (l *ledger) vacate(e *entry) (claimed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if e.vacant {
		return false
	}
	claimed = len(l.claims[e.ref]) > 0
	l.replace(e.ref, e.with(func(e *entry) { e.vacant = true }))
	return claimed
}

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
	case old.check == suspect, before.applied != now.applied, before.updated != now.updated, e.others == old.others:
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

// count tells the targets with a sealed record from the leftovers.
func (l *ledger) count() (targets, leftovers int) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	for _, e := range l.entries {
		if e.trust == inherited {
			leftovers++
		} else if !e.gone() {
			targets++
		}
	}
	return targets, leftovers
}
