package model

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"pgregory.net/rapid"
)

// The number of policies, triggers and sources in a history.
const (
	policyCount  = 2
	triggerCount = 3
	sourceCount  = 3
)

// history is a list of changes to objects that no other history touches.
type history struct {
	seed        int
	triggerKind kind
	rules       [policyCount]rule
	rounds      [][]step
}

type method string

const (
	data      method = "data"
	clone     method = "clone"
	cloneList method = "cloneList"
)

// rule is what stays the same over the edits and lives of one policy.
type rule struct {
	cel                    bool
	method                 method
	targetKind             kind
	sync, orphan, existing bool
	// precondition makes a classic rule choose its triggers by a precondition, not by its selector.
	precondition bool
}

// targetCount is how many targets one trigger can have. The nth target of a cloning rule is a copy of
// the nth source.
func (r rule) targetCount() int {
	if r.method == cloneList {
		return sourceCount
	}
	return 1
}

func (r rule) String() string {
	words := []string{"classic", string(r.method), r.targetKind.name}
	if r.cel {
		words[0] = "CEL"
	}
	for word, set := range map[string]bool{"sync": r.sync, "orphan": r.orphan, "generateExisting": r.existing, "precondition": r.precondition} {
		if set {
			words = append(words, word)
		}
	}
	slices.Sort(words[3:])
	return strings.Join(words, " ")
}

type verb string

const (
	createPolicy   verb = "create policy"
	editPolicy     verb = "edit policy"
	annotatePolicy verb = "annotate policy"
	deletePolicy   verb = "delete policy"
	// replacePolicy deletes a policy and creates it again at once.
	replacePolicy verb = "replace policy"

	createTrigger   verb = "create trigger"
	editTrigger     verb = "edit trigger"
	annotateTrigger verb = "annotate trigger"
	deleteTrigger   verb = "delete trigger"
	// The refused requests pass Kyverno's webhook and are never stored.
	refuseCreate verb = "refuse to create trigger"
	refuseDelete verb = "refuse to delete trigger"

	createSource verb = "create source"
	editSource   verb = "edit source"
	deleteSource verb = "delete source"

	editTarget   verb = "edit target"
	rekeyTarget  verb = "rekey target"
	deleteTarget verb = "delete target"

	// dropGadgets is not drawn: it is how a history learns that the CRD of that kind was removed.
	dropGadgets verb = "drop every Gadget"
)

func (v verb) concerns(noun string) bool { return strings.HasSuffix(string(v), noun) }

// step is one change. A target is addressed by all three numbers.
type step struct {
	verb                    verb
	policy, trigger, source int
	// on is whether a trigger matches afterwards, or a source is in the list.
	on bool
	// wait is the pause before the step, as a weight among those of its round.
	wait int
}

func (s step) String() string {
	switch {
	case s.verb.concerns("policy"):
		return fmt.Sprintf("%s p%d", s.verb, s.policy)
	case s.verb == createTrigger, s.verb == editTrigger:
		return fmt.Sprintf("%s t%d, matching=%t", s.verb, s.trigger, s.on)
	case s.verb.concerns("trigger"):
		return fmt.Sprintf("%s t%d", s.verb, s.trigger)
	case s.verb == createSource, s.verb == editSource:
		return fmt.Sprintf("%s s%d, listed=%t", s.verb, s.source, s.on)
	case s.verb.concerns("source"):
		return fmt.Sprintf("%s s%d", s.verb, s.source)
	case s.verb.concerns("target"):
		return fmt.Sprintf("%s %d of p%d and t%d", s.verb, s.source, s.policy, s.trigger)
	}
	return string(s.verb)
}

// event is a step that has been taken.
type event struct {
	step
	// value is what the step wrote. No two events of a history have the same.
	value string
	// The change was stored between from and to.
	from, to time.Time
}

// drawHistory returns the history of a seed. More rounds leave the earlier ones as they are.
func drawHistory(seed, rounds int) history {
	h := rapid.Custom(func(t *rapid.T) history {
		h := history{triggerKind: pick(t, namespaces, configMaps, widgets)}
		for i := range h.rules {
			h.rules[i] = drawRule(t)
		}
		exists := map[string]bool{}
		for range rounds {
			var steps []step
			for range pick(t, 4, 8, 12, 16) {
				steps = append(steps, drawStep(t, h.rules, exists))
			}
			h.rounds = append(h.rounds, steps)
		}
		return h
	}).Example(seed)
	h.seed = seed
	return h
}

func drawRule(t *rapid.T) rule {
	r := rule{
		cel: pick(t, false, true), method: pick(t, data, data, clone, cloneList), targetKind: secrets,
		sync: pick(t, true, true, false), existing: pick(t, false, false, true),
	}
	r.orphan = r.sync && pick(t, false, false, true)
	r.precondition = !r.cel && pick(t, false, true)
	if r.method == data {
		r.targetKind = pick(t, configMaps, secrets, gadgets)
	}
	return r
}

// drawStep draws a step that is possible with the objects that exist, and updates them.
func drawStep(t *rapid.T, rules [policyCount]rule, exists map[string]bool) step {
	s := step{
		policy: below(t, policyCount), trigger: below(t, triggerCount), source: pick(t, 0, below(t, sourceCount)),
		on: pick(t, true, true, true, false), wait: pick(t, 0, 0, 1, 10),
	}
	choose := func(name string, creating, changing []verb) {
		if exists[name] {
			s.verb = pick(t, changing...)
		} else {
			s.verb = pick(t, creating...)
		}
		exists[name] = !slices.Contains([]verb{deletePolicy, deleteTrigger, deleteSource, refuseCreate}, s.verb)
	}
	r, policy, trigger := rules[s.policy], fmt.Sprint("p", s.policy), fmt.Sprint("t", s.trigger)
	noun := pick(t, "policy", "trigger", "trigger", "trigger", "source", "source", "target", "target")
	switch {
	case noun == "source" && r.method != data:
		choose(fmt.Sprint("s", s.source), []verb{createSource}, []verb{editSource, editSource, editSource, deleteSource})
	case noun == "policy", noun != "trigger" && !exists[policy] && pick(t, true, false):
		edit := editPolicy
		if r.method != data {
			edit = annotatePolicy
		}
		choose(policy, []verb{createPolicy}, []verb{edit, edit, annotatePolicy, replacePolicy, deletePolicy})
	case noun == "target" && (exists[trigger] || !r.sync):
		s.verb, s.source = pick(t, editTarget, rekeyTarget, deleteTarget, deleteTarget), s.source%r.targetCount()
	default:
		choose(trigger,
			[]verb{createTrigger, createTrigger, createTrigger, createTrigger, refuseCreate},
			[]verb{editTrigger, editTrigger, editTrigger, annotateTrigger, annotateTrigger, deleteTrigger, deleteTrigger, refuseDelete})
	}
	return s
}

func pick[T any](t *rapid.T, options ...T) T { return options[below(t, len(options))] }

// below draws evenly. rapid's integers favour small values, and its booleans favour neither.
func below(t *rapid.T, limit int) int {
	n := 0
	for _, bit := range rapid.SliceOfN(rapid.Bool(), 10, 10).Draw(t, "bits") {
		if n *= 2; bit {
			n++
		}
	}
	return n % limit
}
