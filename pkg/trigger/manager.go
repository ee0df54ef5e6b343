// Package trigger watches the objects that rules match, and turns their changes, and those of the
// rules, into units of work.
package trigger

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/understudy/understudy/pkg/catalog"
	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/generate"
	"github.com/understudy/understudy/pkg/report"
	"github.com/understudy/understudy/pkg/state"
	"github.com/understudy/understudy/pkg/work"
)

// maxOptionalWatches is the most resources that a rule gets caches for when they only save reads.
const maxOptionalWatches = 8

// Config connects a Manager.
type Config struct {
	Client   *cluster.Client
	Catalog  *catalog.Catalog
	Runner   *work.Runner
	Reporter *report.Reporter
	// Generate is nil if that controller is off.
	Generate *generate.Reconciler
	// Standalone makes watches fire rules. Otherwise UpdateRequests do.
	Standalone bool
	// Stored is the state as it was found.
	Stored *state.Snapshot
	// Resumes means that the last leader ran standalone too, so that a policy which the state lacks is new.
	Resumes bool
}

// Manager has a watch for each rule.
type Manager struct {
	Config
	ctx     context.Context
	started time.Time

	// changing orders the changes to subscriptions, which are made without mu.
	changing sync.Mutex
	// starting counts the passes that are under way.
	starting atomic.Int64

	mu    sync.RWMutex
	rules map[catalog.RuleID]*ruleWatch
	// dormant has the stored state of rules that have not been seen yet.
	dormant map[catalog.RuleName]*state.Rule
}

// New makes a Manager whose watches run until ctx ends. The catalog must not have started yet.
func New(ctx context.Context, config Config) *Manager {
	m := &Manager{Config: config, ctx: ctx, started: time.Now(), rules: map[catalog.RuleID]*ruleWatch{}, dormant: config.Stored.Rules()}
	config.Catalog.Listen(catalog.Listener{Policy: m.policyChanged, Exceptions: func(p *catalog.Policy) {
		m.Runner.WakePolicy(p.ID)
		m.each(func(w *ruleWatch) {
			if w.rule.Policy == p {
				w.subscribe()
			}
		})
	}})
	context.AfterFunc(ctx, func() { m.each((*ruleWatch).unsubscribe) })
	return m
}

func (m *Manager) all() []*ruleWatch {
	m.mu.RLock()
	defer m.mu.RUnlock()
	watches := make([]*ruleWatch, 0, len(m.rules))
	for _, w := range m.rules {
		watches = append(watches, w)
	}
	return watches
}

func (m *Manager) each(visit func(*ruleWatch)) {
	m.changing.Lock()
	defer m.changing.Unlock()
	for _, w := range m.all() {
		visit(w)
	}
}

func (m *Manager) policyChanged(before, after *catalog.Policy) {
	m.changing.Lock()
	defer m.changing.Unlock()
	id := cmp.Or(after, before).ID
	defer m.Runner.WakePolicy(id)
	if after != nil && after.Err != nil {
		return // Its rules keep their places, and their firings wait, until it is mended.
	}
	var gone, kept []*ruleWatch
	m.mu.Lock()
	for ruleID, w := range m.rules {
		if name := ruleID.Value(); name.Policy == id && (after == nil || after.Rule(name.Rule) == nil) {
			gone = append(gone, w)
			delete(m.rules, ruleID)
		}
	}
	if after != nil {
		isNew := (before == nil || before.Meta.UID != after.Meta.UID) && (m.Resumes || after.Created().After(m.started))
		for name, stored := range m.dormant {
			isNew = isNew && (name.Policy != id || stored.UID != after.Meta.UID)
		}
		for _, rule := range after.Rules {
			if m.rules[rule.ID] == nil {
				m.rules[rule.ID] = &ruleWatch{Manager: m, feeds: map[schema.GroupKind]*feed{}}
			}
			m.rules[rule.ID].follow(rule, m.dormant[rule.ID.Value()], isNew)
			kept = append(kept, m.rules[rule.ID])
		}
	}
	for name := range m.dormant {
		if name.Policy == id {
			delete(m.dormant, name)
		}
	}
	m.mu.Unlock()
	for _, w := range kept {
		w.start()
	}
	for _, w := range gone {
		w.unsubscribe()
	}
}

// Cache finds the watch that holds a unit's trigger, or nil.
func (m *Manager) Cache(unit work.Unit) *cluster.Subscription {
	m.mu.RLock()
	w := m.rules[unit.Rule]
	m.mu.RUnlock()
	if w == nil {
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if f := w.feeds[unit.Trigger.Kind()]; f != nil {
		return f.subscription
	}
	return nil
}

// Refresh follows discovery, and reports the triggers that cannot be watched. It returns whether any
// rule still waits for a kind.
func (m *Manager) Refresh(ctx context.Context) (waiting bool) {
	m.each(func(w *ruleWatch) {
		missing := w.subscribe()
		waiting = waiting || missing
	})
	m.mu.RLock()
	var dormant []catalog.RuleName
	for name := range m.dormant {
		if m.Catalog.Policy(name.Policy) == nil {
			dormant = append(dormant, name)
		}
	}
	m.mu.RUnlock()
	for _, name := range dormant {
		if gone, _ := m.Catalog.Confirm(ctx, name.Policy, nil); gone {
			m.mu.Lock()
			delete(m.dormant, name)
			m.mu.Unlock()
		}
	}
	return waiting
}

// Rescan repeats the passes over existing triggers.
func (m *Manager) Rescan() {
	m.each(func(w *ruleWatch) {
		w.passAlone()
		for _, f := range w.current() {
			if f.ready() {
				f.pass(f.subscription.Objects())
			}
		}
	})
}

// Settled is whether every rule has had its first look at its triggers, or has failed to.
func (m *Manager) Settled() bool {
	for _, w := range m.all() {
		if slices.ContainsFunc(w.current(), func(f *feed) bool { return !f.ready() && f.subscription.Feed().Err() == nil }) {
			return false
		}
	}
	return m.starting.Load() == 0
}

// Record adds each rule's progress to the state.
func (m *Manager) Record(snapshot *state.Snapshot) {
	for _, w := range m.all() {
		w.record(snapshot)
	}
	m.mu.RLock()
	defer m.mu.RUnlock()
	for name, stored := range m.dormant {
		rule := snapshot.Rule(name)
		*rule = *stored
		rule.Debts, rule.Health = slices.Clone(stored.Debts), state.Health{}
	}
}
