// Package report tells people what the controller did: events, reports, metrics and policy status.
package report

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/understudy/understudy/pkg/catalog"
	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/metrics"
	"github.com/understudy/understudy/pkg/policy"
	"github.com/understudy/understudy/pkg/settings"
	"github.com/understudy/understudy/pkg/work"
)

// Outcome is what became of one target.
type Outcome string

// The outcomes that are counted.
const (
	Created   Outcome = "created"
	Updated   Outcome = "updated"
	Unchanged Outcome = "unchanged"
	Skipped   Outcome = "skipped"
	Released  Outcome = "released"
	Deleted   Outcome = "deleted"
	Failed    Outcome = "failed"
)

// Config connects and tunes a Reporter.
type Config struct {
	Client   *cluster.Client
	Catalog  *catalog.Catalog
	Settings *settings.Store
	// Busy is whether real work is waiting, which events and reports go behind.
	Busy func() bool
	// Silent sends nothing to the cluster, for a dry run.
	Silent bool

	OmitEvents      []string
	MaxQueuedEvents int
	EventsQPS       float32
	EventsBurst     int
	// Reporting has Kyverno's names for the rule types that get reports, and Results the results that do.
	Reporting  []string
	Results    []string
	MaxReports int
}

// Reporter is safe for concurrent use, and never makes its caller wait for the API server.
type Reporter struct {
	config  Config
	log     *zap.Logger
	metrics *metrics.Metrics
	events  *outbox
	reports *outbox
	stored  reportCount

	mu      sync.Mutex
	failing map[catalog.RuleID]*failures
}

// New makes a Reporter.
func New(config Config, log *zap.Logger, m *metrics.Metrics) *Reporter {
	r := &Reporter{config: config, log: log, metrics: m, failing: map[catalog.RuleID]*failures{}}
	r.events = newOutbox("event", config.MaxQueuedEvents, config.MaxQueuedEvents/10, r).paced(config.EventsQPS, config.EventsBurst)
	r.reports = newOutbox("report", config.MaxReports, 0, r)
	config.Catalog.Listen(catalog.Listener{Policy: r.policyChanged})
	return r
}

// Run sends events and reports until ctx ends.
func (r *Reporter) Run(ctx context.Context) {
	var running sync.WaitGroup
	running.Go(func() { r.events.run(ctx) })
	running.Go(func() { r.reports.run(ctx) })
	running.Wait()
}

// Count notes what became of one of a rule's targets.
func (r *Reporter) Count(id catalog.RuleID, outcome Outcome) {
	name := id.Value()
	r.metrics.Outcomes.WithLabelValues(name.Policy.Key(), name.Rule, string(outcome)).Inc()
}

// Change is an object that a run wrote.
type Change struct {
	Kind    schema.GroupVersionKind
	Ref     cluster.Ref
	UID     types.UID
	Created bool
	// Outcome is that of a mutation's target.
	Outcome policy.Outcome
}

// Run is one evaluation of a generate or mutate rule, with what came of it.
type Run struct {
	Job     *work.Job
	Began   time.Time
	Outcome policy.Outcome
	Changes []Change
	Failed  bool
}

// Ran reports a run. One that wrote nothing shows in the metrics only, so that a restart is silent.
func (r *Reporter) Ran(run Run) {
	job := run.Job
	result := "pass"
	switch {
	case run.Failed:
		result = "error"
	case run.Outcome.Verdict == policy.Unmatched && len(run.Changes) == 0:
		return
	case run.Outcome.Verdict != policy.Applies && !run.Outcome.ReportPass:
		result = "skip"
	}
	r.measure(run, result)
	if len(run.Changes) > 0 && job.Firing != nil {
		r.metrics.TriggerToTarget.Observe(time.Since(job.Firing.At).Seconds())
	}
	for _, change := range run.Changes {
		r.announce(job, change)
	}
	exempted := run.Outcome.Verdict == policy.Excepted && job.Firing != nil && !job.Firing.StandsIn()
	switch {
	case job.Rule.Mutate != nil && !job.Policy.Classic(): // These are about the targets, and the others about the trigger.
		for _, change := range run.Changes {
			target := &metav1.ObjectMeta{Namespace: change.Ref.Namespace, Name: change.Ref.Name, UID: change.UID}
			r.report(Run{Job: job, Outcome: change.Outcome}, referenceToObject(change.Kind, target), "pass")
		}
	case !run.Failed && (len(run.Changes) > 0 || exempted) && job.Trigger != nil && !job.Firing.OneOff():
		r.report(run, referenceToObject(job.Trigger.GroupVersionKind(), job.Trigger), result)
	}
}

