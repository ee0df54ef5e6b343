// Package state keeps, in one ConfigMap, the little that a new leader cannot learn from policies,
// triggers and targets: how far each rule has come, the work that it still owes, and the key that
// seals records.
package state

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/understudy/understudy/pkg/catalog"
	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/work"
)

const (
	// A rule's debts are listed one by one up to these bounds. Past them only their triggers are kept.
	maxDebts   = 256
	debtBudget = 128 << 10
	// maxSize leaves a margin to the limit of a ConfigMap, which is 1 MiB.
	maxSize = 900 << 10
)

// Snapshot is the stored state.
type Snapshot struct {
	rules map[catalog.RuleName]*Rule
}

// Rule is what is known of one rule.
type Rule struct {
	Kind   string `json:"kind"`
	Policy string `json:"policy"`
	Name   string `json:"rule,omitempty"`

	// UID is the policy's. Since and Progress hold for that policy only.
	UID types.UID `json:"uid,omitempty"`
	// Since is when the rule began. Triggers that changed later have fired it.
	Since    cluster.Moment      `json:"since,omitzero"`
	Progress map[string]Progress `json:"progress,omitempty"`

	Debts []Debt `json:"debts,omitempty"`
	// Owed has the triggers of debts that are too many to list, and Repass stands for those of the pass
	// over existing triggers.
	Owed   Triggers `json:"owed,omitempty"`
	Repass bool     `json:"repass,omitempty"`
	// Unstored counts the firings that have yet to be done and need a payload, which is never stored.
	Unstored int `json:"unstored,omitempty"`
	// Served has the triggers that a synchronized rule has targets for, where requests fire it. If all of
	// a trigger's are deleted while no controller runs, nothing else says that they were there.
	Served Triggers `json:"served,omitempty"`

	Health Health `json:"health,omitzero"`
}

// Progress is how far a rule has come with one resource.
type Progress struct {
	// Mark is the latest change that has fired the rule.
	Mark cluster.Moment `json:"mark,omitzero"`
	// Passed is the policy's generation for which the existing triggers have fired it.
	Passed int64 `json:"passed,omitempty"`
}

// Debt is a trigger for which a rule has to run again, though no target or request says so.
type Debt struct {
	Group     string    `json:"group,omitempty"`
	Kind      string    `json:"kind,omitempty"`
	Namespace string    `json:"namespace,omitempty"`
	Name      string    `json:"name,omitempty"`
	Request   work.Kept `json:"request,omitzero"`
	// Matched means that the request is known to have matched the rule.
	Matched bool `json:"matched,omitempty"`
}

// Trigger names the debt's trigger. It is zero for a rule that runs without one.
func (d Debt) Trigger() cluster.Ref {
	if d.Kind == "" {
		return cluster.Ref{}
	}
	return cluster.NewRef(schema.GroupKind{Group: d.Group, Kind: d.Kind}, d.Namespace, d.Name)
}

// Health is for people. The controller never reads it back.
type Health struct {
	// Waiting counts the triggers that are queued and have no UpdateRequest.
	Waiting int `json:"waiting,omitempty"`
	Failing int `json:"failing,omitempty"`
	// Oldest is when the longest wait or failure began.
	Oldest time.Time `json:"oldest,omitzero"`
	// Cause is the commonest failure.
	Cause string `json:"cause,omitempty"`
}

// Began notes the start of a wait.
func (h *Health) Began(at time.Time) {
	if h.Oldest.IsZero() || at.Before(h.Oldest) {
		h.Oldest = at.UTC().Truncate(time.Second)
	}
}

// NewSnapshot makes an empty snapshot.
func NewSnapshot() *Snapshot { return &Snapshot{rules: map[catalog.RuleName]*Rule{}} }

// Rule finds a rule's entry, or adds an empty one.
func (s *Snapshot) Rule(name catalog.RuleName) *Rule {
	if s.rules[name] == nil {
		s.rules[name] = &Rule{Kind: name.Policy.Kind, Policy: name.Policy.Key(), Name: name.Rule}
	}
	return s.rules[name]
}

// Rules returns every entry.
func (s *Snapshot) Rules() map[catalog.RuleName]*Rule { return s.rules }

// Owe adds a debt.
func (s *Snapshot) Owe(unit work.Unit, request work.Kept, matched bool) {
	rule, trigger := s.Rule(unit.Rule.Value()), unit.Trigger
	rule.Debts = append(rule.Debts, Debt{trigger.Kind().Group, trigger.Kind().Kind, trigger.Namespace, trigger.Name, request, matched})
}

func (r *Rule) sumUp() {
	var triggers []cluster.Ref
	for _, debt := range r.Debts {
		if debt.Request.Operation == "" && !debt.Matched {
			r.Repass = true
		} else {
			triggers = append(triggers, debt.Trigger())
		}
	}
	r.Debts, r.Owed = nil, r.Owed.With(TriggersOf(triggers))
}

// encode gives equal text for equal snapshots. To fit a ConfigMap it leaves out served triggers, the
// largest set first, but never a debt.
func (s *Snapshot) encode() (string, error) {
	rules := slices.SortedFunc(maps.Values(s.rules), func(a, b *Rule) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Policy, b.Policy), cmp.Compare(a.Name, b.Name))
	})
	budget := debtBudget
	for _, rule := range rules {
		if len(rule.Debts) > maxDebts {
			rule.sumUp()
		}
		slices.SortFunc(rule.Debts, func(a, b Debt) int {
			return cmp.Or(a.Trigger().Compare(b.Trigger()), cmp.Compare(a.Request.Operation, b.Request.Operation))
		})
		if text, _ := json.Marshal(rule.Debts); len(text) > budget {
			rule.sumUp()
		} else {
			budget -= len(text)
		}
	}
	text, _ := json.Marshal(rules) // Strings and numbers always encode.
	excess := len(text) - maxSize
	if excess <= 0 {
		return string(text), nil
	}
	for _, rule := range slices.SortedStableFunc(slices.Values(rules), func(a, b *Rule) int { return len(b.Served) - len(a.Served) }) {
		if excess > 0 {
			excess -= base64.StdEncoding.EncodedLen(len(rule.Served))
			rule.Served = nil
		}
	}
	if excess > 0 {
		return "", errors.New("too much work is owed for one ConfigMap to hold")
	}
	text, _ = json.Marshal(rules)
	return string(text), nil
}

func decode(text string) (*Snapshot, error) {
	var rules []*Rule
	if err := json.Unmarshal([]byte(text), &rules); err != nil {
		return nil, err
	}
	snapshot := NewSnapshot()
	for _, rule := range rules {
		if rule != nil {
			snapshot.rules[catalog.RuleName{Policy: catalog.ParseID(rule.Kind, rule.Policy), Rule: rule.Name}] = rule
		}
	}
	return snapshot, nil
}
