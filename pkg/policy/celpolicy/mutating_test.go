package celpolicy_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/understudy/understudy/pkg/policy"
	"github.com/understudy/understudy/pkg/policy/celpolicy"
	"github.com/understudy/understudy/pkg/world"
	"github.com/understudy/understudy/pkg/world/worldtest"
)

const existing = `evaluation: {mutateExisting: {enabled: true}}, `

func configuration(expression string) string {
	return `{patchType: ApplyConfiguration, applyConfiguration: {expression: "` + expression + `"}}`
}

func operations(expression string) string {
	return `{patchType: JSONPatch, jsonPatch: {expression: "[` + expression + `]"}}`
}

// stamping sets the field stamp of every target.
func stamping(value string) string {
	return "mutations: [" + configuration("Object{stamp: "+value+"}") + "], "
}

func targeting(resources, more string) string {
	return "targetMatchConstraints: {resourceRules: [" + core(resources, "") + "], " + more + "}, "
}

func mutateRule(t testing.TB, spec string) *policy.MutateRule {
	t.Helper()
	return compile(t, "MutatingPolicy", existing+spec).Mutate[0]
}

func (c cluster) scan() policy.Input { return policy.Input{Occasion: policy.Existing, World: c.World} }

// stamps runs a rule as the controller does, and gives the stamp of each patched target.
func (c cluster) stamps(rule *policy.MutateRule, in policy.Input) map[string]any {
	_, selections, err := rule.Select(c.t.Context(), in)
	require.NoError(c.t, err)
	stamps := map[string]any{}
	for _, s := range selections {
		targets, err := c.List(c.t.Context(), s.Resource, s.Namespace, s.Labels)
		require.NoError(c.t, err)
		for _, target := range targets {
			if s.Name != "" && s.Name != target.GetName() || s.Name == "" && s.Accepts != nil && !s.Accepts(target) {
				continue
			}
			patched, _, err := s.Patch(c.t.Context(), target)
			require.NoError(c.t, err)
			if patched != nil {
				stamps[key(target)] = patched.Object["stamp"]
			}
		}
	}
	return stamps
}

func TestTargetsAreNarrowedByEverythingThatThePolicySays(t *testing.T) {
	const gold = "namespaceSelector: {matchLabels: {tier: gold}}"
	pods := matching("pods", "CREATE", "")
	named := func(resource, names string) string {
		return `targetMatchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], resources: [` + resource + `], resourceNames: [` + names + `]}]}, `
	}
	for _, test := range []struct {
		name, kind, spec string
		want             []string
	}{
		{"own kind alone", "", pods, []string{"team/pod"}},
		{"match conditions", "", matching("configmaps", "CREATE", "") + condition("matchConditions", "has(object.data) && request.namespace == 'team'"), []string{"team/a"}},
		{"exclusions", "", matching("pods, nodes", "CREATE", "excludeResourceRules: ["+core("pods", "CREATE")+"]"), []string{"node"}},
		{"target selector without rules", "", matching("configmaps", "CREATE", "") + "targetMatchConstraints: {" + gold + "}, ", []string{"team/a", "team/b"}},
		{"namespaces by selector", "", pods + targeting("namespaces, configmaps", gold), []string{"team", "team/a", "team/b"}},
		{"object selector", "", pods + targeting("configmaps", "objectSelector: {matchLabels: {keep: 'no'}}"), []string{"team/a", "other/a"}},
		{"target conditions", "", pods + targeting("configmaps", "") + condition("targetMatchConditions", "object.metadata.name == 'b'"), []string{"team/b", "other/b"}},
		{"names", "", pods + named("configmaps, namespaces", "a, other"), []string{"team/a", "other/a", "other"}},
		{"wildcard", "", pods + targeting(`"*", nodes`, ""), []string{"node"}},
		{"expression and selector", "", pods + `targetMatchConstraints: {expression: "resource.List('v1', 'configmaps', '')", ` + gold + "}, ", []string{"team/a", "team/b"}},
		{"absent target", "", pods + `targetMatchConstraints: {expression: "resource.Get('v1', 'configmaps', 'team', 'z')"}, `, nil},
		{"own namespace", "Namespaced", pods + targeting("namespaces, nodes, configmaps", ""), []string{"team/a", "team/b"}},
		{"names in own namespace", "Namespaced", pods + named("configmaps", "b, z"), []string{"team/b"}},
	} {
		t.Run(test.name, func(t *testing.T) {
			c, want := newCluster(t), map[string]any{}
			for _, target := range test.want {
				want[target] = true
			}
			assert.Equal(t, want, c.stamps(compile(t, test.kind+"MutatingPolicy", existing+test.spec+stamping("true")).Mutate[0], c.scan()))
		})
	}
}

func TestRequestIsTheTriggersOrElseAnUpdateOfTheTarget(t *testing.T) {
	c := newCluster(t)
	rule := mutateRule(t, matching("pods", "CREATE", "")+targeting("nodes", "")+stamping("request.operation + ' ' + request.object.metadata.name"))
	assert.Equal(t, map[string]any{"node": "CREATE pod"}, c.stamps(rule, c.input("team/pod", admissionv1.Create)))
	assert.Equal(t, map[string]any{"node": "UPDATE node"}, c.stamps(rule, c.scan()))
	assert.Empty(t, c.stamps(rule, c.input("team/pod", admissionv1.Update)))
}

func TestVariablesAreWorkedOutForEachTarget(t *testing.T) {
	c := newCluster(t)
	rule := mutateRule(t, matching("namespaces", "CREATE", "")+"variables: [{name: own, expression: object.metadata.name}], "+stamping("variables.own"))
	assert.Equal(t, map[string]any{"team": "team", "other": "other"}, c.stamps(rule, c.input("team", admissionv1.Create)))
}

