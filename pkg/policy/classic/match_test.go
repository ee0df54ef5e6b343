package classic_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	authenticationv1 "k8s.io/api/authentication/v1"

	"github.com/understudy/understudy/pkg/policy"
	"github.com/understudy/understudy/pkg/policy/classic"
	"github.com/understudy/understudy/pkg/world"
	"github.com/understudy/understudy/pkg/world/worldtest"
)

const teamNamespace = `{apiVersion: v1, kind: Namespace, metadata: {name: team, labels: {env: prod}}}`

func verdictOf(t *testing.T, rule *policy.GenerateRule, in policy.Input) policy.Verdict {
	t.Helper()
	rendering, err := rule.Render(t.Context(), in)
	require.NoError(t, err)
	return rendering.Verdict
}

func TestEachFieldOfAFilterMatchesAndExcludes(t *testing.T) {
	in := creation(t, worldOf(t, teamNamespace), pod)
	in.Request.UserInfo = authenticationv1.UserInfo{Username: "system:serviceaccount:ci:runner", Groups: []string{"devs"}}
	in.Request.Roles, in.Request.ClusterRoles = []string{"team:edit"}, []string{"view"}
	for filter, holds := range map[string]bool{
		`resources: {kinds: [Secret, v1/Pod]}`:                                    true,
		`resources: {kinds: [Pod/*]}`:                                             true,
		`resources: {kinds: [Pod/status]}`:                                        false,
		`resources: {name: "w?b"}`:                                                true,
		`resources: {names: [db, "api*"]}`:                                        false,
		`resources: {namespaces: ["te*"]}`:                                        true,
		`resources: {namespaces: [team], names: [db]}`:                            false,
		`resources: {annotations: {"own*": "a*"}}`:                                true,
		`resources: {annotations: {owner: alice, other: "*"}}`:                    false,
		`resources: {selector: {matchLabels: {"t*": "f*", app: web}}}`:            true,
		`resources: {selector: {matchLabels: {"t*": web}}}`:                       false,
		`resources: {selector: {matchExpressions: [{key: a, operator: Exists}]}}`: false,
		`resources: {namespaceSelector: {matchLabels: {env: prod}}}`:              true,
		`resources: {namespaceSelector: {matchLabels: {app: web}}}`:               false,
		`resources: {operations: [CREATE]}`:                                       true,
		`resources: {operations: [UPDATE]}`:                                       false,
		`subjects: [{kind: User, name: "system:*"}]`:                              true,
		`subjects: [{kind: Group, name: "dev?"}]`:                                 true,
		`subjects: [{kind: ServiceAccount, namespace: ci, name: "*"}]`:            true,
		`subjects: [{kind: ServiceAccount, namespace: team, name: runner}]`:       false,
		`roles: ["team:edit"], clusterRoles: [admin, view]`:                       true,
		`clusterRoles: ["v*"]`:                                                    false,
		``:                                                                        false,
	} {
		matching := generateRule(t, `match: {all: [{resources: {kinds: [Pod]}}, {`+filter+`}]}`, generates)
		assert.Equal(t, holds, verdictOf(t, matching, in) == policy.Applies, "match %s", filter)
		excluding := generateRule(t, onPods, `exclude: {`+filter+`}`, generates)
		assert.Equal(t, holds, verdictOf(t, excluding, in) == policy.Unmatched, "exclude %s", filter)
		assert.True(t, !holds || matching.Match.MayMatch(in.Resource, in.Object), "may match %s", filter)
		assert.True(t, holds || excluding.Match.MayMatch(in.Resource, in.Object), "may escape %s", filter)
	}
}

func TestMetadataAloneRulesObjectsOut(t *testing.T) {
	in := creation(t, worldOf(t), pod)
	for _, rule := range []string{`match: {resources: {kinds: [Pod], names: [db]}}`, onPods + `, exclude: {resources: {namespaces: [team]}}`} {
		assert.False(t, generateRule(t, rule, generates).Match.MayMatch(in.Resource, in.Object), rule)
	}
	confined := mustCompile(t, namespacedPolicy, oneRule(onPods, generates)).Generate[0]
	assert.True(t, confined.Match.MayMatch(in.Resource, in.Object))
	in.Object.SetNamespace("other")
	assert.False(t, confined.Match.MayMatch(in.Resource, in.Object))
	assert.Equal(t, policy.Unmatched, verdictOf(t, confined, in))
}

