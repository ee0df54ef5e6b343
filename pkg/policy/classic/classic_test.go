package classic_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/policy"
	"github.com/understudy/understudy/pkg/policy/classic"
	"github.com/understudy/understudy/pkg/world/worldtest"
)

// Policies are written in YAML's flow style, so that their parts can be put together.
const (
	clusterPolicy    = `kind: ClusterPolicy, metadata: {name: p}`
	namespacedPolicy = `kind: Policy, metadata: {name: p, namespace: team}`
	clusterCleanup   = `kind: ClusterCleanupPolicy, metadata: {name: p}`
	cleanupPolicy    = `kind: CleanupPolicy, metadata: {name: p, namespace: team}`

	onPods      = `match: {any: [{resources: {kinds: [Pod]}}]}`
	toConfigMap = `apiVersion: v1, kind: ConfigMap, namespace: team, name: made`
	generates   = `generate: {` + toConfigMap + `}`

	// secret stands for data that no error may repeat.
	secret = "hunter2"
	pod    = `{apiVersion: v1, kind: Pod,
		metadata: {name: web, namespace: team, labels: {app: web, tier: front}, annotations: {
			owner: alice, empty: "", star: "*", secret: hunter2, path: hunter2/x, braces: "{{ request.namespace }}"}},
		spec: {priority: 3, containers: [{name: main, image: nginx}, {name: side, image: "ghcr.io/acme/side:1"}]}}`
)

func compile(t testing.TB, head, spec string) (*policy.Rules, error) {
	t.Helper()
	return classic.Compile(worldtest.Object(t, fmt.Sprintf(`{%s, spec: {%s}}`, head, spec)), policy.Options{})
}

func mustCompile(t testing.TB, head, spec string) *policy.Rules {
	t.Helper()
	rules, err := compile(t, head, spec)
	require.NoError(t, err)
	return rules
}

func oneRule(parts ...string) string {
	return `background: false, rules: [{name: r, ` + strings.Join(parts, ", ") + `}]`
}

func generateRule(t testing.TB, parts ...string) *policy.GenerateRule {
	t.Helper()
	return mustCompile(t, clusterPolicy, oneRule(parts...)).Generate[0]
}

// worldOf makes a world of objects written in YAML.
func worldOf(t testing.TB, objects ...string) *worldtest.World {
	t.Helper()
	w := worldtest.New()
	for _, object := range objects {
		w.Objects = append(w.Objects, worldtest.Object(t, object))
	}
	return w
}

// creation is the input for the CREATE of an object.
func creation(t testing.TB, w *worldtest.World, text string) policy.Input {
	t.Helper()
	object := worldtest.Object(t, text)
	resource, err := w.ForKind(t.Context(), object.GroupVersionKind())
	require.NoError(t, err)
	return policy.Input{
		Resource: resource, Object: object, World: w,
		Request: policy.Request{Operation: admissionv1.Create, Name: object.GetName(), Namespace: object.GetNamespace()},
	}
}

func assertRefused(t *testing.T, err error, message string) {
	t.Helper()
	require.ErrorContains(t, err, message)
	assert.NotContains(t, err.Error(), secret)
}

func TestRulesAreCountedAndThoseForAdmissionNamed(t *testing.T) {
	rules := mustCompile(t, clusterPolicy, `rules: [
		{name: v, `+onPods+`, validate: {message: "{{ broken( }}"}},
		{name: i, `+onPods+`, verifyImages: [{imageReferences: ["*"]}]},
		{name: m, `+onPods+`, mutate: {patchStrategicMerge: {a: b}}},
		{name: e, `+onPods+`, mutate: {targets: [{kind: Secret}], patchStrategicMerge: {a: b}}, generate: {}},
		{name: g, `+onPods+`, `+generates+`, validate: {}, mutate: {}}]`)
	assert.Equal(t, api.RuleCount{Validate: 1, VerifyImages: 1, Mutate: 2, Generate: 1}, rules.Count)
	assert.Equal(t, []string{`rule "v" validates`, `rule "i" verifies images`, `rule "m" mutates the request`}, rules.AdmissionOnly)
	assert.Len(t, rules.Generate, 1)
	assert.Len(t, rules.Mutate, 1)
}