func TestConditionsOnTheRequestHoldForEveryTargetOfThatRequest(t *testing.T) {
	c := newCluster(t)
	rule := mutateRule(t, matching("namespaces", "CREATE", "")+condition("matchConditions", "request.operation == 'CREATE'")+stamping("true"))
	assert.Len(t, c.stamps(rule, c.input("team", admissionv1.Create)), 2)
	assert.Empty(t, c.stamps(rule, c.scan()))
}

func TestTargetExpressionStartsFromTheTrigger(t *testing.T) {
	c := newCluster(t)
	on := func(operation string) *policy.MutateRule {
		return mutateRule(t, matching("pods", operation, "")+stamping("object.metadata.name")+
			`targetMatchConstraints: {expression: "resource.Get('v1', 'configmaps', object.metadata.namespace, 'a')"}`)
	}
	want := map[string]any{"team/a": "a"}
	assert.False(t, on("CREATE").Triggerless)
	assert.Equal(t, want, c.stamps(on("CREATE"), c.input("team/pod", "")))
	assert.Equal(t, want, c.stamps(on("DELETE"), c.input("team/pod", admissionv1.Delete)))
	assert.Empty(t, c.stamps(on("DELETE"), c.input("team/pod", "")), "it has not been deleted")
}

func TestSubresourcesAreReadFromTheirParent(t *testing.T) {
	for _, more := range []string{"", `expression: "resource.List('v1', 'pods', 'team')"`} {
		_, selections, err := mutateRule(t, matching("nodes", "CREATE", "")+targeting("pods/resize", more)).Select(t.Context(), newCluster(t).scan())
		require.NoError(t, err)
		require.Len(t, selections, 1)
		assert.Equal(t, worldtest.Subresource(worldtest.Pods, "resize"), selections[0].Resource)
		assert.True(t, selections[0].ReadParent)
	}
}

func TestTargetsThatCannotBeFoundAreAnError(t *testing.T) {
	c, pods := newCluster(t), existing+matching("pods", "CREATE", "")
	_, _, err := compile(t, "MutatingPolicy", pods+targeting("widgets", "")).Mutate[0].Select(t.Context(), c.scan())
	require.ErrorContains(t, err, "does not serve widgets")

	c.Globals["foreign"] = c.input("other/a", "").Object.Object
	rule := compile(t, "NamespacedMutatingPolicy", pods+
		`targetMatchConstraints: {expression: "{'items': dyn([globalContext.Get('foreign')])}"}`).Mutate[0]
	_, _, err = rule.Select(t.Context(), c.scan())
	require.ErrorIs(t, err, world.ErrConfined)
}

func TestExceptionsSpareTargets(t *testing.T) {
	c := newCluster(t)
	in := c.scan()
	in.Exceptions = []policy.Exception{exception(t, "0", "MutatingPolicy", condition("matchConditions", "object.metadata.name == 'team'"))}
	assert.Equal(t, map[string]any{"other": true}, c.stamps(mutateRule(t, matching("namespaces", "CREATE", "")+stamping("true")), in))
}

func TestMutationReadsTheTriggersIdentityOnlyIfItsResultDependsOnIt(t *testing.T) {
	nodes := targeting("nodes", "")
	for spec, want := range map[string]policy.Reads{
		nodes + stamping("object.spec"):                                                                  0,
		nodes + stamping("random()"):                                                                     policy.Chance,
		nodes + condition("matchConditions", "has(object.spec)"):                                         policy.Body,
		nodes + condition("matchConditions", "request.operation == 'CREATE'"):                            policy.Operation,
		condition("matchConditions", "request.operation == 'CREATE'"):                                    policy.Operation | policy.TriggerIdentity,
		nodes + stamping("request.name"):                                                                 policy.TriggerIdentity,
		nodes + stamping("request.object.spec"):                                                          policy.TriggerIdentity | policy.Body,
		nodes + stamping("request.userInfo.username"):                                                    policy.TriggerIdentity | policy.Username,
		`targetMatchConstraints: {expression: "resource.List('v1', 'nodes', '')"}`:                       0,
		`targetMatchConstraints: {expression: "resource.List('v1', 'pods', object.metadata.namespace)"}`: policy.TriggerIdentity,
	} {
		assert.Equal(t, want, mutateRule(t, matching("pods", "CREATE", "")+spec).Reads, spec)
	}
}

func TestMutationAtAdmissionIsNamedAndNotRun(t *testing.T) {
	pods := matching("pods", "CREATE", "")
	for spec, want := range map[string][2]int{
		pods:                                     {1, 0},
		pods + existing:                          {1, 1},
		pods + existing + targeting("nodes", ""): {0, 1},
		pods + "evaluation: {admission: {enabled: false}, mutateExisting: {enabled: true}}": {0, 1},
	} {
		rules := compile(t, "MutatingPolicy", spec)
		assert.Equal(t, want, [2]int{len(rules.AdmissionOnly), len(rules.Mutate)}, spec)
	}
}

func TestPolicyThatANativeOneStandsInForHasNoRule(t *testing.T) {
	object := document(t, "MutatingPolicy", existing+matching("pods", "CREATE", ""))
	require.NoError(t, unstructured.SetNestedField(object.Object, true, "status", "generated"))
	rules, err := celpolicy.Compile(object, policy.Options{})
	require.NoError(t, err)
	assert.Empty(t, rules.Mutate)
}