func TestOperationsAndRequestersHaveNoSayInARepair(t *testing.T) {
	for rule, want := range map[string]struct{ existing, repair policy.Verdict }{
		`match: {resources: {kinds: [Pod], operations: [UPDATE]}}`: {policy.Unmatched, policy.Applies},
		`match: {resources: {kinds: [Pod]}, clusterRoles: [a]}`:    {policy.Applies, policy.Applies},
		onPods + `, exclude: {resources: {operations: [CREATE]}}`:  {policy.Applies, policy.Applies},
		onPods + `, exclude: {clusterRoles: [a]}`:                  {policy.Applies, policy.Applies},
		onPods + `, exclude: {resources: {names: [web]}}`:          {policy.Unmatched, policy.Unmatched},
	} {
		compiled, in := generateRule(t, rule, generates), creation(t, worldOf(t), pod)
		in.Occasion = policy.Repair
		assert.Equal(t, want.repair, verdictOf(t, compiled, in), "repair: %s", rule)
		in.Occasion, in.Request.Operation = policy.Existing, ""
		assert.Equal(t, want.existing, verdictOf(t, compiled, in), "existing: %s", rule)
	}
}

func TestDeleteFiresOnlyWhereItIsListed(t *testing.T) {
	for rule, want := range map[string]struct{ onCreate, onDelete, outlives bool }{
		onPods: {true, false, false},
		`match: {resources: {kinds: [Pod], operations: [CREATE]}}`:                                       {true, false, true},
		`match: {resources: {kinds: [Pod], operations: [DELETE]}}`:                                       {false, true, false},
		`match: {any: [{resources: {kinds: [Pod], operations: [UPDATE]}}, {resources: {kinds: [Job]}}]}`: {true, false, false},
		onPods + `, exclude: {resources: {operations: [DELETE]}}`:                                        {true, false, true},
		onPods + `, exclude: {resources: {operations: [DELETE], names: [db]}}`:                           {true, false, false},
	} {
		compiled, in := generateRule(t, rule, generates), creation(t, worldOf(t), pod)
		assert.Equal(t, want.onCreate, compiled.Match.FiresOn(admissionv1.Create), rule)
		assert.Equal(t, want.onDelete, compiled.Match.FiresOn(admissionv1.Delete), rule)
		assert.Equal(t, want.outlives, compiled.OutlivesTrigger, rule)
		in.Request.Operation = admissionv1.Delete
		assert.Equal(t, want.onDelete, verdictOf(t, compiled, in) == policy.Applies, rule)
	}
}

func TestANamespaceIsInItselfButNoNamespaceSelectorHoldsForIt(t *testing.T) {
	in := creation(t, worldOf(t, teamNamespace), teamNamespace)
	named := generateRule(t, `match: {resources: {kinds: [Namespace], namespaces: [team]}}`, generates)
	assert.True(t, named.Match.MayMatch(in.Resource, in.Object))
	assert.Equal(t, policy.Applies, verdictOf(t, named, in))
	selected := generateRule(t, `match: {resources: {kinds: [Namespace], namespaceSelector: {matchLabels: {env: prod}}}}`, generates)
	assert.Equal(t, policy.Unmatched, verdictOf(t, selected, in))
}

func TestAnUnreadableNamespaceIsAnErrorAndNotAMismatch(t *testing.T) {
	w := worldOf(t)
	w.ReadError = errors.New("forbidden")
	_, err := generateRule(t, onPods, `exclude: {resources: {namespaceSelector: {}}}`, generates).Render(t.Context(), creation(t, w, pod))
	assert.ErrorIs(t, err, w.ReadError)
}

func TestASubresourceRequestIsMatchedByItsParent(t *testing.T) {
	in := creation(t, worldOf(t), pod)
	in.Object = worldtest.Object(t, `{apiVersion: v1, kind: PodExecOptions}`)
	in.Resource.Subresource, in.Request.Operation = "exec", admissionv1.Connect
	assert.Equal(t, policy.Applies, verdictOf(t, generateRule(t, `match: {resources: {kinds: [Pod/exec], names: [web], namespaces: [team]}}`, generates), in))
	assert.Equal(t, policy.Unmatched, verdictOf(t, generateRule(t, onPods, generates), in))
	in.Resource.Subresource = "ephemeralcontainers"
	assert.Equal(t, policy.Applies, verdictOf(t, generateRule(t, onPods, generates), in))
}

