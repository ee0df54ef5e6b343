package celpolicy_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"github.com/understudy/understudy/pkg/policy"
	"github.com/understudy/understudy/pkg/world/worldtest"
)

const podSchema = `{type: object, x-kubernetes-group-version-kind: [{group: "", version: v1, kind: Pod}], properties: {
	apiVersion: {type: string}, kind: {type: string}, metadata: {type: object, x-kubernetes-preserve-unknown-fields: true},
	spec: {type: object, properties: {
		big: {type: integer}, env: {type: object, additionalProperties: {type: string}},
		args: {type: array, items: {type: string}, x-kubernetes-list-type: atomic},
		containers: {type: array, x-kubernetes-list-type: map, x-kubernetes-list-map-keys: [name],
			items: {type: object, properties: {name: {type: string}, image: {type: string}}}}}}}}`

func pod(t testing.TB, spec string) *unstructured.Unstructured {
	return worldtest.Object(t, "{apiVersion: v1, kind: Pod, metadata: {namespace: team, name: pod, annotations: {secret: marker}}, spec: {"+spec+"}}")
}

// patcher returns what a rule with these mutations makes of a Pod.
func patcher(t testing.TB, evaluation string, mutations ...string) func(*unstructured.Unstructured) (*unstructured.Unstructured, error) {
	encoded, err := json.Marshal(worldtest.Object(t, podSchema).Object)
	require.NoError(t, err)
	var schema spec.Schema
	require.NoError(t, json.Unmarshal(encoded, &schema))
	c := newCluster(t)
	c.Types, err = managedfields.NewTypeConverter(map[string]*spec.Schema{"Pod": &schema}, false)
	require.NoError(t, err)

	rule := compile(t, "MutatingPolicy", matching("pods", "CREATE", "")+"evaluation: {mutateExisting: {enabled: true}, "+evaluation+"}, "+
		"mutations: ["+strings.Join(mutations, ", ")+"]").Mutate[0]
	outcome, selections, err := rule.Select(t.Context(), c.scan())
	require.NoError(t, err)
	require.Equal(t, policy.Applies, outcome.Verdict)
	return func(target *unstructured.Unstructured) (*unstructured.Unstructured, error) {
		patched, _, err := selections[0].Patch(t.Context(), target)
		return patched, err
	}
}

var newImage = configuration("Object{spec: Object.spec{containers: [Object.spec.containers{name: 'b', image: 'new'}]}}")

func TestEachCallPatchesTheTargetThatItIsGiven(t *testing.T) {
	patch := patcher(t, "", newImage)
	for _, others := range []string{"", "{name: a, image: concurrent}, "} {
		target := pod(t, "containers: ["+others+"{name: b, image: old}]")
		before := target.DeepCopy()
		patched, err := patch(target)
		require.NoError(t, err)
		assert.Equal(t, pod(t, "containers: ["+others+"{name: b, image: new}]"), patched)
		clear(patched.Object["metadata"].(map[string]any))
		assert.Equal(t, before, target)
	}
}

func TestAtomicListsAreReplacedOnlyOnRequest(t *testing.T) {
	mutation := configuration("Object{spec: Object.spec{args: ['new']}}")
	_, err := patcher(t, "", mutation)(pod(t, "args: [old]"))
	require.ErrorContains(t, err, "it would replace the atomic .spec.args")
	patched, err := patcher(t, "useServerSideApply: true", mutation)(pod(t, "args: [old]"))
	require.NoError(t, err)
	assert.Equal(t, pod(t, "args: [new]"), patched)
}

func TestMutationsBuildOnEachOtherAndAFailedTestVoidsOnlyItsOwn(t *testing.T) {
	patched, err := patcher(t, "",
		operations("JSONPatch{op: 'add', path: '/spec/big', value: 9007199254740993}"),
		operations("JSONPatch{op: 'remove', path: '/spec/args'}, JSONPatch{op: 'test', path: '/spec/big', value: 1}"),
		configuration("Object{spec: Object.spec{env: {'next': string(object.spec.big + 1)}}}"),
		operations("JSONPatch{op: 'copy', from: '/spec/env/next', path: '/spec/args/-'}"),
	)(pod(t, "args: []"))
	require.NoError(t, err)
	assert.Equal(t, pod(t, `big: 9007199254740993, env: {next: "9007199254740994"}, args: ["9007199254740994"]`), patched)
}

func TestFailedMutationsAreErrorsThatRepeatNoData(t *testing.T) {
	const secret = "object.metadata.annotations.secret"
	doubling := `{patchType: JSONPatch, jsonPatch: {expression: "lists.range(40).map(n, JSONPatch{op: 'copy', from: '/spec', path: '/spec/' + string(n)})"}}`
	for mutation, want := range map[string]string{
		configuration("Object{spec: object.nothing}"):                                                                "no such key: nothing",
		configuration("Object{spec: Object.spec{big: " + secret + "}}"):                                              "under Object.spec.big does not fit",
		configuration("Object{spec: Object.spec{env: {" + secret + ": 1}}}"):                                         "under Object.spec.env does not fit",
		configuration("Object{spec: Object.spec{containers: [{'name': " + secret + "}, {'name': " + secret + "}]}}"): "does not fit",
		configuration("Object{metadata: Object.metadata{namespace: 'other'}}"):                                       "cannot change",
		operations("JSONPatch{op: 'remove', path: '/spec/' + " + secret + " + '/a'}"):                                "does not apply",
		operations("JSONPatch{op: " + secret + ", path: '/a'}"):                                                      "operation 0 needs a path",
		operations("JSONPatch{op: 'add', path: '/a'}"):                                                               "operation 0 needs a value",
		operations("JSONPatch{op: 'replace', path: '/kind', value: 'Secret'}"):                                       "cannot change",
		doubling: "copies more than",
	} {
		patched, err := patcher(t, "", mutation)(pod(t, "args: [a]"))
		require.ErrorContains(t, err, "spec.mutations[0].", mutation)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "marker")
		assert.Nil(t, patched)
	}
}

func BenchmarkPatch(b *testing.B) {
	patch, target := patcher(b, "", newImage), pod(b, "containers: [{name: a, image: old}, {name: b, image: old}]")
	b.ReportAllocs()
	for b.Loop() {
		if _, err := patch(target); err != nil {
			b.Fatal(err)
		}
	}
}
