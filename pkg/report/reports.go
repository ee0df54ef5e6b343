package report

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/catalog"
	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/policy"
)

const (
	auditPrefix = "audit.kyverno.io/"
	// countInterval is how often the stored reports are counted while more are being written.
	countInterval = 10 * time.Second
	// maxListed bounds the objects that one report names.
	maxListed = 100
)

// reportLabels has the prefix of the label that names a policy of each kind on a report.
var reportLabels = map[string]string{
	api.ClusterPolicyKind.Name: "cpol.kyverno.io/", api.PolicyKind.Name: "pol.kyverno.io/",
	api.GeneratingPolicyKind.Name: "gpol.kyverno.io/", api.NamespacedGeneratingPolicyKind.Name: "gpol.kyverno.io/",
	api.MutatingPolicyKind.Name: "mpol.kyverno.io/", api.NamespacedMutatingPolicyKind.Name: "mpol.kyverno.io/",
}

// result is what a report is made from when its turn comes.
type result struct {
	rule    *catalog.Rule
	subject *corev1.ObjectReference
	verdict string
	outcome policy.Outcome
	created []string
	at      time.Time
}

func (r *Reporter) report(run Run, subject *corev1.ObjectReference, verdict string) {
	job := run.Job
	feature := "generate"
	if job.Rule.Mutate != nil {
		feature = "mutateExisting"
	}
	_, disabled := job.Policy.Meta.Labels[api.ReportsDisabledLabel]
	if disabled || !slices.Contains(r.config.Reporting, feature) || !slices.Contains(r.config.Results, verdict) {
		return
	}
	kind := api.EphemeralReportKind
	if subject.Namespace == "" {
		kind = api.ClusterEphemeralReportKind
	}
	if subject.Kind == "Event" || subject.Name == "" || subject.UID == "" || !r.config.Client.Served().Has(kind.GVK()) {
		return
	}
	pending := result{rule: job.Rule, subject: subject, verdict: verdict, outcome: run.Outcome, at: time.Now()}
	for _, change := range run.Changes {
		if change.Created && len(pending.created) < maxListed {
			pending.created = append(pending.created, strings.TrimSuffix(change.Kind.String()+" Name="+change.Ref.Name+" Namespace="+change.Ref.Namespace, " Namespace="))
		}
	}
	r.reports.add(false, func(ctx context.Context) error {
		if !r.stored.admit(ctx, r.config.Client, r.config.MaxReports) {
			r.reports.drop()
			return nil
		}
		_, err := r.config.Client.Bookkeep(ctx, cluster.Create, cluster.ResourceOf(kind), pending.build(kind))
		return err
	})
}

func (r result) build(kind api.Kind) *unstructured.Unstructured {
	p, subject := r.rule.Policy, r.subject
	properties := map[string]any{"process": "background scan"}
	if !p.Background {
		properties["process"] = "admission review"
	}
	for key, value := range r.outcome.Properties {
		properties[key] = value
	}
	if len(r.created) > 0 {
		properties["generated-resources"] = strings.Join(r.created, "; ")
	}
	if len(r.outcome.Exceptions) > 0 {
		properties["exceptions"] = strings.Join(r.outcome.Exceptions, ",")
	}
	entry := map[string]any{
		"source": "kyverno", "policy": p.ID.Key(), "rule": r.rule.Name, "result": r.verdict, "properties": properties,
		"timestamp": map[string]any{"seconds": r.at.Unix(), "nanos": int64(0)}, "scored": p.Meta.Annotations["policies.kyverno.io/scored"] != "false",
	}
	if !p.Classic() {
		entry["source"] = "Kyverno" + strings.TrimPrefix(p.ID.Kind, "Namespaced")
	}
	if category := p.Meta.Annotations["policies.kyverno.io/category"]; category != "" {
		entry["category"] = category
	}
	if severity := p.Meta.Annotations["policies.kyverno.io/severity"]; slices.Contains([]string{"critical", "high", "medium", "low", "info"}, severity) {
		entry["severity"] = severity
	}
	summary := map[string]any{"pass": int64(0), "fail": int64(0), "warn": int64(0), "error": int64(0), "skip": int64(0)}
	summary[r.verdict] = int64(1)
	owner := map[string]any{"apiVersion": subject.APIVersion, "kind": subject.Kind, "name": subject.Name, "uid": string(subject.UID)}
	trigger := subject.GroupVersionKind()
	labels := map[string]any{
		api.ManagedByLabel: api.ManagedByValue, auditPrefix + "source": "background-scan", auditPrefix + "resource.uid": string(subject.UID),
		auditPrefix + "resource.group": trigger.Group, auditPrefix + "resource.version": trigger.Version, auditPrefix + "resource.kind": trigger.Kind,
		reportLabels[p.ID.Kind] + api.LabelValue(p.ID.Name): p.Meta.ResourceVersion,
	}
	object := &unstructured.Unstructured{Object: map[string]any{
		"metadata": map[string]any{
			"generateName": string(subject.UID) + "-", "labels": labels, "ownerReferences": []any{owner},
			"annotations": map[string]any{auditPrefix + "resource.name": subject.Name, auditPrefix + "resource.namespace": subject.Namespace},
		},
		"spec": map[string]any{"owner": maps.Clone(owner), "summary": summary, "results": []any{entry}},
	}}
	object.SetGroupVersionKind(kind.GVK())
	object.SetNamespace(subject.Namespace)
	return object
}

// reportCount keeps reports from piling up when nothing collects them.
type reportCount struct {
	mu        sync.Mutex
	count     int64
	countedAt time.Time
}

func (c *reportCount) admit(ctx context.Context, client *cluster.Client, limit int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if age := time.Since(c.countedAt); age > countInterval || c.count >= int64(limit) && age > countInterval/10 {
		c.count, c.countedAt = 0, time.Now()
		for _, kind := range []api.Kind{api.EphemeralReportKind, api.ClusterEphemeralReportKind} {
			// If they cannot be counted, the limit holds for each interval.
			position, _ := client.Position(ctx, cluster.Query{Resource: cluster.ResourceOf(kind)})
			c.count += position.Count
		}
	}
	c.count++
	return c.count <= int64(limit)
}
