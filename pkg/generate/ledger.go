package generate

import (
	"slices"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime/schema"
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
	// targets counts the objects with a sealed record, and leftovers the others.
	targets, leftovers atomic.Int64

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

// wakeAll queues the units that have targets, of some rules.
func (l *ledger) wakeAll(chosen func(catalog.RuleID) bool) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	for rule, triggers := range l.byUnit {
		if chosen(rule) {
			for trigger := range triggers {
				l.wake(work.Unit{Rule: rule, Trigger: trigger}, queue.Bulk)
			}
		}
	}
}

// triggerOf finds by its UID a trigger for which a rule has targets.
func (l *ledger) triggerOf(rule catalog.RuleID, uid types.UID) (cluster.Ref, bool) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	wanted := hashUID(uid)
	for trigger, entries := range l.byUnit[rule] {
		if entries[0].served == wanted {
			return trigger, true
		}
	}
	return cluster.Ref{}, false
}

// versions has the resourceVersion of each object of a kind.
func (l *ledger) versions(kind schema.GroupKind) map[cluster.Ref]string {
	l.mu.RLock()
	defer l.mu.RUnlock()
	versions := map[cluster.Ref]string{}
	for ref, e := range l.entries {
		if ref.Kind() == kind {
			versions[ref] = e.version
		}
	}
	return versions
}

// kinds are those that have an entry.
func (l *ledger) kinds() sets.Set[schema.GroupKind] {
	l.mu.RLock()
	defer l.mu.RUnlock()
	kinds := sets.New[schema.GroupKind]()
	for ref := range l.entries {
		kinds.Insert(ref.Kind())
	}
	return kinds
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
		l.count(old, -1)
		l.index(old, func(entries []*entry) []*entry {
			return slices.DeleteFunc(entries, func(e *entry) bool { return e == old })
		})
	}
	if e != nil && e.trust != foreign {
		l.entries[e.ref] = e
		l.count(e, 1)
		l.index(e, func(entries []*entry) []*entry { return append(entries, e) })
	}
	if e == nil || e.trust == foreign || e.vacant {
		for claimant := range l.claims[ref] {
			l.wake(claimant, queue.Live)
		}
		delete(l.claims, ref)
	}
}

func (l *ledger) count(e *entry, delta int64) {
	if e.trust == inherited {
		l.leftovers.Add(delta)
	} else if !e.gone() {
		l.targets.Add(delta)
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
