package trigger

import (
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/understudy/understudy/pkg/catalog"
	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/policy"
	"github.com/understudy/understudy/pkg/queue"
	"github.com/understudy/understudy/pkg/work"
	"github.com/understudy/understudy/pkg/world"
)

// needs is what a rule and its exceptions want of a trigger, besides its metadata.
type needs struct{ body, oldObject bool }

// feed is one version of a rule watching one resource.
type feed struct {
	*ruleWatch
	rule     *catalog.Rule
	resource world.Resource
	needs

	// The rest is guarded by the ruleWatch's lock. replaced is the feed of the rule's last version,
	// which is closed once this one is ready.
	replaced        *feed
	subscription    *cluster.Subscription
	synced, retired bool
}

func (f *feed) interest() cluster.Interest {
	rule, own := f.rule, f.rule.Policy.ID.Namespace
	return cluster.Interest{
		Resource: f.resource, Namespace: own, Body: f.body, Authors: f.fires(), History: f.fires() && f.oldObject,
		Synced: f.sync, Handle: f.handle,
		Match: func(object metav1.Object) bool {
			return (own == "" || f.resource.Namespaced || object.GetName() == own) && rule.Match.MayMatch(f.resource, object)
		},
	}
}

// fires is whether the watch's events stand in for admission requests.
func (f *feed) fires() bool { return f.Standalone && f.rule.OnRequests }

func (f *feed) ready() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.synced
}

func (f *feed) unit(object *cluster.Object) work.Unit {
	return work.Unit{Rule: f.rule.ID, Trigger: cluster.RefTo(f.resource.GroupKind(), object)}
}

// register makes the feed the one whose cache the rule's units read.
func (f *feed) register(subscription *cluster.Subscription) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.subscription == nil {
		f.subscription, f.feeds[f.resource.GroupKind()] = subscription, f
	}
}

// sync takes the triggers that are already there.
func (f *feed) sync(subscription *cluster.Subscription, objects []*cluster.Object) {
	f.register(subscription)
	if !f.onlyRelabelled() {
		f.pass(objects)
	}
	f.catchUp(objects)
	f.starting.Add(1)
	f.mu.Lock()
	replaced := f.replaced
	if f.synced, f.replaced = true, nil; replaced != nil {
		replaced.retired = true
	}
	f.mu.Unlock()
	go func() {
		defer f.starting.Add(-1)
		if replaced != nil {
			replaced.subscription.Close()
		}
		// The triggers that changed or went while the list was under way have had no event.
		f.Runner.WakePolicy(f.rule.Policy.ID)
		if f.rule.Generate == nil {
			return
		}
		f.Generate.RevisitRule(f.rule.ID)
		f.Generate.Prepare(f.ctx, f.rule)
		for _, object := range objects {
			if synchronized(f.rule) && f.Generate.Inherits(f.rule, object.UID) {
				f.Runner.Add(f.unit(object), queue.Bulk)
			}
		}
	}()
}

// onlyRelabelled is whether the feed replaces one for the same spec, whose policy's metadata has changed.
func (f *feed) onlyRelabelled() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.replaced == nil || f.replaced.resource.GVR() != f.resource.GVR() {
		return false
	}
	before, now := f.replaced.rule.Policy, f.rule.Policy
	return before != now && before.Meta.UID == now.Meta.UID && before.Meta.Generation == now.Meta.Generation
}