func TestTriggerResourcesAreListedOnceEach(t *testing.T) {
	events, widgets := worldtest.Namespaced("", "v1", "events", "Event"), worldtest.Namespaced("acme.io", "v2", "widgets", "Widget")
	oldWidgets := widgets
	oldWidgets.Version, oldWidgets.Preferred = "v1", false
	served := worldOf(t).Served
	served = append(served, worldtest.Namespaced("events.k8s.io", "v1", "events", "Event"), events, oldWidgets, widgets)
	for kinds, want := range map[string][]world.Resource{
		`Pod, v1/Pod, Pod/*`: {worldtest.Pods},
		`Pod/exec`:           nil,
		`Widget`:             {widgets},
		`acme.io/v1/Widget`:  {oldWidgets},
		`Event`:              {events},
		`"*Binding", "Non*"`: {worldtest.RoleBindings, worldtest.ClusterRoleBindings},
	} {
		got, err := generateRule(t, `match: {resources: {kinds: [`+kinds+`]}}`, generates).Match.Resources(served)
		require.NoError(t, err, kinds)
		assert.Equal(t, want, got, kinds)
	}
	got, err := mustCompile(t, namespacedPolicy, oneRule(`match: {resources: {kinds: [Gadget, Node, Pod]}}`, generates)).Generate[0].Match.Resources(served)
	assert.ErrorContains(t, err, `no kind "Gadget"`)
	assert.ErrorIs(t, err, world.ErrConfined)
	assert.Equal(t, []world.Resource{worldtest.Pods}, got)
}

func exceptionOf(t *testing.T, spec string) policy.Exception {
	t.Helper()
	exception, err := classic.CompileException(worldtest.Object(t, `{metadata: {name: e, namespace: team}, spec: {`+spec+`}}`))
	require.NoError(t, err)
	return exception
}

func TestAnExceptionSparesTheRulesAndTriggersThatItNames(t *testing.T) {
	const names = `exceptions: [{policyName: p, ruleNames: ["r*"]}], `
	condition := func(key string) string {
		return names + onPods + `, conditions: {all: [{key: "{{ ` + key + ` }}", operator: Equals, value: web}]}`
	}
	rule := generateRule(t, onPods, generates)
	for spec, spared := range map[string]bool{
		names + onPods: true,
		`exceptions: [{policyName: p, ruleNames: [other]}], ` + onPods:  false,
		`exceptions: [{policyName: team/p, ruleNames: [r]}], ` + onPods: false,
		names + `match: {any: [{resources: {names: [db]}}]}`:            false,
		names + `match: {any: [{clusterRoles: [admin]}]}`:               false,
		names + `match: {}`:                                 false,
		condition("request.object.metadata.labels.app"):     true,
		condition("request.kind.kind"):                      false,
		condition("request.object.metadata.labels.missing"): false,
	} {
		in := creation(t, worldOf(t), pod)
		in.Exceptions = []policy.Exception{exceptionOf(t, spec)}
		rendering, err := rule.Render(t.Context(), in)
		require.NoError(t, err)
		if spared {
			assert.Equal(t, policy.Rendering{Verdict: policy.Excepted, Exceptions: []string{"e"}}, rendering, spec)
		} else {
			assert.Len(t, rendering.Targets, 1, spec)
		}
	}
}

func TestAnExceptionCoversClassicPoliciesByKey(t *testing.T) {
	exception := exceptionOf(t, `exceptions: [{policyName: p}, {policyName: team/q}], `+onPods)
	assert.True(t, exception.Covers("ClusterPolicy", "", "p"))
	assert.True(t, exception.Covers("Policy", "team", "q"))
	assert.False(t, exception.Covers("Policy", "team", "p"))
	assert.False(t, exception.Covers("GeneratingPolicy", "", "p"))
}

// A classic exception used to tell nothing, so its conditions got a request without the old object.
func TestAnExceptionTellsWhatItsConditionsRead(t *testing.T) {
	const named = `exceptions: [{policyName: p, ruleNames: [r]}], ` + onPods
	for spec, want := range map[string]policy.Reads{
		named: 0,
		named + `, ` + equals("request.oldObject.spec.priority", "3"): policy.TriggerIdentity | policy.OldObject,
		named + `, ` + equals("request.userInfo.username", "alice"):   policy.Username,
		named + `, ` + equals("before", "3"):                          policy.OldObject,
	} {
		rule := &policy.Rule{ContextReads: map[string]policy.Reads{"before": policy.OldObject, "unused": policy.Groups}}
		assert.Equal(t, want, rule.ReadsWith([]policy.Exception{exceptionOf(t, spec)}), spec)
	}
}
