package main

import (
	"crypto/rand"
	_ "embed"
	"encoding/base64"
	"maps"
	"strconv"
	"strings"
	"text/template"
	"time"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/test/harness"
)

type object = harness.Object

// The set and the revision of an object are labels, so that a watch of metadata sees progress.
const (
	setLabel      = "bench/set"
	revisionLabel = "bench/revision"

	tenantSet  = "tenant"
	arrivalSet = "arrival"
	copySet    = "copy"
	seededSet  = "seeded"

	policyName = "bench"
	sourceName = "credentials"
)

//go:embed manifests.tmpl
var manifestText string

var manifests = template.Must(template.New("").Delims("[[", "]]").Parse(manifestText))

// manifest renders one of the templates. They are fixed, so a failure is a bug.
func manifest(name string, values any) string {
	var text strings.Builder
	if err := manifests.ExecuteTemplate(&text, name, values); err != nil {
		panic(err)
	}
	return text.String()
}

// settingsValues fill the "settings" template.
type settingsValues struct {
	Revision int
	Existing bool
}

func mapped[From, To any](from []From, convert func(From) To) []To {
	to := make([]To, len(from))
	for i, item := range from {
		to[i] = convert(item)
	}
	return to
}

func newObject(kind, namespace, name, set string, revision int, data map[string]any) *object {
	o := &object{Object: map[string]any{"apiVersion": "v1", "kind": kind}}
	o.SetNamespace(namespace)
	o.SetName(name)
	o.SetLabels(map[string]string{setLabel: set, revisionLabel: strconv.Itoa(revision)})
	if data != nil {
		o.Object["data"] = data
	}
	return o
}

func newNamespace(set, name string) *object { return newObject("Namespace", "", name, set, 1, nil) }

func withLabels(o *object, labels map[string]string) *object {
	merged := o.GetLabels()
	maps.Copy(merged, labels)
	o.SetLabels(merged)
	return o
}

// generatedBy adds the labels that Kyverno puts on a target. A CEL policy has no rule.
func generatedBy(target, trigger *object, rule string) *object {
	labels := map[string]string{
		api.ManagedByLabel:        api.ManagedByValue,
		api.PolicyNameLabel:       policyName,
		api.TriggerGroupLabel:     "",
		api.TriggerVersionLabel:   "v1",
		api.TriggerKindLabel:      trigger.GetKind(),
		api.TriggerNamespaceLabel: trigger.GetNamespace(),
		api.TriggerUIDLabel:       string(trigger.GetUID()),
	}
	if rule != "" {
		labels[api.RuleNameLabel], labels[api.PolicyNamespaceLabel] = rule, ""
	}
	return withLabels(target, labels)
}

// owned is a small ConfigMap whose data names its owner.
func owned(namespace, name, owner, set string, revision int) *object {
	return newObject("ConfigMap", namespace, name, set, revision, map[string]any{"owner": owner, "revision": strconv.Itoa(revision)})
}

// settingsOf is what the "settings" rule makes in each namespace.
func settingsOf(namespaces []*object, revision int) []*object {
	return mapped(namespaces, func(n *object) *object {
		return generatedBy(owned(n.GetName(), "settings", n.GetName(), n.GetLabels()[setLabel], revision), n, "settings")
	})
}

// seededIn is a ConfigMap in each namespace that no policy made.
func seededIn(namespaces []*object, set string, revision int) []*object {
	return mapped(namespaces, func(n *object) *object { return owned(n.GetName(), set, n.GetName(), set, revision) })
}

func secretData(bytes int) map[string]any {
	value := make([]byte, bytes)
	_, _ = rand.Read(value) // It never fails.
	return map[string]any{"value": base64.StdEncoding.EncodeToString(value)}
}

// sourceSecret is what the "copy" rule clones.
func sourceSecret(revision, bytes int) *object {
	return newObject("Secret", homeNamespace, sourceName, copySet, revision, secretData(bytes))
}

// copiesOf is what the "copy" rule makes in each namespace.
func copiesOf(source *object, namespaces []*object) []*object {
	return mapped(namespaces, func(n *object) *object {
		clone := source.DeepCopy()
		clone.SetNamespace(n.GetName())
		return withLabels(generatedBy(clone, n, "copy"), map[string]string{
			api.SourceKindLabel: "Secret", api.SourceVersionLabel: "v1", api.SourceNamespaceLabel: homeNamespace,
		})
	})
}

// reportOn is an ephemeral report of one passed rule, in Kyverno's form.
func reportOn(subject *object) *object {
	kind, uid := api.EphemeralReportKind, string(subject.GetUID())
	if subject.GetNamespace() == "" {
		kind = api.ClusterEphemeralReportKind
	}
	owner := map[string]any{"apiVersion": "v1", "kind": subject.GetKind(), "name": subject.GetName(), "uid": uid}
	report := &object{Object: map[string]any{
		"metadata": map[string]any{"generateName": uid + "-", "ownerReferences": []any{owner}},
		"spec": map[string]any{
			"owner":   owner,
			"summary": map[string]any{"pass": 1, "fail": 0, "warn": 0, "error": 0, "skip": 0},
			"results": []any{map[string]any{
				"source": "kyverno", "policy": policyName, "rule": "rule", "result": "pass", "scored": true,
				"timestamp":  map[string]any{"seconds": time.Now().Unix(), "nanos": 0},
				"properties": map[string]any{"process": "background scan"},
			}},
		},
	}}
	report.SetGroupVersionKind(kind.GVK())
	report.SetNamespace(subject.GetNamespace())
	const audit = "audit.kyverno.io/"
	report.SetAnnotations(map[string]string{audit + "resource.name": subject.GetName(), audit + "resource.namespace": subject.GetNamespace()})
	report.SetLabels(map[string]string{
		api.ManagedByLabel: api.ManagedByValue, "cpol.kyverno.io/" + policyName: "1", audit + "source": "background-scan",
		audit + "resource.uid": uid, audit + "resource.group": "", audit + "resource.version": "v1", audit + "resource.kind": subject.GetKind(),
	})
	return report
}