// pass fires the rule for existing triggers. With no Kyverno, an unsynchronized rule does so once for
// each version of its policy, so that a target which a user has deleted stays deleted.
func (f *feed) pass(objects []*cluster.Object) {
	rule, name := f.rule, f.resource.String()
	if !passes(rule) {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	once := f.Standalone && rule.Generate != nil && !synchronized(rule)
	if once && f.existing(rule, name).Rescan {
		return
	}
	for _, object := range objects {
		// What changes from here on fires the rule by itself. Twice would be once too many for a mutation.
		if object.DeletionTimestamp == nil && !f.repairs(object) && (rule.Mutate == nil || !f.missed(object) || !rule.Match.FiresOn(f.operationFor(object))) {
			f.Runner.Fire(f.unit(object), f.existing(rule, name), queue.Bulk)
		}
	}
	if progress := f.stored.Progress[name]; once || rule.Mutate != nil {
		progress.Passed = rule.Policy.Meta.Generation
		f.stored.Progress[name] = progress
	}
}

// repairs is whether a trigger needs no firing, because the repair that its targets get does the same.
func (f *feed) repairs(object *cluster.Object) bool {
	return synchronized(f.rule) && f.Generate.Repairs(f.unit(object), f.rule)
}

// mark is the moment up to which changes have fired the rule. A synchronized rule can safely go over
// them all again, and so finds a trigger whose targets were deleted while no controller ran.
func (f *feed) mark() cluster.Moment {
	mark := f.stored.Since
	if reached := f.stored.Progress[f.resource.String()].Mark; !synchronized(f.rule) && reached.After(mark) {
		mark = reached
	}
	return mark
}

// missed is whether a trigger has changed without firing the rule. The caller holds the lock.
func (f *feed) missed(object *cluster.Object) bool {
	return f.fires() && object.Changed.After(f.mark())
}

func (f *feed) operationFor(object *cluster.Object) admissionv1.Operation {
	if (cluster.Moment{Second: object.CreationTimestamp.Unix(), Version: object.ResourceVersion}).After(f.mark()) {
		return admissionv1.Create
	}
	return admissionv1.Update
}

// catchUp fires the rule for the triggers that changed while it was not watching.
func (f *feed) catchUp(objects []*cluster.Object) {
	f.mu.Lock()
	defer f.mu.Unlock()
	var latest cluster.Moment
	for _, object := range objects {
		unit := f.unit(object)
		if object.DeletionTimestamp != nil || f.repairs(object) {
			continue
		}
		if !f.missed(object) {
			if f.stored.Owed.Has(unit.Trigger) || synchronized(f.rule) && f.stored.Served.Has(unit.Trigger) && !f.Generate.Holds(unit, "") {
				f.Runner.Fire(unit, &work.Firing{Occasion: policy.Existing, Served: true, Owed: true, At: time.Now()}, queue.Bulk)
			}
			continue
		}
		if object.Changed.After(latest) {
			latest = object.Changed
		}
		operation := f.operationFor(object)
		if operation == admissionv1.Update && f.rule.Reads.Any(policy.OldObject) {
			continue // What it would read went with the request.
		}
		f.Runner.Fire(unit, &work.Firing{
			Occasion: policy.Requested, Request: &policy.Request{Operation: operation}, CatchUp: true, Owed: !synchronized(f.rule), At: time.Now(),
		}, queue.Bulk)
	}
	f.advance(latest)
}

// advance moves the mark. The caller holds the lock, and has queued what the change calls for.
func (f *feed) advance(to cluster.Moment) {
	name := f.resource.String()
	if progress := f.stored.Progress[name]; f.fires() && !synchronized(f.rule) && to.After(progress.Mark) {
		progress.Mark = to
		f.stored.Progress[name] = progress
	}
}

func (f *feed) handle(event cluster.Event) {
	f.mu.Lock()
	retired, since := f.retired, f.stored.Since
	f.mu.Unlock()
	if retired {
		return
	}
	unit, object, old := f.unit(event.Object), event.Object, event.Old
	f.Runner.Wake(unit)
	wasAlive := old == nil || old.DeletionTimestamp == nil
	operation := admissionv1.Update
	switch {
	case event.Change == cluster.Deleted || object.DeletionTimestamp != nil:
		operation = admissionv1.Delete
	case event.Change == cluster.Added:
		operation = admissionv1.Create
	case old != nil && old.Digest == object.Digest:
		operation = ""
	}
	// A rule can read a status, though a change to one fires nothing.
	// A run after a deletion also clears what was reported for the trigger.
	if operation == admissionv1.Delete || f.rule.Generate != nil && (operation != "" || f.rule.Reads.Any(policy.Body)) && f.Generate.Holds(unit, object.UID) {
		defer f.Runner.Add(unit, queue.Live)
	}
	predates := object.Changed.Second != 0 && !object.Changed.After(since) && (operation == admissionv1.Create || f.lags(event, since))
	requested := f.fires() && operation != "" && !predates && wasAlive
	if operation != admissionv1.Delete && f.escapedPass(event) && (f.rule.Generate != nil || !requested || !f.rule.Match.FiresOn(operation)) {
		f.Runner.Fire(unit, &work.Firing{Occasion: policy.Existing, At: time.Now(), Owed: f.owesPass(f.rule)}, queue.Bulk)
	}
	if !requested {
		return
	}
	f.Client.WhoWrote(unit.Trigger, event, func(ours bool) {
		if f.rule.Match.FiresOn(operation) && (!ours || f.rule.OnOwnRequests) && (operation != admissionv1.Update || f.rule.Match.MayMatch(f.resource, object)) {
			f.Runner.Fire(unit, f.firing(operation, event, ours), queue.Live)
		}
		if operation != admissionv1.Delete && !ours {
			f.mu.Lock()
			defer f.mu.Unlock()
			f.advance(object.Changed)
		}
	})
}

// lags is whether an event tells of a change from before a policy's. Only the cache of namespaces can be
// behind a rule, as the others are listed anew for each. A deletion that a list has shown has no version.
func (f *feed) lags(event cluster.Event, behind cluster.Moment) bool {
	return f.resource.IsNamespace() && event.Object != event.Old && !cluster.Newer(event.Object.ResourceVersion, behind.Version)
}

// escapedPass is whether a change should have shown in the rule's pass over existing triggers.
func (f *feed) escapedPass(event cluster.Event) bool {
	rule := f.rule
	if !passes(rule) || !f.lags(event, rule.Policy.Changed) {
		return false
	}
	// The pass has run a mutation for a trigger that matched before.
	return rule.Generate != nil || event.Old == nil || !rule.Match.MayMatch(f.resource, event.Old)
}

func (f *feed) firing(operation admissionv1.Operation, event cluster.Event, ours bool) *work.Firing {
	firing := &work.Firing{Occasion: policy.Requested, Request: &policy.Request{Operation: operation}, Own: ours, At: time.Now()}
	firing.Owed = !synchronized(f.rule)
	if operation == admissionv1.Delete {
		firing.Payload = event.Object.Expand(f.resource, true)
		firing.Request.OldObject = firing.Payload
	}
	if operation == admissionv1.Update && event.Old != nil && f.oldObject {
		firing.Request.OldObject = event.Old.Expand(f.resource, true)
	}
	return firing
}
