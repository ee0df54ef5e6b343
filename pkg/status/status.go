// Package status tells how each rule is doing, from what the cluster holds. It never talks to the
// controller, and so also works when that is down.
package status

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/understudy/understudy/pkg/catalog"
	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/installation"
	"github.com/understudy/understudy/pkg/report"
)

// Config says what to look at.
type Config struct {
	Controller installation.Controller
	// Namespace, if set, leaves out the namespaced policies that are elsewhere.
	Namespace string
}

// Status is how the controller and its rules are doing.
type Status struct {
	Controller installation.Controller `json:"controller"`
	Leases     []Lease                 `json:"leases"`
	Rules      []*Rule                 `json:"rules"`
	// Grants are the ClusterRoles that would give the controller the rights that it lacks.
	Grants []Grant `json:"grants"`
	// Notes say what the status leaves out.
	Notes []string `json:"notes"`
}

// State sums up a rule.
type State string

// The states of a rule.
const (
	Ready   State = "Ready"
	Waiting State = "Waiting"
	Failing State = "Failing"
	Paused  State = "Paused"
	// Invalid policies do not compile, and Idle rules need an admission controller that is not there.
	Invalid State = "Invalid"
	Idle    State = "Idle"
	// Gone rules have left targets or requests behind.
	Gone State = "Gone"
)

// Type is what a rule does.
type Type string

// The types of rule.
const (
	Generate Type = "generate"
	Mutate   Type = "mutate"
	Delete   Type = "delete"
)

// Rule is one rule. The CEL kinds and the scheduled ones have one, with no name.
type Rule struct {
	PolicyKind string `json:"policyKind,omitempty"`
	Namespace  string `json:"namespace,omitempty"`
	Policy     string `json:"policy"`
	Rule       string `json:"rule,omitempty"`
	Type       Type   `json:"type,omitempty"`
	State      State  `json:"state"`

	// Targets counts generated objects. Inherited are those of them that have only Kyverno's labels.
	Targets   int `json:"targets"`
	Inherited int `json:"inherited"`
	Waiting   int `json:"waiting"`
	Failing   int `json:"failing"`
	// Owed counts the triggers that the next leader is to run the rule for again.
	Owed int `json:"owed"`
	// Oldest is when the longest wait or failure began, and Cause is the commonest failure.
	Oldest  time.Time `json:"oldest,omitzero"`
	Cause   string    `json:"cause,omitempty"`
	LastRun time.Time `json:"lastRun,omitzero"`
	NextRun time.Time `json:"nextRun,omitzero"`

	// causes counts the messages of the rule's failed UpdateRequests.
	causes map[string]int
}

func (r *Rule) began(at time.Time) {
	if !at.IsZero() && (r.Oldest.IsZero() || at.Before(r.Oldest)) {
		r.Oldest = at.UTC()
	}
}

// reading is one look at a cluster.
type reading struct {
	Config
	client *cluster.Client
	now    time.Time

	// mu guards the rest while targets are counted.
	mu     sync.Mutex
	status Status
	rules  map[catalog.RuleName]*Rule
	// labelled finds a rule by the labels that its targets carry.
	labelled map[labelKey]*Rule
}

// Read looks at a cluster. What the user may not read is left out, with a note.
func Read(ctx context.Context, client *cluster.Client, config Config) (*Status, error) {
	r := &reading{
		Config: config, client: client, now: time.Now(), rules: map[catalog.RuleName]*Rule{}, labelled: map[labelKey]*Rule{},
		status: Status{Controller: config.Controller, Leases: []Lease{}, Rules: []*Rule{}, Notes: []string{}},
	}
	if err := r.readPolicies(ctx); err != nil {
		return nil, fmt.Errorf("reading the policies: %w", err)
	}
	for _, step := range []struct {
		what string
		read func(context.Context) error
	}{
		{"the Leases", r.readLeases}, {"the UpdateRequests", r.readRequests}, {"the controller's state", r.readState},
		{"the Warnings of scheduled policies", r.readWarnings}, {"the targets", r.countTargets},
	} {
		switch err := step.read(ctx); {
		case apierrors.IsForbidden(err):
			r.notef("left out %s: %s", step.what, report.Brief(err))
		case err != nil:
			return nil, fmt.Errorf("reading %s: %w", step.what, err)
		}
	}
	r.conclude()
	return &r.status, nil
}

func (r *reading) notef(format string, args ...any) {
	r.status.Notes = append(r.status.Notes, fmt.Sprintf(format, args...))
}

// rule finds a rule's row. One that no policy has given is Gone; those of an Invalid policy share its row.
func (r *reading) rule(name catalog.RuleName) *Rule {
	if whole := r.rules[catalog.RuleName{Policy: name.Policy}]; whole != nil && whole.State == Invalid {
		return whole
	}
	if r.rules[name] == nil {
		id := name.Policy
		r.rules[name] = &Rule{PolicyKind: id.Kind, Namespace: id.Namespace, Policy: id.Name, Rule: name.Rule, State: Gone, causes: map[string]int{}}
	}
	return r.rules[name]
}

func (r *reading) conclude() {
	for _, rule := range r.rules {
		hidden := r.Namespace != "" && rule.Namespace != "" && rule.Namespace != r.Namespace
		if hidden || rule.State == Gone && rule.Targets+rule.Waiting+rule.Failing == 0 {
			continue
		}
		if rule.Cause == "" && len(rule.causes) > 0 {
			rule.Cause = slices.MaxFunc(slices.Sorted(maps.Keys(rule.causes)), func(a, b string) int { return cmp.Compare(rule.causes[a], rule.causes[b]) })
		}
		if rule.State == Ready && rule.Failing > 0 {
			rule.State = Failing
		} else if rule.State == Ready && rule.Waiting > 0 {
			rule.State = Waiting
		}
		r.status.Rules = append(r.status.Rules, rule)
	}
	slices.SortFunc(r.status.Rules, func(a, b *Rule) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.PolicyKind, b.PolicyKind), cmp.Compare(a.Policy, b.Policy), cmp.Compare(a.Rule, b.Rule))
	})
	r.status.Grants = grantsFor(r.status.Rules)
}
