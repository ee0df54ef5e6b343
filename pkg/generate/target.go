package generate

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/policy"
	"github.com/understudy/understudy/pkg/queue"
	"github.com/understudy/understudy/pkg/work"
	"github.com/understudy/understudy/pkg/world"
)

// toolMarks tie an object to whatever deployed it. On a copy they would make that tool claim the copy,
// and prune it. Those that end in a slash are prefixes.
var toolMarks = []string{
	corev1.LastAppliedConfigAnnotation, api.RecordAnnotation, api.GenerateLabelPrefix,
	"argocd.argoproj.io/instance", "argocd.argoproj.io/tracking-id", "argocd.argoproj.io/installation-id", "app.kubernetes.io/instance",
	"kustomize.toolkit.fluxcd.io/", "helm.toolkit.fluxcd.io/", "meta.helm.sh/", "applyset.kubernetes.io/part-of",
}

// target is one object that a rule calls for, before Kyverno's labels and the record are put on it.
type target struct {
	ref      cluster.Ref
	resource world.Resource
	// content has no apiVersion, kind, name or namespace. Its values are shared, and never changed.
	content map[string]any
	source  *unstructured.Unstructured
	orphan  bool
}

func (r *run) prepare(ctx context.Context, rendered policy.Target) (*target, error) {
	object := rendered.Object
	kind := object.GroupVersionKind()
	if kind.Kind == "" || object.GetName() == "" {
		return nil, queue.Stuck(errors.New("a target has no kind or no name"))
	}
	resource, err := r.Client.ForKind(ctx, kind)
	if err != nil {
		return nil, err
	}
	namespace := object.GetNamespace()
	switch own := r.job.Policy.ID.Namespace; {
	case own != "" && (namespace != own || !resource.Namespaced):
		return nil, queue.Stuck(fmt.Errorf("generating a %s: %w", kind.Kind, world.ErrConfined))
	case !resource.Namespaced:
		namespace = ""
	case namespace == "":
		return nil, queue.Stuck(fmt.Errorf("%s %s has no namespace", kind.Kind, object.GetName()))
	}
	if len(rest.IsValidPathSegmentName(object.GetName())) > 0 || len(rest.IsValidPathSegmentName(namespace)) > 0 {
		return nil, queue.Stuck(fmt.Errorf("a %s's name or namespace is not a valid one", kind.Kind))
	}
	t := &target{ref: cluster.NewRef(kind.GroupKind(), namespace, object.GetName()), resource: resource, source: rendered.Source, orphan: rendered.Orphan}
	t.content = maps.Clone(object.Object)
	for _, field := range []string{"apiVersion", "kind", "status"} {
		delete(t.content, field)
	}
	t.content["metadata"] = t.metadata(object)
	if resource.GroupKind() == cluster.Secrets.GroupKind() {
		FoldStringData(t.content)
		r.reader.Conceal(&unstructured.Unstructured{Object: map[string]any{"apiVersion": "v1", "kind": "Secret", "data": t.content["data"]}})
	}
	return t, nil
}

// metadata keeps what users write of an object's metadata, less what a copy must not have.
func (t *target) metadata(object *unstructured.Unstructured) map[string]any {
	given, _ := object.Object["metadata"].(map[string]any)
	kept := map[string]any{}
	for _, field := range []string{"labels", "annotations"} {
		marks, isMap := given[field].(map[string]any)
		if !isMap && given[field] != nil {
			kept[field] = given[field] // The API server says what is wrong with it.
			continue
		}
		marks = maps.Clone(marks)
		maps.DeleteFunc(marks, func(key string, _ any) bool {
			return key == api.ManagedByLabel && field == "labels" || key == api.RecordAnnotation || t.source != nil && slices.ContainsFunc(toolMarks, func(mark string) bool {
				return key == mark || strings.HasSuffix(mark, "/") && strings.HasPrefix(key, mark)
			})
		})
		if len(marks) > 0 {
			kept[field] = marks
		}
	}
	if owners := given["ownerReferences"]; owners != nil && (t.source == nil || t.source.GetNamespace() == t.ref.Namespace) {
		kept["ownerReferences"] = owners
	}
	if finalizers := given["finalizers"]; finalizers != nil && t.source == nil {
		kept["finalizers"] = finalizers
	}
	return kept
}

// FoldStringData does what the API server would to a Secret. That stores no stringData, so ownership of
// those fields would show nothing, and one that is dropped from the rule would stay.
func FoldStringData(secret map[string]any) {
	plain, ok := secret["stringData"].(map[string]any)
	stored, isMap := secret["data"].(map[string]any)
	if !ok || !isMap && secret["data"] != nil {
		return
	}
	data := make(map[string]any, len(plain)+len(stored))
	maps.Copy(data, stored)
	for key, value := range plain {
		text, isText := value.(string)
		if !isText && value != nil {
			return
		}
		data[key] = base64.StdEncoding.EncodeToString([]byte(text))
	}
	secret["data"] = data
	delete(secret, "stringData")
}

// marks are Kyverno's labels for a target.
func marks(job *work.Job, t *target) map[string]string {
	trigger, made := job.Trigger, makerOf(job.Rule)
	kind := trigger.GroupVersionKind()
	labels := map[string]string{
		api.ManagedByLabel: api.ManagedByValue, api.PolicyNameLabel: made.policy,
		api.TriggerGroupLabel: api.LabelValue(kind.Group), api.TriggerVersionLabel: kind.Version, api.TriggerKindLabel: kind.Kind,
		api.TriggerNamespaceLabel: job.Unit.Trigger.Namespace, api.TriggerUIDLabel: string(trigger.GetUID()),
	}
	if t.source != nil {
		labels[api.SourceUIDLabel] = string(t.source.GetUID())
	}
	if !made.classic {
		labels[api.TriggerNameLabel] = api.LabelValue(job.Unit.Trigger.Name)
		if job.Firing.OneOff() && job.Firing.Operation() == admissionv1.Delete {
			labels[api.TriggerUIDLabel], labels[api.TriggerNamespaceLabel] = "", ""
		}
		return labels
	}
	labels[api.PolicyNamespaceLabel], labels[api.RuleNameLabel] = made.namespace, made.rule
	if t.source != nil {
		source := t.source.GroupVersionKind()
		labels[api.SourceGroupLabel], labels[api.SourceVersionLabel] = api.LabelValue(source.Group), source.Version
		labels[api.SourceKindLabel], labels[api.SourceNamespaceLabel] = source.Kind, t.source.GetNamespace()
	}
	return labels
}

// marked returns content with the labels and the record put on it.
func marked(content map[string]any, labels map[string]string, record string) map[string]any {
	object := cluster.WithOwnMetadata(&unstructured.Unstructured{Object: content}).Object
	metadata := object["metadata"].(map[string]any)
	for field, added := range map[string]map[string]string{"labels": labels, "annotations": {api.RecordAnnotation: record}} {
		given, isMap := metadata[field].(map[string]any)
		if !isMap && metadata[field] != nil {
			continue
		}
		all := make(map[string]any, len(given)+len(added))
		maps.Copy(all, given)
		for key, value := range added {
			all[key] = value
		}
		metadata[field] = all
	}
	return object
}

// object gives content the target's identity.
func (t *target) object(content map[string]any) *unstructured.Unstructured {
	object := cluster.WithOwnMetadata(&unstructured.Unstructured{Object: content})
	object.SetGroupVersionKind(t.resource.GVK())
	object.SetNamespace(t.ref.Namespace)
	object.SetName(t.ref.Name)
	return object
}
