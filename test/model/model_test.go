package model

import (
	"slices"
	"time"
)

// policyGrace is how long a deleted policy may take to come back before its targets go.
const policyGrace = 150 * time.Millisecond

// certainty is how sure it is that a rule has to run for a trigger.
type certainty int

const (
	no certainty = iota
	maybe
	// inherited is sure, but only the existence of the targets says so.
	inherited
	yes
)

// model follows one history, and shares no code with the controller. It assumes only that within a
// round the controller may see each object in any state that it had in that round, and that it has
// seen the last one by the end.
type model struct {
	rules [policyCount]rule
	// beside is whether Kyverno's admission controller files requests, which outlast any fault.
	beside bool
	// disturbed is whether a fault may make the controller miss changes in this round.
	disturbed bool
	// restoring is whether this round restores a backup, so that the controller may make a target
	// before the backup brings it.
	restoring bool

	policies [policyCount]timeline
	triggers [triggerCount]timeline
	sources  [sourceCount]timeline
	units    [policyCount][triggerCount]unit
}

// state is one version of a policy, a trigger or a source.
type state struct {
	exists, on bool
	value      string
	// created and written are the events that began the object and this version.
	created, written event
}

// timeline has the states of an object in this round, beginning with the one that the round found.
type timeline []state

func (t timeline) now() state { return t[len(t)-1] }

func (t timeline) existed() bool {
	return slices.ContainsFunc(t, func(s state) bool { return s.exists })
}

// unit is one policy with one trigger.
type unit struct {
	// served is whether a synchronizing rule owes the trigger its targets, and servedBefore is the
	// same at the start of the round.
	served, servedBefore certainty
	// stirred is whether the rule may have run for the trigger in this round.
	stirred bool
	// formerly is whether the last policy of the name may have served the trigger. Its successor may
	// go on doing so.
	formerly bool
	targets  []target
}

type target struct {
	// held is the content that the round found or that a user has written since. It is empty if
	// there was no object, or a user has deleted it.
	held string
	// owed is whether a rule that does not synchronize has yet to create the object if it is missing.
	owed certainty
	// doomed is when a reason to delete the object first arose in this round.
	doomed time.Time
	// stranded marks an object that an earlier policy left behind on purpose. The promises let its
	// successor delete it or leave it, for as long as nothing calls for it.
	stranded bool
	// behind is whether the round found the object different from what its rule renders.
	behind bool
	// unclaimed marks an object from a backup that the controller has not written since. Its labels
	// name a trigger that is no more.
	unclaimed bool
	// causes counts this round's reasons to write the object.
	causes int
}

func newModel(rules [policyCount]rule, beside bool) *model {
	m := &model{rules: rules, beside: beside}
	for _, t := range m.timelines() {
		*t = timeline{{}}
	}
	m.eachUnit(func(p, _ int, u *unit) { u.targets = make([]target, rules[p].targetCount()) })
	return m
}

// begin starts a round.
func (m *model) begin(disturbed bool) {
	m.disturbed, m.restoring = disturbed, false
	for _, t := range m.timelines() {
		*t = timeline{t.now()}
	}
	m.eachUnit(func(p, t int, u *unit) {
		u.servedBefore, u.stirred = u.served, u.served > no
		for i := range u.targets {
			c := &u.targets[i]
			c.doomed, c.causes = time.Time{}, 0
			if c.stranded && m.policies[p].now().exists {
				c.doom(time.Now())
			}
		}
		// A controller that starts may repeat generateExisting.
		if r := m.rules[p]; disturbed && r.existing && !r.sync && m.live(p, t) {
			m.fire(p, t, maybe)
			for i := range u.targets {
				if c := &u.targets[i]; c.held == absent {
					c.causes++
				}
			}
		}
	})
}

