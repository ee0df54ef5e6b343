package generate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/policy"
	"github.com/understudy/understudy/pkg/queue"
	"github.com/understudy/understudy/pkg/report"
	"github.com/understudy/understudy/pkg/work"
	"github.com/understudy/understudy/pkg/world"
)

const (
	// RemovalGrace lets a policy that is deleted and applied again keep its targets in place.
	RemovalGrace = 150 * time.Millisecond
	// longGrace is that for targets which could not be made again as they are. It outlasts the gap in
	// `kubectl replace --force`.
	longGrace = 5 * time.Second
	// returnWindow is how long after that its triggers still count as served.
	returnWindow = 10 * time.Second
	// handOver is how long a target that is to be deleted waits for a unit that wants it.
	handOver = 500 * time.Millisecond

	renamed = "the rule names other targets now"
)

// retire sees to the targets of a rule that has gone.
func (g *Reconciler) retire(ctx context.Context, job *work.Job) error {
	known, _ := g.removed.Get(job.Unit.Rule)
	last, _ := known.(removal)
	held, grace := g.ledger.of(job.Unit, nil, ""), RemovalGrace
	if !last.keeps && slices.ContainsFunc(held, irreplaceable) {
		grace = longGrace
	}
	if left := grace - time.Since(last.at); left > 0 {
		return queue.Later(left)
	}
	next, stands := g.stand(job.Unit)
	reason := "its policy was deleted"
	if job.Policy != nil {
		reason = "its rule was removed"
	}
	tasks := g.Helpers.FanOut()
	for i, e := range held {
		goes := e.trust == own && e.record.WithPolicy
		if goes && !e.record.Once {
			next, stands = standing{request: e.record.Request, served: e.served}, true
		}
		tasks.Share(i == len(held)-1, func() error {
			if !goes {
				return g.leave(e)
			}
			if last.keeps { // The record has to say so too, or the next start would delete it.
				r := e.record
				r.WithPolicy = false
				return errors.Join(g.holding(e, func() error { return g.restate(ctx, job, e, r) }), g.leave(e))
			}
			return g.remove(ctx, job, e, reason)
		})
	}
	if stands && (len(held) > 0 || next.until.IsZero()) {
		next.until = time.Now().Add(returnWindow)
		g.setStanding(job.Unit, &next)
	}
	g.Lookup.Forget(job.Unit)
	return tasks.Wait()
}

// irreplaceable is whether deleting a target would lose something: a value that came from chance or the
// clock, the result of a request that has gone, or what users keep in it.
func irreplaceable(e *entry) bool {
	kind := e.ref.Kind()
	return e.record.At != 0 || e.record.Once || kind.Group == "" && (kind.Kind == "Namespace" || kind.Kind == "PersistentVolumeClaim")
}

// abandon sees to the targets of a trigger that has gone.
func (g *Reconciler) abandon(ctx context.Context, job *work.Job) error {
	rule := job.Rule.Generate
	tasks := g.Helpers.FanOut()
	for _, e := range g.ledger.of(job.Unit, nil, "") {
		tasks.Go(func() error {
			if e.trust != own || !e.record.WithTrigger || !rule.Synchronize || rule.OutlivesTrigger {
				return g.leave(e)
			}
			// A trigger that is missing was read from the API server. One that is terminating never returns.
			if err := g.Client.KindStays(ctx, job.Resource); err != nil && !e.gone() {
				return err
			}
			return g.remove(ctx, job, e, fmt.Sprintf("its trigger, %s, was deleted", job.Unit.Trigger))
		})
	}
	g.setStanding(job.Unit, nil)
	g.Lookup.Forget(job.Unit)
	return tasks.Wait()
}

