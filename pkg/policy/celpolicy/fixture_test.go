package celpolicy_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/understudy/understudy/pkg/policy"
	"github.com/understudy/understudy/pkg/policy/celpolicy"
	"github.com/understudy/understudy/pkg/world/worldtest"
)

// document is a policy named p or an exception, in the namespace team if its kind has one. The spec
// is the inside of a YAML flow mapping.
func document(t testing.TB, kind, spec string) *unstructured.Unstructured {
	t.Helper()
	object := worldtest.Object(t, "{apiVersion: policies.kyverno.io/v1, kind: "+kind+", metadata: {name: p}, spec: {"+spec+"}}")
	if kind[0] == 'N' || kind == "PolicyException" {
		object.SetNamespace("team")
	}
	return object
}

func compile(t testing.TB, kind, spec string) *policy.Rules {
	t.Helper()
	rules, err := celpolicy.Compile(document(t, kind, spec), policy.Options{})
	require.NoError(t, err)
	return rules
}

// core is a resource rule for the core group.
func core(resources, operations string) string {
	return `{apiGroups: [""], apiVersions: [v1], resources: [` + resources + `], operations: [` + operations + `]}`
}

// matching is matchConstraints with one core rule and any further fields.
func matching(resources, operations, more string) string {
	return "matchConstraints: {resourceRules: [" + core(resources, operations) + "], " + more + "}, "
}

func condition(field, expression string) string {
	return field + `: [{name: c, expression: "` + expression + `"}], `
}

// cluster has the namespaces team (tier: gold) and other, each with the ConfigMaps a (keep: "no")
// and b, and a node.
type cluster struct {
	*worldtest.World
	t testing.TB
}

func newCluster(t testing.TB) cluster {
	w := worldtest.New(
		worldtest.Object(t, `{apiVersion: v1, kind: Namespace, metadata: {name: team, labels: {tier: gold}}}`),
		worldtest.Object(t, `{apiVersion: v1, kind: Namespace, metadata: {name: other}}`),
		worldtest.Object(t, `{apiVersion: v1, kind: Node, metadata: {name: node}}`),
		worldtest.Object(t, `{apiVersion: v1, kind: Pod, metadata: {namespace: team, name: pod}}`),
	)
	for _, namespace := range []string{"team", "other"} {
		w.Objects = append(w.Objects,
			worldtest.Object(t, `{apiVersion: v1, kind: ConfigMap, data: {secret: marker}, metadata: {name: a, labels: {keep: "no"}, namespace: `+namespace+`}}`),
			worldtest.Object(t, `{apiVersion: v1, kind: ConfigMap, metadata: {name: b, namespace: `+namespace+`}}`))
	}
	return cluster{w, t}
}

// key is "name" or "namespace/name".
func key(object *unstructured.Unstructured) string {
	if object.GetNamespace() == "" {
		return object.GetName()
	}
	return object.GetNamespace() + "/" + object.GetName()
}

// input is a request for the object with this key or, with no operation, a pass over it.
func (c cluster) input(objectKey string, operation admissionv1.Operation) policy.Input {
	for _, object := range c.Objects {
		if key(object) != objectKey {
			continue
		}
		resource, err := c.ForKind(c.t.Context(), object.GroupVersionKind())
		require.NoError(c.t, err)
		in := policy.Input{Resource: resource, Object: object, World: c.World, Request: policy.Request{Operation: operation}}
		if operation == "" {
			in.Occasion = policy.Existing
		}
		return in
	}
	require.FailNow(c.t, "no such object", objectKey)
	return policy.Input{}
}
