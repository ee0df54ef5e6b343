package model

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/understudy/understudy/test/harness"
)

type object = harness.Object

// kind is a kind of object. Each is served as v1.
type kind struct{ group, name, plural string }

const customGroup = "model.example.com"

var (
	namespaces = kind{"", "Namespace", "namespaces"}
	configMaps = kind{"", "ConfigMap", "configmaps"}
	secrets    = kind{"", "Secret", "secrets"}
	// Widgets are triggers and Gadgets are targets.
	widgets = kind{customGroup, "Widget", "widgets"}
	gadgets = kind{customGroup, "Gadget", "gadgets"}

	classicPolicies = kind{"kyverno.io", "ClusterPolicy", "clusterpolicies"}
	celPolicies     = kind{"policies.kyverno.io", "GeneratingPolicy", "generatingpolicies"}
	definitions     = kind{"apiextensions.k8s.io", "CustomResourceDefinition", "customresourcedefinitions"}
)

func (k kind) resource() schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: k.group, Version: "v1", Resource: k.plural}
}

func (k kind) apiVersion() string { return k.resource().GroupVersion().String() }

const (
	triggerNamespace = "triggers"
	sourceNamespace  = "sources"
	ruleName         = "make"
	// A target's data has valueKey alone, unless a user has swapped it for strayKey.
	valueKey = "value"
	strayKey = "stray"
)

// address is where an object is stored.
type address struct {
	kind            kind
	namespace, name string
}

func (a address) String() string {
	return a.kind.name + " " + strings.TrimPrefix(a.namespace+"/"+a.name, "/")
}

func (a address) object() *object {
	o := &object{Object: map[string]any{"apiVersion": a.kind.apiVersion(), "kind": a.kind.name}}
	o.SetNamespace(a.namespace)
	o.SetName(a.name)
	return o
}

// id begins the name of each of the history's objects.
func (h history) id() string { return fmt.Sprint("h", h.seed) }

func (h history) policyAt(p int) address {
	at := address{classicPolicies, "", fmt.Sprintf("%s-p%d", h.id(), p)}
	if h.rules[p].cel {
		at.kind = celPolicies
	}
	return at
}

func (h history) triggerAt(t int) address {
	at := address{h.triggerKind, triggerNamespace, fmt.Sprintf("%s-t%d", h.id(), t)}
	if at.kind == namespaces {
		at.namespace = ""
	}
	return at
}

func (h history) sourceAt(s int) address {
	return address{secrets, sourceNamespace, fmt.Sprintf("%s-s%d", h.id(), s)}
}

func (h history) targetAt(p, t, i int) address {
	at := address{h.rules[p].targetKind, targetNamespace(p, t), h.sourceAt(i).name}
	if h.rules[p].method == data {
		at.name = h.id() + "-data"
	}
	return at
}

// targetNamespace differs for each unit, because copies keep the names of their sources.
func targetNamespace(p, t int) string { return fmt.Sprintf("p%d-t%d", p, t) }

func (h history) triggerLabels(t int, matches bool, value string) map[string]string {
	return map[string]string{"history": h.id(), "slot": fmt.Sprint("t", t), "matches": fmt.Sprint(matches), "value": value}
}

func (h history) sourceLabels(listed bool) map[string]string {
	return map[string]string{"list": h.id(), "listed": fmt.Sprint(listed)}
}

// encode gives a value the form that it has in the data of a kind.
func encode(k kind, value string) string {
	if k == secrets {
		return base64.StdEncoding.EncodeToString([]byte(value))
	}
	return value
}

// contentOf is an object's data in the model's form.
func contentOf(o *object) string {
	if o == nil {
		return absent
	}
	entries, _, _ := unstructured.NestedStringMap(o.Object, "data")
	var pairs []string
	for key, value := range entries {
		if plain, err := base64.StdEncoding.DecodeString(value); err == nil && o.GetKind() == secrets.name {
			value = string(plain)
		}
		pairs = append(pairs, key+"="+value)
	}
	if len(pairs) == 0 {
		return "no data"
	}
	slices.Sort(pairs)
	return strings.Join(pairs, ",")
}

