// Package plan shows what policies would do to a cluster. It runs the real engine once, with a writer
// that only records.
package plan

import (
	"cmp"
	"iter"
	"slices"

	"github.com/understudy/understudy/pkg/catalog"
	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/installation"
)

// Action is what would be done to an object.
type Action string

// The actions.
const (
	Create Action = "create"
	// Recreate deletes an object and makes another of its name.
	Recreate Action = "recreate"
	Update   Action = "update"
	// Release lets a target go, and leaves it in place.
	Release Action = "release"
	// Mark changes only Understudy's record or Kyverno's labels.
	Mark   Action = "mark"
	Delete Action = "delete"
)

// actions is in the order of the summary. Of two writes to one object, the earlier action names both.
var actions = []Action{Create, Recreate, Update, Release, Mark, Delete}

// Plan is what would happen. Changes lists the objects.
type Plan struct {
	Controller installation.Controller `json:"controller"`
	Summary    map[Action]int          `json:"summary"`
	// Problems are what the rules would fail at.
	Problems []Problem `json:"problems"`
	// Notes say what the plan leaves out, or what may keep it from coming true.
	Notes []string `json:"notes"`

	drafts []namedDraft
}

type namedDraft struct {
	draftKey
	draft
}

// Change is all that would be done to one object.
type Change struct {
	Action      Action  `json:"action"`
	APIVersion  string  `json:"apiVersion"`
	Kind        string  `json:"kind"`
	Namespace   string  `json:"namespace,omitempty"`
	Name        string  `json:"name"`
	Subresource string  `json:"subresource,omitempty"`
	Causes      []Cause `json:"causes"`
	// Diff is a unified diff of the content, as YAML. Masked means that its values are hidden.
	Diff   string `json:"diff,omitempty"`
	Masked bool   `json:"masked,omitempty"`
}

// Rule names a rule. It is empty for a TTL.
type Rule struct {
	PolicyKind string `json:"policyKind,omitempty"`
	Policy     string `json:"policy,omitempty"`
	Rule       string `json:"rule,omitempty"`
}

func ruleNamed(name catalog.RuleName) Rule {
	return Rule{name.Policy.Kind, name.Policy.Key(), name.Rule}
}

func ruleOf(cause cluster.Cause) Rule { return Rule{cause.Kind, cause.Policy, cause.Rule} }

func (r Rule) String() string {
	if r.Policy == "" {
		return "TTL"
	}
	return catalog.RuleName{Policy: catalog.ParseID(r.PolicyKind, r.Policy), Rule: r.Rule}.String()
}

func (r Rule) compare(other Rule) int {
	return cmp.Or(cmp.Compare(r.PolicyKind, other.PolicyKind), cmp.Compare(r.Policy, other.Policy), cmp.Compare(r.Rule, other.Rule))
}

// Cause is one reason for a change.
type Cause struct {
	Rule
	Reason string `json:"reason"`
}

// Problem is one thing that a rule would fail at.
type Problem struct {
	Rule
	Trigger string `json:"trigger,omitempty"`
	Message string `json:"message"`
}

// Empty is whether nothing would change.
func (p *Plan) Empty() bool { return len(p.drafts) == 0 }

// Changes lists the changes by rule and name. It makes each diff as it goes, and keeps none.
func (p *Plan) Changes() iter.Seq[Change] {
	return func(yield func(Change) bool) {
		var diffs differ
		for _, d := range p.drafts {
			change := Change{
				Action: d.action, APIVersion: d.resource.GVR().GroupVersion().String(), Kind: d.resource.Kind,
				Namespace: d.ref.Namespace, Name: d.ref.Name, Subresource: d.subresource,
			}
			masked := isSecret(d.resource)
			for _, cause := range d.causes {
				change.Causes, masked = append(change.Causes, Cause{ruleOf(cause), cause.Reason}), masked || cause.Secret
			}
			if d.hasDiff() && d.after != nil {
				change.Diff, change.Masked = diffs.diff(d.before, d.after, masked), masked
			}
			if !yield(change) {
				return
			}
		}
	}
}

func (d draft) hasDiff() bool {
	return d.action == Create || d.action == Recreate || d.action == Update
}

// finish puts the plan in an order that does not depend on which worker came first.
func (p *Plan) finish() {
	p.Summary = map[Action]int{}
	for _, action := range actions {
		p.Summary[action] = 0
	}
	for _, d := range p.drafts {
		p.Summary[d.action]++
		slices.SortFunc(d.causes, func(a, b cluster.Cause) int {
			return cmp.Or(ruleOf(a).compare(ruleOf(b)), cmp.Compare(a.Reason, b.Reason))
		})
	}
	slices.SortFunc(p.drafts, func(a, b namedDraft) int {
		if order := ruleOf(a.causes[0]).compare(ruleOf(b.causes[0])); order != 0 {
			return order
		}
		return cmp.Or(a.ref.Compare(b.ref), cmp.Compare(a.subresource, b.subresource))
	})
	slices.SortFunc(p.Problems, func(a, b Problem) int {
		return cmp.Or(a.compare(b.Rule), cmp.Compare(a.Trigger, b.Trigger), cmp.Compare(a.Message, b.Message))
	})
}