func TestBadPoliciesAreRefusedWithTheirPlaceAndCause(t *testing.T) {
	match := func(block string) string { return oneRule(`match: `+block, generates) }
	generate := func(fields string) string { return oneRule(onPods, `generate: {`+fields+`}`) }
	mutate := func(fields string) string { return oneRule(onPods, `mutate: {targets: [{kind: Secret}], `+fields+`}`) }
	with := func(fields string) string { return oneRule(onPods, generates, fields) }
	nested := `patchStrategicMerge: {a: b}`
	for range classic.MaxForEachDepth + 1 {
		nested = `foreach: [{list: target, ` + nested + `}]`
	}
	for message, spec := range map[string]string{
		`cannot be of type string`:         `rules: none`,
		`a rule needs a name`:              `rules: [{` + onPods + `}]`,
		`longer than 63`:                   `rules: [{name: ` + strings.Repeat("x", 64) + `}]`,
		`rule "r": another rule has`:       `rules: [{name: r, validate: {a: b}}, {name: r, validate: {a: b}}]`,
		`exactly one of generate`:          with(`validate: {message: m}`),
		`spec.applyRules`:                  `applyRules: Some`,
		`spec.admission`:                   `admission: false, ` + oneRule(onPods, generates),
		`needs spec.background: false`:     `rules: [{name: r, validate: {message: "{{ request.userInfo }}"}}]`,
		`matchConditions`:                  `webhookConfiguration: {matchConditions: [{name: c, expression: "1 +"}]}`,
		`OnPolicyUpdate needs targets`:     oneRule(onPods, `mutate: {mutateExistingOnPolicyUpdate: true, patchStrategicMerge: {a: b}}`),
		`celPreconditions`:                 with(`celPreconditions: [{name: c, expression: "true"}]`),
		`match: it needs kinds`:            match(`{}`),
		`every filter needs kinds`:         match(`{any: [{resources: {kinds: [Pod]}}, {resources: {names: [a]}}]}`),
		`both any and all`:                 match(`{any: [{resources: {kinds: [Pod]}}], all: [{resources: {kinds: [Pod]}}]}`),
		`resources beside any`:             match(`{any: [{resources: {kinds: [Pod]}}], resources: {kinds: [Pod]}}`),
		`both name and names`:              match(`{resources: {kinds: [Pod], name: a, names: [b]}}`),
		`"PATCH" is none of`:               match(`{resources: {kinds: [Pod], operations: [PATCH]}}`),
		`cannot have variables`:            match(`{resources: {kinds: [Pod], names: ["{{ request.name }}"]}}`),
		`resources.selector`:               match(`{resources: {kinds: [Pod], selector: {matchExpressions: [{key: a, operator: Near}]}}}`),
		`a selector needs`:                 match(`{resources: {kinds: [Pod], selector: {}}}`),
		`ServiceAccount needs a namespace`: match(`{resources: {kinds: [Pod]}, subjects: [{kind: ServiceAccount, name: a}]}`),
		`cannot match the kind "*"`:        match(`{resources: {kinds: ["*"]}}`),
		`repeats a filter`:                 with(`exclude: {any: [{resources: {kinds: [Pod]}}]}`),
		`unknown operator "Near"`:          with(`preconditions: [{key: a, operator: Near, value: b}]`),
		`"every" is neither any nor all`:   with(`preconditions: {every: []}`),
		`compared with "create"`:           with(`preconditions: [{key: "{{request.operation}}", operator: Equals, value: create}]`),
		`context[0]: it needs a name`:      with(`context: [{name: request, variable: {value: 1}}]`),
		`entry "c": it needs exactly one`:  with(`context: [{name: c}]`),
		`it needs a jmesPath`:              with(`context: [{name: c, variable: {value: 1, default: 2}}]`),
		`variable "later" is not defined`:  with(`context: [{name: c, variable: {value: "{{ later }}"}}, {name: later, variable: {value: 1}}]`),
		`one of urlPath and service.url`:   with(`context: [{name: c, apiCall: {}}]`),
		`method must be`:                   with(`context: [{name: c, apiCall: {urlPath: /api, method: DELETE}}]`),
		`an apiVersion, a kind and a name`: generate(`kind: ConfigMap`),
		`only one of data, clone`:          generate(toConfigMap + `, data: {}, clone: {name: a}`),
		`beside foreach`:                   generate(`data: {}, foreach: [{list: request, ` + toConfigMap + `}]`),
		`foreach[0]: it needs a list`:      generate(`foreach: [{` + toConfigMap + `}]`),
		`cannot have anchors`:              generate(toConfigMap + `, data: {data: {+(a): b}}`),
		`data: it must be an object`:       generate(toConfigMap + `, data: [a]`),
		`"element" is not defined`:         generate(toConfigMap + `, data: {a: "{{ element }}"}`),
		`data: spec.a: expression`:         generate(toConfigMap + `, data: {spec: {a: "{{ nope(request) }}"}}`),
		`cloneList.selector`:               generate(`namespace: a, cloneList: {namespace: b, kinds: [v1/Secret], selector: {matchLabels: {a: "*"}}}`),
		`one of patchStrategicMerge`:       mutate(`patchStrategicMerge: {}, patchesJson6902: "[]"`),
		`must start with a slash`:          mutate(`patchesJson6902: "[{op: remove, path: a}]"`),
		`order must be`:                    mutate(`foreach: [{list: target, order: Up, patchStrategicMerge: {}}]`),
		`nesting of foreach`:               mutate(nested),
		`"target" is not defined`:          oneRule(onPods, `mutate: {targets: [{kind: Secret, name: "{{ target.kind }}"}], patchStrategicMerge: {}}`),
	} {
		t.Run(message, func(t *testing.T) {
			rules, err := compile(t, clusterPolicy, spec)
			assert.ErrorContains(t, err, message)
			assert.Nil(t, rules)
		})
	}
}

