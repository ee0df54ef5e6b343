package model

import (
	"slices"
	"time"
)

// This file says what each change means for one unit. The timelines already hold the change.

func (m *model) policyChanged(p, t int, e event) {
	r, u := m.rules[p], &m.units[p][t]
	if e.verb == deletePolicy || e.verb == replacePolicy {
		inGrace := e.verb == replacePolicy && !m.disturbed && e.to.Sub(e.from) < policyGrace
		u.servedBefore, u.formerly = no, r.sync && u.stirred
		u.lapse(e, !r.keeps() && !inGrace)
	}
	switch e.verb {
	case createPolicy, replacePolicy:
		m.policyCreated(p, t, e)
	case editPolicy:
		if r.overwrites() {
			u.cause()
		}
		if !r.sync && r.existing && m.live(p, t) {
			m.fire(p, t, maybe)
		}
	}
}

func (m *model) policyCreated(p, t int, e event) {
	r, u := m.rules[p], &m.units[p][t]
	u.cause()
	if m.disturbed && r.overwrites() {
		m.replayStale(p, t, e)
	}
	for i := range u.targets {
		c := &u.targets[i]
		if !r.sync || c.held == absent && !u.stirred {
			continue
		}
		if c.stranded = r.keeps(); !m.wanted(p, t, i) {
			c.doom(e.from)
		}
		switch {
		case m.wanted(p, t, i) && c.held != absent && c.doomed.IsZero():
			m.fire(p, t, inherited)
		case m.live(p, t):
			m.fire(p, t, maybe)
		}
	}
	switch matched := slices.ContainsFunc(m.triggers[t], func(s state) bool { return s.on }); {
	case !m.live(p, t) && r.existing && matched:
		// The controller may not know yet that the trigger no longer matches.
		m.fire(p, t, maybe)
		u.lapse(e, r.sync)
	case !m.live(p, t):
	case r.existing:
		m.fire(p, t, yes)
	case u.formerly, m.orderIsLost(m.triggers[t].now().written, e):
		m.fire(p, t, maybe)
	}
}

// replayStale takes in that a controller whose watch lags meets a new policy first, and only then the
// changes that the trigger has had in this round.
func (m *model) replayStale(p, t int, e event) {
	r, u, states := m.rules[p], &m.units[p][t], m.triggers[t]
	for i, before := range states[:len(states)-1] {
		if !before.on {
			continue
		}
		u.cause()
		for target := range u.targets {
			if r.sync && !states[i+1].on {
				u.targets[target].doom(e.from)
			}
		}
	}
}

func (m *model) triggerChanged(p, t int, e event) {
	r, u, states := m.rules[p], &m.units[p][t], m.triggers[t]
	before, now := states[len(states)-2], states.now()
	switch {
	case !m.policies[p].existed():
		return
	case !now.on:
		u.lapse(e, r.sync && before.on)
		return
	}
	changes := e.verb == createTrigger || r.overwrites() && (!before.on || e.verb == editTrigger && r.method == data)
	for i := range u.targets {
		// Any update can be the one that first calls for a target.
		if c := &u.targets[i]; changes || c.held == absent && u.served < inherited && c.owed < yes {
			c.causes++
		}
	}
	if !m.policies[p].now().exists {
		// The controller may not know yet that the policy has gone. What it makes then goes when it does.
		m.fire(p, t, maybe)
		u.lapse(e, !r.keeps())
		return
	}
	// Without a request, an update that is missed is made up for only if it left something to see: a
	// trigger that matches, did not before, and has no targets.
	held := slices.ContainsFunc(u.targets, func(c target) bool { return c.held != absent })
	unseen := !m.beside && m.disturbed && states[0].created == now.created && (states[0].on || held && !r.sync)
	switch {
	case r.sync && r.existing:
		m.fire(p, t, yes)
	case unseen, m.orderIsLost(m.policies[p].now().created, e):
		m.fire(p, t, max(maybe, u.servedBefore))
	default:
		m.fire(p, t, yes)
	}
}

func (m *model) sourceChanged(p, t int, e event) {
	r, u, states := m.rules[p], &m.units[p][t], m.sources[e.source]
	c := &u.targets[e.source]
	switch {
	case r.takes(states.now()):
		if r.overwrites() {
			c.causes++
		}
	case !r.takes(states[len(states)-2]):
	case r.sync:
		// That goes for a copy that is yet to be made from a cache, too.
		c.doom(e.from)
		u.loseEvidence()
	case r.method == cloneList:
		// A missing source is waited for, but a list is taken as it is.
		c.owed = min(c.owed, maybe)
	}
}

func (m *model) targetChanged(p, t int, e event) {
	r, u := m.rules[p], &m.units[p][t]
	c := &u.targets[e.source]
	if r.overwrites() || c.owed > no {
		c.causes++
	}
	if e.verb == editTarget || e.verb == rekeyTarget {
		c.held = e.tampered()
		return
	}
	// A run that was asked for earlier may have come before this.
	c.held, c.owed = absent, min(c.owed, maybe)
	if requested := m.beside && !r.cel && e.verb == deleteTarget; m.disturbed && !requested {
		u.loseEvidence()
	}
}

// fire takes in that the rule runs for the trigger, or may.
func (m *model) fire(p, t int, sure certainty) {
	r, u := m.rules[p], &m.units[p][t]
	u.stirred = true
	if r.sync {
		u.served = max(u.served, sure)
		return
	}
	for i := range u.targets {
		c := &u.targets[i]
		if r.method == cloneList && !m.sources[i].now().on {
			c.owed = max(c.owed, maybe)
		} else {
			c.owed = max(c.owed, sure)
		}
	}
}

// orderIsLost is whether a controller that missed both events cannot tell which came first. Objects
// give their times in whole seconds.
func (m *model) orderIsLost(first, second event) bool {
	return !m.beside && m.disturbed && first.to.Unix() >= second.from.Unix()
}

// lapse takes in that the rule has stopped applying to the trigger.
func (u *unit) lapse(e event, deletes bool) {
	u.served = no
	for i := range u.targets {
		c := &u.targets[i]
		c.owed = min(c.owed, maybe)
		if deletes && (c.held != absent || u.stirred) {
			c.doom(e.from)
		}
	}
}

// loseEvidence takes in that the last sign of the trigger having been served may have gone.
func (u *unit) loseEvidence() {
	if u.served == inherited {
		u.served = maybe
	}
	if u.servedBefore == inherited {
		u.servedBefore = maybe
	}
}

func (u *unit) cause() {
	for i := range u.targets {
		u.targets[i].causes++
	}
}

func (c *target) doom(at time.Time) {
	if c.doomed.IsZero() {
		c.doomed = at
	}
}