// unwanted sees to a target of the unit that no pass calls for.
func (r *run) unwanted(ctx context.Context, e *entry) error {
	p := r.passes[requestOf(e).Key(r.reads)]
	stated := e.record
	now := fate(r.job.Rule, false, false)
	stated.WithTrigger, stated.WithPolicy = stated.WithTrigger && now.WithTrigger, stated.WithPolicy && now.WithPolicy
	restate := func() error { return r.holding(e, func() error { return r.restate(ctx, r.job, e, stated) }) }
	switch {
	case e.gone() && (!r.rule.Synchronize || e.record.Once || e.trust == inherited):
		return r.leave(e)
	case !r.rule.Synchronize && e.trust == own && !e.record.Once && e.record.Naming != now.Naming:
		return r.holding(e, func() error { return r.release(ctx, r.job, e, renamed) })
	case !r.rule.Synchronize || !r.repairable(e):
		return restate()
	case p == nil || !p.complete || r.reader.Failure() != nil || p.Verdict == policy.Unmatched && r.kindIsUnknown():
		return nil
	case p.Verdict == policy.Excepted:
		// Once the trigger has gone, nothing can tell that it was exempt.
		stated.WithTrigger = false
		return restate()
	case e.trust != own || e.gone():
		return r.leave(e)
	case !r.job.Fresh:
		return work.ErrLookAgain
	case e.record.Naming != now.Naming && len(p.Missing) > 0:
		return nil
	case e.record.Naming != now.Naming:
		return r.holding(e, func() error { return r.release(ctx, r.job, e, renamed) })
	case p.Verdict != policy.Applies:
		return r.remove(ctx, r.job, e, fmt.Sprintf("its trigger, %s, no longer matches", r.job.Unit.Trigger))
	}
	// From here until the run concludes, nothing else may say that the trigger has been served.
	r.setStanding(r.job.Unit, r.standingFor(p))
	if len(p.Missing) > 0 {
		return r.remove(ctx, r.job, e, "its source was deleted")
	}
	return r.remove(ctx, r.job, e, "the rule no longer calls for it")
}

// kindIsUnknown is whether the rule may name the trigger's kind in a version that is no longer served.
func (r *run) kindIsUnknown() bool {
	served := r.Client.Served()
	_, missing := r.job.Rule.TriggerResources(served)
	_, found := r.job.Rule.TriggerResource(served, r.job.Unit.Trigger.Kind())
	return missing != nil && !found
}

// holding runs a change to a target, unless that has changed hands or been replaced in the meantime.
func (g *Reconciler) holding(e *entry, change func() error) error {
	defer g.ledger.hold(e.ref)()
	switch now := g.ledger.get(e.ref); {
	case now == nil || now.unit != e.unit:
		return nil
	case now.version != e.version || now.gone() != e.gone():
		return queue.Later(time.Millisecond)
	}
	return change()
}

// leave lets a target stay as it is, for another unit to take.
func (g *Reconciler) leave(e *entry) error {
	defer g.ledger.hold(e.ref)()
	switch now := g.ledger.get(e.ref); {
	case now == nil || now.unit != e.unit:
	case now.gone():
		g.ledger.set(e.ref, nil)
	default:
		g.ledger.vacate(now)
	}
	return nil
}

// confirm checks with the API server that the job's policy is as the job has it.
func (g *Reconciler) confirm(ctx context.Context, job *work.Job) error {
	id := job.Unit.Rule.Value().Policy
	current, err := g.Catalog.Confirm(ctx, id, job.Policy)
	if err == nil && (!current || g.Catalog.Policy(id) != job.Policy) {
		return queue.Later(RemovalGrace)
	}
	return err
}

// remove deletes a target, or releases it if it was adopted. The caller has confirmed its reason.
func (g *Reconciler) remove(ctx context.Context, job *work.Job, e *entry, reason string) error {
	if e.gone() || e.terminating || job.Policy != nil && job.Policy.Paused {
		return g.leave(e)
	}
	if namespace := g.Lookup.Namespaces().Get("", e.ref.Namespace); namespace != nil && namespace.DeletionTimestamp != nil {
		return g.leave(e) // It goes with its namespace.
	}
	return g.holding(e, func() error {
		if err := g.confirm(ctx, job); err != nil {
			return err
		}
		if g.ledger.vacate(g.ledger.get(e.ref)) {
			return queue.Later(handOver)
		}
		if e.record.Adopted {
			return g.release(ctx, job, e, reason+"; it was adopted, so it stays")
		}
		resource, err := g.Client.ForKind(ctx, e.ref.Kind().WithVersion(""))
		if err != nil {
			return err
		}
		switch err := g.Client.Delete(ctx, deletionOf(e, resource, job.Cause(reason))); {
		case errors.Is(err, cluster.ErrKept):
			g.Reporter.Count(job.Unit.Rule, report.Skipped)
			return nil
		case apierrors.IsConflict(err):
			return g.reread(ctx, resource, e)
		case err != nil && !cluster.IsAbsent(err):
			return fmt.Errorf("deleting %s: %w", e.ref, err)
		case err == nil:
			g.Reporter.Count(job.Unit.Rule, report.Deleted)
		}
		g.ledger.set(e.ref, nil)
		return nil
	})
}