// apply takes in an event.
func (m *model) apply(e event) {
	switch e.verb {
	case createPolicy, editPolicy:
		m.policies[e.policy].write(e, e.verb == createPolicy)
	case replacePolicy:
		m.policies[e.policy] = append(m.policies[e.policy], state{})
		m.policies[e.policy].write(e, true)
	case deletePolicy:
		m.policies[e.policy] = append(m.policies[e.policy], state{})
	case createTrigger, editTrigger, annotateTrigger:
		m.triggers[e.trigger].write(e, e.verb == createTrigger)
	case deleteTrigger:
		m.triggers[e.trigger] = append(m.triggers[e.trigger], state{})
	case createSource, editSource:
		m.sources[e.source].write(e, e.verb == createSource)
	case deleteSource:
		m.sources[e.source] = append(m.sources[e.source], state{})
	}
	m.eachUnit(func(p, t int, u *unit) {
		switch r := m.rules[p]; {
		case e.verb == annotatePolicy, e.verb == refuseCreate, e.verb == refuseDelete:
		case e.verb.concerns("policy") && e.policy == p:
			m.policyChanged(p, t, e)
		case e.verb.concerns("trigger") && e.trigger == t:
			m.triggerChanged(p, t, e)
		case e.verb.concerns("source") && r.method != data && e.source < len(u.targets):
			m.sourceChanged(p, t, e)
		case e.verb.concerns("target") && e.policy == p && e.trigger == t, e.verb == dropGadgets && r.targetKind == gadgets:
			m.targetChanged(p, t, e)
		}
	})
}

func (t *timeline) write(e event, creates bool) {
	s := t.now()
	s.written = e
	if creates {
		s.exists, s.created = true, e
	}
	if e.verb != annotateTrigger {
		s.on, s.value = e.on, e.value
	}
	*t = append(*t, s)
}

// restored takes in that every object was deleted and made again from a backup, in any order.
func (m *model) restored() {
	m.restoring = true
	m.eachUnit(func(p, t int, u *unit) {
		r := m.rules[p]
		u.served = no
		for i := range u.targets {
			c := &u.targets[i]
			c.doomed, c.owed, c.unclaimed = time.Time{}, no, c.held != absent
			// The policy, the trigger and the source each have a new UID.
			c.causes = 3
			if r.sync && c.held != absent && m.wanted(p, t, i) {
				u.served = inherited
			}
		}
		if m.live(p, t) {
			m.fire(p, t, maybe)
			// Without synchronization a list is taken as it is, and the sources may be restored last.
			if r.existing && (r.sync || r.method != cloneList) {
				m.fire(p, t, yes)
			}
		}
	})
}

func (m *model) live(p, t int) bool { return m.policies[p].now().exists && m.triggers[t].now().on }

func (m *model) wanted(p, t, i int) bool { return m.live(p, t) && m.rules[p].takes(m.sources[i].now()) }

// takes is whether the rule has a target to make when the source is in that state.
func (r rule) takes(source state) bool {
	return r.method == data || r.method == clone && source.exists || source.on
}

// overwrites is whether a run of the rule may change a target that exists. Kyverno's CEL policies do
// so even if they do not synchronize.
func (r rule) overwrites() bool { return r.sync || r.cel }

// keeps is whether the rule's targets outlive its policy.
func (r rule) keeps() bool {
	return !r.sync || r.orphan || r.method == clone || r.method == cloneList && r.cel
}

// awaitsSource is whether a policy has the one good reason to be failing.
func (m *model) awaitsSource(p int) bool {
	return m.policies[p].now().exists && m.rules[p].method == clone && !m.sources[0].now().exists
}

func (m *model) eachUnit(visit func(p, t int, u *unit)) {
	for p := range policyCount {
		for t := range triggerCount {
			visit(p, t, &m.units[p][t])
		}
	}
}

func (m *model) timelines() []*timeline {
	var all []*timeline
	for _, group := range [][]timeline{m.policies[:], m.triggers[:], m.sources[:]} {
		for i := range group {
			all = append(all, &group[i])
		}
	}
	return all
}
