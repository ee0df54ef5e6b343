// Package mutate patches existing objects.
package mutate

import (
	"context"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/understudy/understudy/pkg/catalog"
	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/lookup"
	"github.com/understudy/understudy/pkg/policy"
	"github.com/understudy/understudy/pkg/queue"
	"github.com/understudy/understudy/pkg/report"
	"github.com/understudy/understudy/pkg/settings"
	"github.com/understudy/understudy/pkg/work"
	"github.com/understudy/understudy/pkg/world"
)

// Config connects a Reconciler.
type Config struct {
	Client   *cluster.Client
	Catalog  *catalog.Catalog
	Settings *settings.Store
	Lookup   *lookup.Store
	Runner   *work.Runner
	Helpers  *work.Helpers
	Reporter *report.Reporter
}

// Reconciler is the one reconciler of mutate rules, of whatever policy kind.
type Reconciler struct {
	Config
	locks  work.Locks
	caches caches
}

// New makes a Reconciler whose watches run until ctx ends. The catalog must not have started yet.
func New(ctx context.Context, config Config) *Reconciler {
	m := &Reconciler{Config: config, caches: caches{client: config.Client, byRule: map[catalog.RuleID][]*cluster.Subscription{}}}
	config.Catalog.Listen(catalog.Listener{Policy: m.caches.policyChanged})
	context.AfterFunc(ctx, m.caches.close)
	return m
}

// run is one firing of a rule.
type run struct {
	*Reconciler
	job    *work.Job
	reader *lookup.Reader

	mu      sync.Mutex
	changes []report.Change
}

// Reconcile implements work.Reconciler. A mutation is not undone or repaired, so only a firing does anything.
func (m *Reconciler) Reconcile(ctx context.Context, job *work.Job) error {
	firing, rule := job.Firing, job.Rule.Mutate
	if firing == nil || firing.Look || firing.Rescan && rule.Reads.Any(policy.Chance) {
		return nil
	}
	options := lookup.Options{Namespace: job.Policy.ID.Namespace, NotBefore: firing.At}
	if firing.StandsIn() && !job.Unit.Trigger.IsZero() {
		options.NotBefore = time.Time{}
	}
	r := &run{Reconciler: m, job: job, reader: m.Lookup.Reader(options)}
	outcome, selections, err := r.selections(ctx)
	if err == nil && outcome.Verdict == policy.Applies && r.shared() {
		// Every trigger would do the same, so those that come together share one pass over the targets.
		m.Runner.Fire(work.Unit{Rule: job.Unit.Rule}, &work.Firing{Occasion: policy.Existing, At: time.Now(), Owed: true, Own: firing.Own}, queue.Live)
		return nil
	}
	tasks := m.Helpers.FanOut()
	tasks.Note(r.evaluationError(err))
	for i, selection := range selections {
		tasks.Note(r.reader.Redact(r.patchAll(ctx, tasks, i, i == len(selections)-1, selection)))
	}
	err = tasks.Wait()
	m.Reporter.Ran(report.Run{Job: job, Began: r.reader.Now(), Outcome: outcome, Changes: r.changes, Failed: err != nil})
	return err
}

func (r *run) shared() bool {
	rule := r.job.Rule.Mutate
	return rule.Triggerless && !r.job.Unit.Trigger.IsZero() && !rule.Reads.Any(policy.TriggerIdentity|policy.RequestFields)
}

func (r *run) selections(ctx context.Context) (outcome policy.Outcome, selections []policy.Selection, err error) {
	exceptions, err := r.Catalog.Exceptions(r.job.Policy.ID)
	if err != nil {
		return outcome, nil, err
	}
	for _, in := range r.job.Inputs() {
		in.World, in.Exceptions = r.reader, exceptions
		r.reader.Conceal(in.Object)
		r.reader.Conceal(in.Request.OldObject)
		if preempted, err := r.job.Preempted(ctx, in); preempted {
			return policy.Outcome{Verdict: policy.Unmatched}, nil, err
		}
		if outcome, selections, err = r.job.Rule.Mutate.Select(ctx, in); err != nil || outcome.Verdict == policy.Applies {
			break
		}
	}
	return outcome, selections, err
}

// evaluationError tells an error that the same input would give again from one that may pass.
func (r *run) evaluationError(err error) error {
	if err != nil && !r.reader.Asked() && !meta.IsNoMatchError(err) {
		err = queue.Stuck(err)
	}
	return r.reader.Redact(err)
}

func (r *run) patchAll(ctx context.Context, tasks *work.FanOut, index int, last bool, selection policy.Selection) error {
	resource := selection.Resource
	if own := r.job.Policy.ID.Namespace; own != "" && (!resource.Namespaced || selection.Namespace != own) {
		return queue.Stuck(fmt.Errorf("mutating %s: %w", resource, world.ErrConfined))
	}
	start := func(namespace, name string, object *unstructured.Unstructured) {
		if r.job.Rule.Mutate.FilterTargets && r.Settings.Current().Filters.Cover(resource, namespace, name) {
			return
		}
		p := &patching{run: r, Selection: selection, key: doneKey{index, cluster.NewRef(resource.GroupKind(), namespace, name)}}
		tasks.Share(last && selection.Name != "", func() error { return p.patch(ctx, object) })
	}
	if selection.Name != "" {
		if !resource.Namespaced {
			selection.Namespace = ""
		}
		start(selection.Namespace, selection.Name, nil)
		return nil
	}
	query := cluster.Query{Resource: resource, Namespace: selection.Namespace, Bodies: resource.Subresource == "" || selection.ReadParent}
	query.Resource.Subresource = ""
	if selection.Labels != nil {
		if _, selectable := selection.Labels.Requirements(); !selectable {
			return nil
		}
		query.Labels = selection.Labels.String()
	}
	_, err := r.Client.List(ctx, query, func(candidate metav1.Object) error {
		if selection.Accepts == nil || selection.Accepts(candidate) {
			object, _ := candidate.(*unstructured.Unstructured)
			start(candidate.GetNamespace(), candidate.GetName(), object)
		}
		return ctx.Err()
	})
	if err != nil {
		return fmt.Errorf("listing %s: %w", resource, err)
	}
	return nil
}