func deletionOf(e *entry, resource world.Resource, cause cluster.Cause) cluster.Deletion {
	return cluster.Deletion{
		Resource: resource, Namespace: e.ref.Namespace, Name: e.ref.Name, UID: e.uid, Version: e.version, Kept: e.kept,
		Propagation: new(metav1.DeletePropagationBackground), Cause: cause,
	}
}

// reread files the object as it is now, and asks for the unit to be decided again.
func (g *Reconciler) reread(ctx context.Context, resource world.Resource, e *entry) error {
	live, err := g.Client.Get(ctx, resource, e.ref.Namespace, e.ref.Name)
	if err != nil {
		return fmt.Errorf("reading %s: %w", e.ref, err)
	}
	g.learn(e.ref, live)
	return queue.Later(time.Millisecond)
}

// release takes the rule's marks off a target, which is then nobody's. The caller holds it.
func (g *Reconciler) release(ctx context.Context, job *work.Job, e *entry, reason string) error {
	cause := job.Cause(reason)
	cause.Release = true
	err := g.amend(ctx, e, cause, func(object *unstructured.Unstructured) {
		for _, label := range []string{api.PolicyNameLabel, api.PolicyNamespaceLabel, api.RuleNameLabel} {
			unstructured.RemoveNestedField(object.Object, "metadata", "labels", label)
		}
		unstructured.RemoveNestedField(object.Object, "metadata", "annotations", api.RecordAnnotation)
	})
	if err == nil {
		g.Reporter.Count(job.Unit.Rule, report.Released)
		g.log.Info("released", zap.Stringer("object", e.ref), zap.String("reason", reason), zap.String("policy", cause.Policy), zap.String("rule", cause.Rule))
	}
	return err
}

// restate rewrites what a target's record says is to become of it, and leaves its content alone. The
// caller holds it.
func (g *Reconciler) restate(ctx context.Context, job *work.Job, e *entry, stated record) error {
	if e.trust != own || e.gone() || e.terminating || e.record.WithTrigger == stated.WithTrigger && e.record.WithPolicy == stated.WithPolicy {
		return nil
	}
	r := e.record
	r.WithTrigger, r.WithPolicy = stated.WithTrigger, stated.WithPolicy
	return g.amend(ctx, e, job.Cause("what is to become of it has changed"), func(object *unstructured.Unstructured) {
		object.SetAnnotations(withEntry(object.GetAnnotations(), api.RecordAnnotation, g.ledger.encode(e.ref, e.uid, e.unit, r)))
	})
}

// amend changes a target's metadata.
func (g *Reconciler) amend(ctx context.Context, e *entry, cause cluster.Cause, change func(*unstructured.Unstructured)) error {
	resource, err := g.Client.ForKind(ctx, e.ref.Kind().WithVersion(""))
	if err != nil {
		return err
	}
	live, err := g.Client.Get(ctx, resource, e.ref.Namespace, e.ref.Name)
	if err != nil {
		return fmt.Errorf("reading %s: %w", e.ref, err)
	}
	if live == nil || live.GetResourceVersion() != e.version {
		g.learn(e.ref, live)
		return queue.Later(time.Millisecond)
	}
	change(live)
	stored, err := g.Client.Write(ctx, cluster.Write{Verb: cluster.Update, Resource: resource, Object: live, Manager: api.GenerateManager, Cause: cause})
	if cluster.IsStale(err) {
		return g.reread(ctx, resource, e)
	}
	if err != nil {
		return fmt.Errorf("writing %s: %w", e.ref, err)
	}
	amended := g.ledger.describe(e.ref, stored)
	if e.check == suspect {
		amended.check = suspect
	}
	g.ledger.set(e.ref, amended)
	return nil
}
