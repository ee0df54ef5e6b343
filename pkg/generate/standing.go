package generate

import (
	"time"

	"github.com/understudy/understudy/pkg/catalog"
	"github.com/understudy/understudy/pkg/state"
	"github.com/understudy/understudy/pkg/work"
)

// standing remembers that a synchronized rule has fired for a trigger when no target says so: its
// source is missing, its list is empty, or another unit holds the name.
type standing struct {
	request work.Kept
	// served is the hash of the trigger's UID.
	served uint64
	// until is set while the rule is gone, and may be about to return.
	until time.Time
}

func (r *run) standingFor(p *pass) *standing {
	return &standing{request: p.request, served: hashUID(r.job.Trigger.GetUID())}
}

func (g *Reconciler) stand(unit work.Unit) (standing, bool) {
	g.memory.Lock()
	defer g.memory.Unlock()
	s, found := g.standing[unit]
	return s, found
}

func (g *Reconciler) setStanding(unit work.Unit, s *standing) {
	g.memory.Lock()
	defer g.memory.Unlock()
	if s == nil {
		delete(g.standing, unit)
	} else {
		g.standing[unit] = *s
	}
}

func (g *Reconciler) standingUnits(chosen func(catalog.RuleID) bool) []work.Unit {
	g.memory.Lock()
	defer g.memory.Unlock()
	var units []work.Unit
	for unit := range g.standing {
		if chosen(unit.Rule) {
			units = append(units, unit)
		}
	}
	return units
}

// Owe adds the standing units to the state, and forgets those whose rule has not returned in time.
func (g *Reconciler) Owe(snapshot *state.Snapshot) {
	g.memory.Lock()
	defer g.memory.Unlock()
	for unit, s := range g.standing {
		_, rule := g.Catalog.Rule(unit.Rule)
		switch {
		case s.until.IsZero() || rule != nil:
			snapshot.Owe(unit, s.request, true)
		case time.Now().After(s.until):
			delete(g.standing, unit)
		}
	}
}

// remembered is whether the state has to say which triggers a rule has served. A pass over the existing
// ones finds them all again at each start.
func remembered(rule *catalog.Rule) bool {
	return rule != nil && rule.Generate != nil && rule.Generate.Synchronize && !rule.OnExisting
}

// Remembers is whether the state has to say that a unit has been served.
func (g *Reconciler) Remembers(unit work.Unit) bool {
	_, rule := g.Catalog.Rule(unit.Rule)
	return remembered(rule) && g.Holds(unit, "")
}

// RecordServed adds to the state the triggers that synchronized rules have targets for.
func (g *Reconciler) RecordServed(snapshot *state.Snapshot) {
	for _, p := range g.Catalog.Policies() {
		for _, rule := range p.Rules {
			if !remembered(rule) {
				continue
			}
			if served := g.ledger.served(rule.ID); len(served) > 0 {
				stored := snapshot.Rule(rule.ID.Value())
				stored.Served = stored.Served.With(served)
			}
		}
	}
}