func TestANamespacedPolicyThatNamesAnotherNamespaceIsRefused(t *testing.T) {
	for _, rule := range []string{
		oneRule(onPods, `generate: {apiVersion: v1, kind: Secret, name: a, namespace: other}`),
		oneRule(onPods, `generate: {apiVersion: v1, kind: Namespace, name: a}`),
		oneRule(onPods, `generate: {`+toConfigMap+`, clone: {name: a, namespace: other}}`),
		oneRule(onPods, `generate: {namespace: team, cloneList: {kinds: [v1/Secret], namespace: other}}`),
		oneRule(onPods, `mutate: {targets: [{kind: Secret, namespace: "*"}], patchStrategicMerge: {}}`),
		oneRule(`match: {resources: {kinds: [Pod], namespaces: [other]}}`, generates),
	} {
		_, err := compile(t, namespacedPolicy, rule)
		assert.ErrorContains(t, err, "namespaced policy", rule)
	}
	_, err := compile(t, `kind: Policy, metadata: {name: p}`, oneRule(onPods, generates))
	assert.ErrorContains(t, err, "needs a namespace")
}

func TestReadsFollowWhatExpressionsReach(t *testing.T) {
	const identity = policy.TriggerIdentity
	for expression, want := range map[string]policy.Reads{
		"'fixed'":                           0,
		"request.object.metadata.name":      identity,
		"request.namespace":                 identity,
		"request.object.spec.priority":      identity | policy.Body,
		"to_string(request.object)":         identity | policy.Body,
		"images.containers":                 identity | policy.Body,
		"request.oldObject.spec":            identity | policy.OldObject,
		"request.operation":                 policy.Operation,
		"request.kind.kind":                 0,
		"request.userInfo.username":         policy.Username,
		"serviceAccountName":                policy.Username,
		"request.userInfo.groups[0]":        policy.Groups,
		"request.userInfo":                  policy.Username | policy.Groups | policy.Credentials,
		"request.clusterRoles":              policy.Roles,
		"request.uid":                       policy.Details,
		"random('[a-z]')":                   policy.Chance,
		"keys(request)":                     identity | policy.Body | policy.RequestFields,
		"indirect":                          policy.Groups,
		"shadowed":                          0,
		"fixed[?request.object.spec].value": 0,
	} {
		rule := generateRule(t, onPods, `generate: {`+toConfigMap+`, data: {value: "{{ `+expression+` }}"}}`, `context: [
			{name: fixed, variable: {value: []}}, {name: direct, variable: {jmesPath: request.userInfo.groups}},
			{name: indirect, variable: {value: "{{ direct }}", jmesPath: request.uid}},
			{name: shadowed, variable: {jmesPath: "time_now()"}}, {name: shadowed, variable: {value: 1}}]`)
		assert.Equal(t, want, rule.Reads, expression)
	}
}

