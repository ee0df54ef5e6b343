package trigger

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/understudy/understudy/pkg/catalog"
	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/policy"
	"github.com/understudy/understudy/pkg/queue"
	"github.com/understudy/understudy/pkg/state"
	"github.com/understudy/understudy/pkg/work"
	"github.com/understudy/understudy/pkg/world"
)

// alone stands for the resource in the progress of a rule that runs without a trigger.
const alone = "-"

// ruleWatch is one rule, across the edits of its policy.
type ruleWatch struct {
	*Manager

	// mu is taken inside a cache's lock, so nothing that takes that is called with it.
	mu sync.Mutex
	// rule changes only under the Manager's changing lock too.
	rule  *catalog.Rule
	feeds map[schema.GroupKind]*feed
	// stored is the rule's part of the state. Its debts and triggers are those that have yet to be queued.
	stored state.Rule
}

// follow takes a new version of the rule, with the state from before this process if there is one.
func (w *ruleWatch) follow(rule *catalog.Rule, found *state.Rule, newPolicy bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	p := rule.Policy
	if w.rule = rule; found != nil {
		w.stored = *found
	}
	if w.stored.UID != p.Meta.UID {
		since := cluster.Moment{Second: p.Created().Unix(), Version: p.Changed.Version}
		if p.Meta.Generation > 1 && !newPolicy {
			since = p.Changed // The rule may have come with any edit, and nothing says which.
		}
		w.stored.UID, w.stored.Since, w.stored.Progress = p.Meta.UID, since, nil
	}
	if w.stored.Progress == nil {
		w.stored.Progress = map[string]state.Progress{}
	}
}

func synchronized(rule *catalog.Rule) bool { return rule.Generate != nil && rule.Generate.Synchronize }

// passes is whether a rule makes a pass over existing triggers.
func passes(rule *catalog.Rule) bool {
	return rule.OnExisting && (rule.Mutate == nil || !rule.Mutate.Triggerless)
}

func (w *ruleWatch) start() {
	w.mu.Lock()
	rule := w.rule
	for _, debt := range w.stored.Debts {
		request, _ := debt.Request.Request()
		firing := &work.Firing{Occasion: policy.Requested, Request: &request, At: time.Now(), Owed: true}
		if request.Operation == "" {
			firing.Occasion, firing.Served = policy.Existing, debt.Matched
		} else if debt.Matched {
			firing.Occasion = policy.Repair
		}
		if unit := (work.Unit{Rule: rule.ID, Trigger: debt.Trigger()}); debt.Request.Lacks(rule.Reads) {
			w.Reporter.Observe(unit, work.ErrRequestLost)
		} else {
			w.Runner.Fire(unit, firing, queue.Bulk)
		}
	}
	if w.stored.Unstored > 0 {
		w.Reporter.Tell(rule.ID, fmt.Errorf("the last leader had yet to finish with %d of the rule's requests, such as deletions, whose objects are no longer known", w.stored.Unstored))
	}
	w.stored.Debts, w.stored.Unstored = nil, 0
	w.mu.Unlock()
	w.passAlone()
	w.subscribe()
}

// passAlone makes the pass of a rule that needs no trigger for it.
func (w *ruleWatch) passAlone() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if rule := w.rule; rule.Mutate != nil && rule.Mutate.Triggerless && rule.OnExisting && rule.Idle == nil {
		w.Runner.Fire(work.Unit{Rule: rule.ID}, w.existing(rule, alone), queue.Bulk)
		w.stored.Progress[alone], w.stored.Repass = state.Progress{Passed: rule.Policy.Meta.Generation}, false
	}
}

// existing is a firing of the pass over a resource's existing objects. The caller holds the lock.
func (w *ruleWatch) existing(rule *catalog.Rule, resource string) *work.Firing {
	firing := &work.Firing{Occasion: policy.Existing, At: time.Now()}
	firing.Rescan = w.stored.Progress[resource].Passed == rule.Policy.Meta.Generation && !w.stored.Repass
	firing.Owed = !firing.Rescan && w.owesPass(rule)
	return firing
}