func (r *Reporter) announce(job *work.Job, change Change) {
	target := &corev1.ObjectReference{APIVersion: change.Kind.GroupVersion().String(), Kind: change.Kind.Kind, Namespace: change.Ref.Namespace, Name: change.Ref.Name}
	switch {
	case job.Rule.Mutate != nil:
		note := fmt.Sprintf("%s is successfully mutated", change.Ref)
		r.success(event{source: mutateSource, action: "Resource Mutated", regarding: referenceTo(job.Policy), related: target, note: note})
	case change.Created:
		by := strings.TrimSuffix(job.Policy.ID.Key()+"/"+job.Rule.Name, "/")
		note := fmt.Sprintf("Created %s %s as a result of applying policy %s", target.Kind, target.Name, by)
		r.success(event{source: generateSource, action: noAction, regarding: *target, note: note})
		r.success(event{source: generateSource, action: "Resource Generated", regarding: referenceTo(job.Policy), related: target, note: "resource generated"})
	}
}

// Adopted says that a rule has taken over an object that it did not make.
func (r *Reporter) Adopted(job *work.Job, kind schema.GroupVersionKind, ref cluster.Ref) {
	r.send(event{
		source: generateSource, kind: corev1.EventTypeNormal, reason: "Adopted", action: "Resource Adopted", regarding: referenceTo(job.Policy),
		related: &corev1.ObjectReference{APIVersion: kind.GroupVersion().String(), Kind: kind.Kind, Namespace: ref.Namespace, Name: ref.Name},
		note:    fmt.Sprintf("rule %s adopted %s, which already existed; it will be released, and never deleted", job.Rule.Name, ref),
	})
}

// CleanedUp reports an object that a scheduled policy has deleted.
func (r *Reporter) CleanedUp(p *catalog.Policy, kind schema.GroupVersionKind, object metav1.Object) {
	r.Count(p.WholeRule(), Deleted)
	r.success(event{
		source: cleanupSource, action: "Resource Cleaned Up", regarding: referenceTo(p), related: referenceToObject(kind, object),
		note: fmt.Sprintf("successfully cleaned up the target resource %s/%s/%s", kind.Kind, object.GetNamespace(), object.GetName()),
	})
}

// Warn puts a Warning on an object that no policy is concerned with.
func (r *Reporter) Warn(kind schema.GroupVersionKind, object metav1.Object, reason, note string) {
	r.log.Warn(note, zap.Stringer("object", cluster.RefTo(kind.GroupKind(), object)))
	r.send(event{source: cleanupSource, kind: corev1.EventTypeWarning, reason: reason, action: noAction, regarding: *referenceToObject(kind, object), note: note})
}

func policyLabels(p *catalog.Policy) []string {
	scope := "namespaced"
	if p.ID.Namespace == "" {
		scope = "cluster"
	}
	return []string{"audit", scope, strconv.FormatBool(p.Background), cmp.Or(p.ID.Namespace, "-"), p.ID.Name}
}

func ruleType(rule *catalog.Rule) string {
	if rule.Generate != nil {
		return "generate"
	}
	return "mutate"
}

func (r *Reporter) measure(run Run, result string) {
	job := run.Job
	p, operation := job.Policy, strings.ToLower(string(job.Firing.Operation()))
	count, duration := metrics.GeneratingResults, metrics.GeneratingDuration
	labels := []string{p.ID.Name, p.ID.Namespace, job.Resource.Kind, operation, "background_scan", result}
	switch {
	case p.Classic():
		count, duration = metrics.PolicyResults, metrics.PolicyDuration
		labels = append(policyLabels(p), job.Resource.Kind, operation, job.Rule.Name, result, ruleType(job.Rule), "background_scan", "false")
	case job.Rule.Mutate != nil:
		count, duration = metrics.MutatingResults, metrics.MutatingDuration
		labels = append(labels, strconv.FormatBool(p.Background))
	}
	r.metrics.Kyverno.Record(count, job.Unit.Trigger.Namespace, 1, labels...)
	r.metrics.Kyverno.Record(duration, job.Unit.Trigger.Namespace, time.Since(run.Began).Seconds(), labels...)
}

func (r *Reporter) policyChanged(before, after *catalog.Policy) {
	for level, p := range []*catalog.Policy{before, after} {
		if p == nil || !p.Classic() {
			continue
		}
		for _, rule := range p.Rules {
			ready := strconv.FormatBool(rule.Idle == nil)
			r.metrics.Kyverno.Set(metrics.PolicyRuleInfo, float64(level), append(policyLabels(p), rule.Name, ruleType(rule), ready)...)
		}
	}
	p, change := after, "updated"
	if before == nil {
		change = "created"
	} else if after == nil {
		p, change = before, "deleted"
	}
	if p.Classic() {
		r.metrics.Kyverno.Record(metrics.PolicyChanges, p.ID.Namespace, 1, append(policyLabels(p), change)...)
	}
	if before != nil {
		r.forget(before.ID, func(rule string) bool {
			return after != nil && slices.ContainsFunc(after.Rules, func(kept *catalog.Rule) bool { return kept.Name == rule })
		})
	}
	if after != nil {
		r.Problem(after.WholeRule(), "spec", after.Err)
	}
}