func TestReadsIncludeSelectorsAndMatchConditions(t *testing.T) {
	rule := mustCompile(t, clusterPolicy, `webhookConfiguration: {matchConditions: [{name: c, expression: "object.spec.priority > 5"}]}, `+
		oneRule(`match: {resources: {kinds: [Pod], namespaceSelector: {}}}`, generates)).Generate[0]
	assert.Equal(t, policy.NamespaceLabels|policy.Body|policy.TriggerIdentity, rule.Reads)
	rendering, err := rule.Render(t.Context(), creation(t, worldOf(t), pod))
	require.NoError(t, err)
	assert.Equal(t, policy.Unmet, rendering.Verdict)
}

func TestRulesThatNeedAdmissionSayWhy(t *testing.T) {
	reading := func(expression string) string {
		return onPods + `, preconditions: [{key: "{{ ` + expression + ` }}", operator: Equals, value: ""}]`
	}
	for rule, want := range map[string]string{
		reading("request.oldObject.spec"):                             "",
		reading("request.roles"):                                      "reads the requester",
		reading("request.options"):                                    "reads the uid or the options of the request",
		onPods + `, exclude: {clusterRoles: [admin]}`:                 "matches on the requester",
		`match: {resources: {kinds: [Pod/exec]}}`:                     "matches a subresource",
		`match: {resources: {kinds: [Pod], operations: [CONNECT]}}`:   "matches CONNECT",
		onPods + `, context: [{name: c, variable: {jmesPath: "@"}}] `: "",
	} {
		assert.Equal(t, want, generateRule(t, rule, generates).NeedsAdmission, rule)
	}
}

func TestARulesFlagsWinOverThePolicys(t *testing.T) {
	rules := mustCompile(t, clusterPolicy, `generateExisting: true, useServerSideApply: true, applyRules: One, rules: [
		{name: inherits, `+onPods+`, `+generates+`},
		{name: overrides, `+onPods+`, skipBackgroundRequests: false,
		 generate: {`+toConfigMap+`, generateExisting: false, synchronize: true, orphanDownstreamOnPolicyDelete: true}},
		{name: mutates, `+onPods+`, mutate: {targets: [{kind: Secret}], patchStrategicMerge: {}}}]`)
	inherits, overrides := rules.Generate[0], rules.Generate[1]
	assert.True(t, inherits.OnExisting && inherits.OnRequests && inherits.Exclusive && inherits.ServerSideApply && inherits.Adopt)
	assert.False(t, inherits.OnOwnRequests || inherits.Synchronize || inherits.Orphan || inherits.Refresh)
	assert.True(t, overrides.OnOwnRequests && overrides.Synchronize && overrides.Orphan)
	assert.False(t, overrides.OnExisting)
	assert.False(t, rules.Mutate[0].OnExisting)
}

func TestAPolicyThatDependsOnTheRequesterSkipsExistingObjects(t *testing.T) {
	rules := mustCompile(t, clusterPolicy, `background: false, generateExisting: true, rules: [
		{name: g, `+onPods+`, `+generates+`}, {name: v, match: {clusterRoles: [admin]}, validate: {message: m}}]`)
	assert.False(t, rules.Generate[0].OnExisting)
}

func FuzzCompileAndRender(f *testing.F) {
	f.Add("request.object.spec.containers", "{{ element.name }}", "Pod")
	f.Add("[`null`, `1`]", "$(./../x){{ elementIndex0 }}", "*/*")
	f.Add("{{ request.name }}", "{{ @ }}", "v1/Pod.status")
	f.Fuzz(func(t *testing.T, list, text, kind string) {
		object := worldtest.Object(t, `{`+clusterPolicy+`}`)
		each := map[string]any{"list": list, "apiVersion": "v1", "kind": "Secret", "namespace": "a", "name": text, "data": map[string]any{text: text}}
		object.Object["spec"] = map[string]any{"rules": []any{map[string]any{
			"name": "r", "match": map[string]any{"resources": map[string]any{"kinds": []any{kind}}}, "generate": map[string]any{"foreach": []any{each}},
		}}}
		rules, err := classic.Compile(object, policy.Options{})
		if err != nil || strings.Contains(list+text, "is_external_url") {
			return
		}
		// Targets come even with an error.
		rendering, _ := rules.Generate[0].Render(t.Context(), creation(t, worldOf(t), pod))
		for _, target := range rendering.Targets {
			assert.Regexp(t, `^[^/%]+$`, target.Object.GetName())
			assert.Equal(t, "a", target.Object.GetNamespace())
		}
	})
}