// policy builds a policy. A data rule puts the value in its targets, before the trigger's.
func (h history) policy(p int, value string) (*object, error) {
	spec := h.classicSpec
	if h.rules[p].cel {
		spec = h.celSpec
	}
	at := h.policyAt(p)
	objects, err := harness.Decode(fmt.Sprintf("apiVersion: %s\nkind: %s\nmetadata: {name: %s}\nspec:%s",
		at.kind.apiVersion(), at.kind.name, at.name, spec(p, value)))
	if err != nil {
		return nil, err
	}
	return objects[0], nil
}

func (h history) classicSpec(p int, value string) string {
	r := h.rules[p]
	selector, preconditions := `, matches: "true"`, ""
	if r.precondition {
		selector = ""
		preconditions = `preconditions: {all: [{key: "is-{{ request.object.metadata.labels.matches }}", operator: Equals, value: is-true}]}`
	}
	named := fmt.Sprintf("apiVersion: %s, kind: %s, name: %s", r.targetKind.apiVersion(), r.targetKind.name, h.targetAt(p, 0, 0).name)
	content := fmt.Sprintf("join('.', ['%s', request.object.metadata.labels.value])", value)
	if r.targetKind == secrets {
		content = "base64_encode(" + content + ")"
	}
	what := map[method]string{
		data:  fmt.Sprintf(`%s, data: {data: {%s: "{{ %s }}"}}`, named, valueKey, content),
		clone: fmt.Sprintf("%s, clone: {namespace: %s, name: %s}", named, sourceNamespace, h.sourceAt(0).name),
		cloneList: fmt.Sprintf(`cloneList: {namespace: %s, kinds: [v1/Secret], selector: {matchLabels: {list: %s, listed: "true"}}}`,
			sourceNamespace, h.id()),
	}[r.method]
	return fmt.Sprintf(`
  rules:
  - name: %s
    match: {any: [{resources: {kinds: [%s], selector: {matchLabels: {history: %s%s}}}}]}
    %s
    generate: {
      synchronize: %t, orphanDownstreamOnPolicyDelete: %t, generateExisting: %t,
      namespace: "p%d-{{ request.object.metadata.labels.slot }}", %s}`,
		ruleName, h.triggerKind.name, h.id(), selector, preconditions, r.sync, r.orphan, r.existing, p, what)
}

func (h history) celSpec(p int, value string) string {
	r := h.rules[p]
	content := fmt.Sprintf(`"%s." + object.metadata.labels.value`, value)
	if r.targetKind == secrets {
		content = "base64.encode(bytes(" + content + "))"
	}
	what := map[method]string{
		data: fmt.Sprintf(`{"apiVersion": dyn(%q), "kind": dyn(%q), "metadata": dyn({"name": %q}), "data": dyn({%q: %s})}`,
			r.targetKind.apiVersion(), r.targetKind.name, h.targetAt(p, 0, 0).name, valueKey, content),
		clone:     fmt.Sprintf(`resource.Get("v1", "secrets", %q, %q)`, sourceNamespace, h.sourceAt(0).name),
		cloneList: fmt.Sprintf(`resource.List("v1", "secrets", %q, {"list": %q, "listed": "true"})`, sourceNamespace, h.id()),
	}[r.method]
	return fmt.Sprintf(`
  evaluation: {synchronize: {enabled: %t}, orphanDownstreamOnPolicyDelete: {enabled: %t}, generateExisting: {enabled: %t}}
  matchConstraints:
    resourceRules: [{apiGroups: [%q], apiVersions: [v1], resources: [%s], operations: [CREATE, UPDATE]}]
    objectSelector: {matchLabels: {history: %s}}
  matchConditions: [{name: chosen, expression: 'object.metadata.labels["matches"] == "true"'}]
  generate: [{expression: 'generator.Apply("p%d-" + object.metadata.labels.slot, [%s])'}]`,
		r.sync, r.orphan, r.existing, h.triggerKind.group, h.triggerKind.plural, h.id(), p, what)
}
