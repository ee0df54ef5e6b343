package mutate

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/policy"
	"github.com/understudy/understudy/pkg/queue"
	"github.com/understudy/understudy/pkg/report"
)

// maxConflicts is how often one target is patched anew before the unit goes back to the queue.
const maxConflicts = 8

// doneKey is one target of one of a rule's selections.
type doneKey struct {
	selection int
	ref       cluster.Ref
}

// patching is the work on one target.
type patching struct {
	*run
	policy.Selection
	key doneKey
}

// patch computes the change from the newest version each time, so that no other writer's is lost. The
// object is nil if it has yet to be read.
func (p *patching) patch(ctx context.Context, object *unstructured.Unstructured) error {
	ref, firing := p.key.ref, p.job.Firing
	if p.wrote() {
		return nil
	}
	unlock, contended := p.locks.Lock(ref)
	defer unlock()
	cached := false
	if contended {
		object = nil
	} else if object == nil {
		object = p.caches.get(ctx, p.job.Unit.Rule, p.Resource, ref)
		cached = object != nil
	}
	for range maxConflicts {
		var err error
		if object == nil {
			if object, err = p.read(ctx); object == nil {
				return err
			}
		}
		outcome, err := p.try(ctx, object)
		// A cache may lag, so its word that there is nothing to do is not taken for a request.
		if again := cached && !p.wrote() && !firing.StandsIn(); again || apierrors.IsConflict(err) {
			object, cached = nil, false
			continue
		}
		if err == nil {
			p.Reporter.Count(p.job.Unit.Rule, outcome)
		}
		return err
	}
	return fmt.Errorf("%s keeps changing", ref)
}

func (p *patching) wrote() bool {
	_, done := p.job.Firing.Done.Load(p.key)
	return done
}

func (p *patching) read(ctx context.Context) (*unstructured.Unstructured, error) {
	resource, ref := p.Resource, p.key.ref
	if p.ReadParent {
		resource.Subresource = ""
	}
	object, err := p.Client.Get(ctx, resource, ref.Namespace, ref.Name)
	switch {
	case err != nil:
		return nil, p.reader.Redact(fmt.Errorf("reading %s: %w", ref, err))
	case object == nil && p.Required && p.Name != "":
		return nil, p.reader.Redact(fmt.Errorf("the target, %s, does not exist", ref))
	case object != nil && p.Name == "" && !p.selects(object):
		return nil, nil
	}
	return object, nil
}

// selects is whether a candidate that has been read again is still one.
func (p *patching) selects(object *unstructured.Unstructured) bool {
	if p.Resource.Subresource != "" && !p.ReadParent {
		return true // A subresource need not have its parent's labels.
	}
	return (p.Labels == nil || p.Labels.Matches(labels.Set(object.GetLabels()))) && (p.Accepts == nil || p.Accepts(object))
}

func (p *patching) try(ctx context.Context, object *unstructured.Unstructured) (report.Outcome, error) {
	ref, job := p.key.ref, p.job
	object.SetManagedFields(nil) // An update that has none leaves them as they are.
	redactor := p.reader.With(object)
	patched, verdict, err := p.Patch(ctx, object)
	switch {
	case err != nil:
		return "", redactor.Redact(p.evaluationError(fmt.Errorf("%s: %w", ref, err)))
	case patched == nil:
		return report.Skipped, nil
	case equality.Semantic.DeepEqual(patched.Object, object.Object):
		return report.Unchanged, nil
	case policy.Renames(object, patched):
		return "", queue.Stuck(fmt.Errorf("the patch changes the kind, name or namespace of %s", ref))
	}
	if job.Firing.Rescan {
		// A patch that adds something each time it runs was run when its policy was made.
		if twice, _, err := p.Patch(ctx, patched); err != nil || twice != nil && !equality.Semantic.DeepEqual(twice.Object, patched.Object) {
			return report.Skipped, nil //nolint:nilerr // It cannot be shown to be safe to repeat.
		}
	}
	patched = cluster.WithOwnMetadata(patched)
	patched.SetResourceVersion(object.GetResourceVersion())
	cause := job.Cause("patched by the rule")
	if !job.Unit.Trigger.IsZero() {
		cause.Reason = "patched for " + job.Unit.Trigger.String()
	}
	cause.Secret = redactor.SawSecret()
	stored, err := p.Client.Write(ctx, cluster.Write{Verb: cluster.Update, Resource: p.Resource, Object: patched, Manager: api.Manager, Cause: cause})
	if cluster.IsAbsent(err) || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return report.Skipped, nil
	}
	if err != nil {
		if err = fmt.Errorf("writing %s: %w", ref, err); apierrors.IsInvalid(err) {
			err = queue.Stuck(err)
		}
		return "", redactor.With(patched).Redact(err)
	}
	job.Firing.Done.Store(p.key, true)
	if stored.GetResourceVersion() == object.GetResourceVersion() {
		return report.Unchanged, nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.changes = append(p.changes, report.Change{Kind: p.Resource.GVK(), Ref: ref, UID: object.GetUID(), Outcome: verdict})
	return report.Updated, nil
}
