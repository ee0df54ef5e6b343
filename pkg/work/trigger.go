package work

import (
	"context"
	"fmt"
	"time"

	admissionv1 "k8s.io/api/admission/v1"

	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/policy"
	"github.com/understudy/understudy/pkg/queue"
)

const (
	// syncWait is how long a worker waits for a new cache before it reads the trigger itself.
	syncWait = 2 * time.Second
	// takenWait is how long a CREATE is waited for when its name belongs to an older object.
	takenWait = 2 * time.Second
)

// establish finds the job's trigger, and whether its firing was stored. A firing that was refused, or
// whose trigger has gone since, is moot.
func (r *Runner) establish(ctx context.Context, job *Job) (moot bool, err error) {
	ref, firing := job.Unit.Trigger, job.Firing
	if ref.IsZero() {
		return false, nil
	}
	if job.Rule.Mutate != nil && firing == nil {
		return true, nil
	}
	client := r.config.Client
	var found bool
	if job.Resource, found = job.Rule.TriggerResource(client.Served(), ref.Kind()); !found {
		if job.Resource, err = client.ForKind(ctx, ref.Kind().WithVersion("")); err != nil {
			return false, fmt.Errorf("the trigger's kind: %w", err)
		}
		// Policies can share a webhook, so requests come for kinds that the account may not even read.
		if _, found = job.Rule.TriggerResource(client.Served(), ref.Kind()); !found && firing != nil && firing.Subresource == "" {
			return true, nil
		}
	}
	addressed := job.Resource
	if firing != nil {
		addressed.Subresource = firing.Subresource
	}
	outside := job.Policy.ID.Namespace != "" && ref.Namespace != job.Policy.ID.Namespace && (!job.Resource.IsNamespace() || ref.Name != job.Policy.ID.Namespace)
	if outside || r.config.Settings.Current().Filters.Cover(addressed, ref.Namespace, ref.Name) {
		return true, nil
	}
	if firing.OneOff() {
		job.Trigger = &Trigger{Unstructured: firing.Payload}
		if firing.Claim == nil || firing.confirmed {
			return false, nil
		}
	}

	body := r.config.Catalog.Needs(job.Rule).Any(policy.Body)
	object := r.cached(ctx, job, body)
	// A cache can lag, so only what it shows to have happened is believed.
	if object == nil || !firing.stored(object) || firing.OneOff() {
		full, err := client.Get(ctx, job.Resource, ref.Namespace, ref.Name)
		if err != nil {
			return false, fmt.Errorf("reading the trigger: %w", err)
		}
		var version string
		if object = nil; full != nil {
			object, version = cluster.Shrink(full, body), full.GetResourceVersion()
		}
		if cache := r.Cache(job.Unit); cache != nil {
			cache.Saw(ref.Namespace, ref.Name, version)
		}
	}
	if !firing.stored(object) {
		return true, firing.awaitStorage(object)
	}
	if firing != nil {
		firing.confirmed = true
	}
	if firing.OneOff() {
		return false, nil
	}
	if job.Trigger = nil; object != nil && object.DeletionTimestamp == nil {
		job.Trigger = &Trigger{Unstructured: object.Expand(job.Resource, body), Changed: object.Changed}
	}
	return job.Trigger == nil && firing != nil && !firing.Look, nil
}

func (r *Runner) cached(ctx context.Context, job *Job, body bool) *cluster.Object {
	cache := r.Cache(job.Unit)
	if cache == nil || job.Fresh || !cache.Await(ctx, syncWait) || cache.Feed().Err() != nil {
		return nil
	}
	object := cache.Get(job.Unit.Trigger.Namespace, job.Unit.Trigger.Name)
	requested := job.Firing != nil && (job.Firing.Look || job.Firing.Claim != nil)
	if object == nil || !object.Has(body) || requested && !cache.Feed().Watching() {
		return nil
	}
	return object
}

// stored is whether the object, which is nil if it does not exist, shows that the firing's request
// took effect.
func (f *Firing) stored(object *cluster.Object) bool {
	if f == nil || f.Claim == nil || f.confirmed {
		return true
	}
	claim := f.Claim
	same := object != nil && (claim.UID == "" || claim.UID == object.UID)
	switch f.Operation() {
	case admissionv1.Delete:
		return !same || object.DeletionTimestamp != nil
	case admissionv1.Update:
		if same && claim.OldVersion != "" {
			return cluster.Newer(object.ResourceVersion, claim.OldVersion) && object.Digest != claim.OldDigest
		}
	}
	return same
}

// awaitStorage says when to look again for a request that has not been stored, or nil to give it up.
func (f *Firing) awaitStorage(object *cluster.Object) error {
	operation, deadline := f.Operation(), f.Claim.Deadline
	vanished := object == nil || f.Claim.UID != "" && object.UID != f.Claim.UID
	switch {
	case vanished && operation != admissionv1.Create:
		return nil
	case vanished && object != nil && object.DeletionTimestamp == nil && f.At.Add(takenWait).Before(deadline):
		deadline = f.At.Add(takenWait)
	}
	if f.refusals++; time.Now().After(deadline) {
		return nil
	}
	return queue.Later(min(time.Second, 10*time.Millisecond<<min(f.refusals, 7)))
}