// owesPass is false for a rule whose pass is repeated at each start anyway.
func (m *Manager) owesPass(rule *catalog.Rule) bool {
	return rule.Mutate != nil || m.Standalone && !synchronized(rule)
}

func (w *ruleWatch) current() []*feed {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Collect(maps.Values(w.feeds))
}

// subscribe brings the feeds into line with the rule, its exceptions and discovery. It returns whether
// the rule names a kind that the cluster lacks.
func (w *ruleWatch) subscribe() (missing bool) {
	if w.ctx.Err() != nil {
		return false
	}
	rule := w.rule
	resources, problem := rule.TriggerResources(w.Client.Served())
	missing = problem != nil
	needed := w.Standalone && rule.OnRequests || synchronized(rule) || passes(rule)
	if !needed {
		problem = nil
	}
	w.mu.Lock()
	behind := len(w.stored.Owed) > 0
	w.mu.Unlock()
	savesReads := rule.OnRequests && len(resources) <= maxOptionalWatches
	// A paused rule is caught up from its mark when it resumes.
	if rule.Idle != nil || !needed && !savesReads && !behind {
		resources, problem = nil, nil
	}
	reads := w.Catalog.Needs(rule)
	wanted := needs{body: reads.Any(policy.Body), oldObject: reads.Any(policy.OldObject)}
	outdated := map[schema.GroupKind]*feed{}
	for _, f := range w.current() {
		outdated[f.resource.GroupKind()] = f
	}
	for _, resource := range resources {
		if !resource.Supports("list") || rule.Policy.ID.Namespace != "" && !resource.Namespaced && !resource.IsNamespace() {
			continue
		}
		f := outdated[resource.GroupKind()]
		delete(outdated, resource.GroupKind())
		if f == nil || f.rule != rule || f.needs != wanted || f.resource.GVR() != resource.GVR() {
			f = w.open(rule, resource, wanted, f)
		}
		// A wildcard takes in many kinds that the account is not meant to see.
		if err := f.subscription.Feed().Err(); needed && apierrors.IsForbidden(err) && len(resources) <= maxOptionalWatches {
			problem = cmp.Or(problem, fmt.Errorf("watching the triggers: %w", err))
		}
	}
	for _, f := range outdated {
		w.drop(f)
	}
	w.Reporter.Problem(rule.ID, "triggers", problem)
	return missing
}

// open starts a feed. The one that it replaces serves until then, so that no event falls between them.
func (w *ruleWatch) open(rule *catalog.Rule, resource world.Resource, wanted needs, replaced *feed) *feed {
	f := &feed{ruleWatch: w, rule: rule, resource: resource, needs: wanted, replaced: replaced}
	w.mu.Lock()
	if replaced != nil && !replaced.synced {
		f.replaced, replaced.replaced, replaced.retired = replaced.replaced, nil, true
		defer replaced.subscription.Close()
	}
	w.mu.Unlock()
	f.register(w.Client.Subscribe(f.interest()))
	return f
}

func (w *ruleWatch) drop(f *feed) {
	w.mu.Lock()
	delete(w.feeds, f.resource.GroupKind())
	replaced := f.replaced
	w.mu.Unlock()
	f.subscription.Close()
	if replaced != nil {
		replaced.subscription.Close()
	}
}

func (w *ruleWatch) unsubscribe() {
	for _, f := range w.current() {
		w.drop(f)
	}
}

func (w *ruleWatch) record(snapshot *state.Snapshot) {
	w.mu.Lock()
	defer w.mu.Unlock()
	stored := &w.stored
	if len(w.feeds) > 0 && !slices.ContainsFunc(slices.Collect(maps.Values(w.feeds)), func(f *feed) bool { return !f.synced }) {
		stored.Owed, stored.Served, stored.Repass = nil, nil, false
	}
	if !w.Standalone && len(stored.Progress)+len(stored.Owed)+len(stored.Served) == 0 {
		return
	}
	rule := snapshot.Rule(w.rule.ID.Value())
	rule.Owed, rule.Served, rule.Repass = stored.Owed, stored.Served, stored.Repass
	if w.Standalone || len(stored.Progress) > 0 {
		rule.UID, rule.Since, rule.Progress = stored.UID, stored.Since, maps.Clone(stored.Progress)
	}
}
