package model

import "slices"

// absent is the content of a target that does not exist.
const absent = ""

// allowed lists the contents that a target may have once the controller is done. found has what all
// the unit's targets do hold.
func (m *model) allowed(p, t, i int, found []string) []string {
	r, u := m.rules[p], &m.units[p][t]
	c, wanted := u.targets[i], m.wanted(p, t, i)
	switch {
	case !r.sync && (c.owed == no || c.held != absent && !r.overwrites() && !m.restoring), !m.policies[p].existed():
		return []string{c.held}
	case !r.sync && c.owed == yes && wanted && c.held == absent:
		return m.renderings(p, t, i)
	case !r.sync:
		return append(m.renderings(p, t, i), c.held)

	case wanted && (u.served > maybe || u.served == maybe && m.anyWanted(p, t, found)):
		return []string{m.rendering(p, t, i)}
	case wanted, !r.keeps(), m.policies[p].now().exists && !c.stranded:
		return []string{absent}
	}
	// The target was let go, in whatever state the controller had got it to.
	contents := []string{c.held}
	if u.stirred {
		contents = append(contents, m.renderings(p, t, i)...)
	}
	if !c.doomed.IsZero() {
		contents = append(contents, absent)
	}
	return contents
}

// anyWanted is whether a target shows that the trigger was served. It then has to have them all.
func (m *model) anyWanted(p, t int, found []string) bool {
	for i, content := range found {
		if content != absent && m.wanted(p, t, i) {
			return true
		}
	}
	return false
}

// renderings lists what the rule makes of any states that its inputs had in this round.
func (m *model) renderings(p, t, i int) []string {
	var contents []string
	r := m.rules[p]
	for _, policy := range m.policies[p] {
		for _, trigger := range m.triggers[t] {
			for _, source := range m.sources[i] {
				if policy.exists && trigger.on && r.takes(source) {
					contents = append(contents, r.render(policy, trigger, source))
				}
			}
		}
	}
	slices.Sort(contents)
	return slices.Compact(contents)
}

func (m *model) rendering(p, t, i int) string {
	return m.rules[p].render(m.policies[p].now(), m.triggers[t].now(), m.sources[i].now())
}

func (r rule) render(policy, trigger, source state) string {
	if r.method == data {
		return valueKey + "=" + policy.value + "." + trigger.value
	}
	return valueKey + "=" + source.value
}

// tampered is the content that a user's edit leaves in a target.
func (e event) tampered() string {
	if e.verb == rekeyTarget {
		return strayKey + "=" + e.value
	}
	return valueKey + "=" + e.value
}

// writes is how many times the controller had reason to write a target in this round.
func (m *model) writes(p, t, i int) int {
	u := &m.units[p][t]
	c := u.targets[i]
	switch r, ran := m.rules[p], u.stirred || c.owed > no; {
	case !ran && !r.sync && !m.restoring:
		return 0
	case ran && (c.behind || c.unclaimed) && r.overwrites():
		return c.causes + 1
	case ran && c.held == absent:
		return max(c.causes, 1)
	}
	return c.causes
}

// settle takes in what a unit's targets hold at the end of a round, which decides what was open.
func (m *model) settle(p, t int, found []string) {
	r, u := m.rules[p], &m.units[p][t]
	for i := range u.targets {
		c := &u.targets[i]
		c.held = found[i]
		c.behind = c.held != absent && (!m.wanted(p, t, i) || c.held != m.rendering(p, t, i))
		c.stranded = c.stranded && c.held != absent && !m.wanted(p, t, i)
		switch {
		case !m.live(p, t) || !m.awaitsSource(p):
			c.owed = no
		case c.held != absent:
			c.owed = min(c.owed, maybe)
		}
	}
	if u.served != maybe {
		return
	}
	if m.anyWanted(p, t, found) {
		u.served = inherited
	} else if slices.ContainsFunc(m.sources[:len(found)], func(s timeline) bool { return r.takes(s.now()) }) {
		u.served = no
	}
}
