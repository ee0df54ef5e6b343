package classic_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/understudy/understudy/pkg/policy"
	"github.com/understudy/understudy/pkg/world"
	"github.com/understudy/understudy/pkg/world/worldtest"
)

const daily = `schedule: "@daily", `

func condemns(t *testing.T, rule *policy.DeleteRule, object string) (bool, error) {
	t.Helper()
	in := creation(t, contextWorld(t), object)
	in.Occasion, in.Request = policy.Existing, policy.Request{}
	w, _ := in.World.(*worldtest.World)
	w.Objects = append(w.Objects, worldtest.Object(t, teamNamespace))
	return rule.Condemns(t.Context(), in)
}

func equals(key, value string) string {
	return `conditions: {all: [{key: "{{ ` + key + ` }}", operator: Equals, value: ` + value + `}]}`
}

func TestCleanupDeletesWhatPassesMatchExcludeAndConditions(t *testing.T) {
	for spec, want := range map[string]bool{
		onPods: true,
		`match: {any: [{resources: {kinds: [Pod], operations: [UPDATE]}}]}`:                                true,
		`match: {any: [{resources: {kinds: [Pod], namespaceSelector: {matchLabels: {env: dev}}}}]}`:        false,
		`match: {all: [{resources: {kinds: [Pod]}}, {resources: {selector: {matchLabels: {app: "w*"}}}}]}`: true,
		onPods + `, exclude: {any: [{resources: {names: [web], operations: [CREATE]}}]}`:                   false,
		onPods + `, exclude: {}`:                                      false,
		onPods + `, conditions: {any: []}`:                            true,
		onPods + `, ` + equals("request.namespace", "team"):           true,
		onPods + `, ` + equals("images.containers.side.tag", "'2'"):   false,
		onPods + `, ` + equals("add(target.spec.priority, `1`)", "4"): true,
	} {
		got, err := condemns(t, mustCompile(t, clusterCleanup, daily+spec).Delete, pod)
		require.NoError(t, err, spec)
		assert.Equal(t, want, got, spec)
	}
}

func TestCleanupContextIsLoadedForEachCandidate(t *testing.T) {
	rule := mustCompile(t, clusterCleanup, daily+onPods+`, context: [{name: app, variable: {jmesPath: target.metadata.labels.app}}], `+equals("app", "web")).Delete
	assert.Equal(t, policy.TriggerIdentity, rule.Reads)
	for object, want := range map[string]bool{pod: true, otherPod: false} {
		got, err := condemns(t, rule, object)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
}

func TestANamespaceSelectorOnlyNarrowsWhichNamespacesAreDeleted(t *testing.T) {
	selecting := func(env string) string {
		return `{any: [{resources: {kinds: [Namespace], namespaceSelector: {matchLabels: {env: ` + env + `}}}}]}`
	}
	for spec, want := range map[string]bool{
		`match: ` + selecting("prod"): true,
		`match: ` + selecting("dev"):  false,
		`match: {any: [{resources: {kinds: [Namespace]}}]}, exclude: ` + selecting("dev"): false,
	} {
		got, err := condemns(t, mustCompile(t, clusterCleanup, daily+spec).Delete, teamNamespace)
		require.NoError(t, err)
		assert.Equal(t, want, got, spec)
	}
}

func TestCleanupDeletesNothingOnAGuess(t *testing.T) {
	got, err := condemns(t, mustCompile(t, clusterCleanup, daily+onPods+`, `+equals("target.nope", "a")).Delete, pod)
	assert.ErrorContains(t, err, `key "nope" does not exist`)
	assert.False(t, got)

	rule := mustCompile(t, clusterCleanup, daily+onPods+`, exclude: {any: [{resources: {namespaceSelector: {matchLabels: {keep: "true"}}}}]}`).Delete
	got, err = condemns(t, rule, `{apiVersion: v1, kind: Pod, metadata: {name: a, namespace: unknown}}`)
	require.NoError(t, err)
	assert.False(t, got)
}

func TestANamespacedCleanupPolicyIsConfined(t *testing.T) {
	rule := mustCompile(t, cleanupPolicy, daily+onPods+`, context: [{name: c, apiCall: {urlPath: /api/v1/secrets}}], `+equals("c", "a")).Delete
	_, err := condemns(t, rule, pod)
	assert.ErrorIs(t, err, world.ErrConfined)
	got, err := condemns(t, mustCompile(t, cleanupPolicy, daily+onPods).Delete, `{apiVersion: v1, kind: Pod, metadata: {name: a, namespace: other}}`)
	require.NoError(t, err)
	assert.False(t, got)
}

func TestCleanupTakesAKindForOneResource(t *testing.T) {
	served := append([]world.Resource{
		worldtest.Namespaced("serving.knative.dev", "v1", "services", "Service"),
		worldtest.Namespaced("a.io", "v1", "widgets", "Widget"), worldtest.Namespaced("b.io", "v1", "widgets", "Widget"),
	}, worldOf(t).Served...)
	got, err := mustCompile(t, clusterCleanup, daily+`match: {any: [{resources: {kinds: [Service, Widget]}}]}`).Delete.Match.Resources(served)
	assert.ErrorContains(t, err, `kind "Widget" could be any of`)
	assert.Equal(t, []world.Resource{worldtest.Services}, got)
}

func TestListsAreNarrowedOnlyByLabelsThatEveryCandidateHas(t *testing.T) {
	filter := func(labels string) string {
		return `{resources: {kinds: [Pod], selector: {matchLabels: {` + labels + `}}}}`
	}
	for match, want := range map[string]string{
		`any: [` + filter(`a: b, c: "d*"`) + `]`:                      "a=b",
		`any: [` + filter(`a: b, c: d`) + `, ` + filter(`c: d`) + `]`: "c=d",
		`all: [` + filter(`a: b`) + `, ` + filter(`c: d`) + `]`:       "a=b,c=d",
	} {
		assert.Equal(t, want, mustCompile(t, clusterCleanup, daily+`match: {`+match+`}`).Delete.Labels.String())
	}
	assert.Nil(t, mustCompile(t, clusterCleanup, daily+`match: {any: [`+filter(`a: b`)+`, {resources: {kinds: [Job]}}]}`).Delete.Labels)
}

func TestBadCleanupPoliciesAreRefused(t *testing.T) {
	for message, spec := range map[string]string{
		`schedule "soon"`:           `schedule: soon, ` + onPods,
		`it needs kinds`:            daily + `match: {any: [{resources: {names: [a]}}]}`,
		`"*" is not one kind`:       daily + `match: {any: [{resources: {kinds: ["*"]}}]}`,
		`has no requester`:          daily + onPods + `, exclude: {any: [{clusterRoles: [a]}]}`,
		`cannot have configMap`:     daily + onPods + `, context: [{name: c, configMap: {name: a}}]`,
		`"nope" is not defined`:     daily + onPods + `, ` + equals("nope", "a"),
		`deletionPropagationPolicy`: daily + onPods + `, deletionPropagationPolicy: Soon`,
	} {
		_, err := compile(t, clusterCleanup, spec)
		assert.ErrorContains(t, err, message)
	}
}
