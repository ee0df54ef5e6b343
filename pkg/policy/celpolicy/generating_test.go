package celpolicy_test

import (
	"errors"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/understudy/understudy/pkg/policy"
	"github.com/understudy/understudy/pkg/world"
	"github.com/understudy/understudy/pkg/world/worldtest"
)

const (
	nothing     = `generate: [{expression: "true"}], `
	synchronize = `evaluation: {synchronize: {enabled: true}}, `
	applySecret = `{expression: "generator.Apply(object.metadata.name, [{'apiVersion': 'v1', 'kind': 'Secret', 'metadata': {'name': 'made'}, 'stringData': {'for': object.metadata.name}}])"}`
	printSecret = `{template: {interpolate: cel, value: "{apiVersion: v1, kind: Secret, metadata: {name: printed, namespace: (( object.metadata.name ))}, stringData: {for: (( object.metadata.name ))}}"}}`
)

func generateRule(t testing.TB, spec string) *policy.GenerateRule {
	t.Helper()
	return compile(t, "GeneratingPolicy", spec).Generate[0]
}

func verdict(t *testing.T, rule *policy.GenerateRule, in policy.Input) policy.Verdict {
	t.Helper()
	rendering, err := rule.Render(t.Context(), in)
	require.NoError(t, err)
	return rendering.Verdict
}

func TestGeneratingDefaultsAndSwitches(t *testing.T) {
	bare := func(spec string) policy.GenerateRule {
		rule := *generateRule(t, spec)
		rule.Match, rule.Renderer = nil, nil
		return rule
	}
	assert.Equal(t, policy.GenerateRule{
		OnRequests: true, Reads: policy.TriggerIdentity, Refresh: true,
		Kinds: []schema.GroupVersionKind{{Version: "v1", Kind: "Secret"}},
	}, bare(matching("namespaces", `"*"`, "")+"generate: ["+applySecret+"]"))

	assert.Equal(t, policy.GenerateRule{
		OnOwnRequests: true, OnExisting: true, Reads: policy.NamespaceLabels,
		Refresh: true, Synchronize: true, Orphan: true, ServerSideApply: true, OutlivesTrigger: true,
	}, bare(matching("pods", "DELETE", "namespaceSelector: {matchLabels: {a: b}}")+nothing+`useServerSideApply: true, evaluation: {
		admission: {enabled: false}, generateExisting: {enabled: true}, synchronize: {enabled: true},
		orphanDownstreamOnPolicyDelete: {enabled: true}, skipBackgroundRequests: false}`))
}

func TestRenderGivesTargetsAndAuditAnnotations(t *testing.T) {
	rule := generateRule(t, matching("namespaces", "CREATE", "")+"generate: ["+applySecret+", "+printSecret+`], auditAnnotations: [
		{key: tier, valueExpression: "namespaceObject.metadata.labels.tier"}, {key: empty, valueExpression: "''"}, {key: none, valueExpression: "null"}]`)
	c := newCluster(t)
	var group sync.WaitGroup
	for range 4 {
		group.Go(func() {
			rendering, err := rule.Render(t.Context(), c.input("team", admissionv1.Create))
			if assert.NoError(t, err) && assert.Len(t, rendering.Targets, 2) {
				assert.Equal(t, "team/made team/printed", key(rendering.Targets[0].Object)+" "+key(rendering.Targets[1].Object))
				assert.Equal(t, map[string]string{"tier": "gold"}, rendering.Properties)
			}
		})
	}
	group.Wait()
	assert.Zero(t, c.Reads(), "a Namespace is its own namespaceObject")
}

func TestTargetsRenderedBeforeAnErrorAreReturned(t *testing.T) {
	rule := generateRule(t, matching("namespaces", "CREATE", "")+"generate: ["+applySecret+`, {expression: "object.nothing == 1"}, `+printSecret+"]")
	rendering, err := rule.Render(t.Context(), newCluster(t).input("team", admissionv1.Create))
	require.EqualError(t, err, "spec.generate[1].expression: no such key: nothing")
	assert.Len(t, rendering.Targets, 1)
}

func TestExpressionsSeeTheRequest(t *testing.T) {
	for operation, expression := range map[admissionv1.Operation]string{
		"":                 "request.operation == 'CREATE' && oldObject == {} && request.oldObject == null && request.kind.kind == 'ConfigMap' && !request.dryRun",
		admissionv1.Update: "request.object == object && request.namespace + request.name == 'teama' && namespaceObject.metadata.name == 'team'",
		admissionv1.Delete: "object == {} && request.object == null && oldObject.metadata.name == 'a'",
		admissionv1.Create: "request.userInfo.username == 'alice' && 'dev' in request.userInfo.groups && request.userInfo.extra.k == ['v'] && request.options == 'u'",
	} {
		in := newCluster(t).input("team/a", operation)
		in.Request.UserInfo = authenticationv1.UserInfo{Username: "alice", Groups: []string{"dev"}, Extra: map[string]authenticationv1.ExtraValue{"k": {"v"}}}
		in.Request.Details = map[string]any{"options": "u"}
		rule := generateRule(t, matching("configmaps", `"*"`, "")+nothing+condition("matchConditions", expression))
		assert.Equal(t, policy.Applies, verdict(t, rule, in), expression)
	}
}

func TestOperationsDecideWhenARuleFiresAndNotWhetherItIsRepaired(t *testing.T) {
	c := newCluster(t)
	repair := c.input("team/pod", admissionv1.Update)
	repair.Occasion = policy.Repair

	onCreate := generateRule(t, matching("pods", "CREATE", "")+nothing+synchronize)
	assert.Equal(t, policy.Unmatched, verdict(t, onCreate, c.input("team/pod", admissionv1.Update)))
	assert.Equal(t, policy.Applies, verdict(t, onCreate, repair))

	onStatus := generateRule(t, matching("pods/status", "UPDATE", "")+nothing+synchronize)
	assert.Equal(t, policy.Unmatched, verdict(t, onStatus, c.input("team/pod", "")))
	assert.Equal(t, policy.Applies, verdict(t, onStatus, repair))

	excluding := func(operations string) *policy.GenerateRule {
		return generateRule(t, matching("pods", "CREATE, UPDATE", "excludeResourceRules: ["+core("pods", operations)+"]")+nothing)
	}
	assert.Equal(t, policy.Applies, verdict(t, excluding("UPDATE"), repair))
	assert.Equal(t, policy.Unmatched, verdict(t, excluding("CREATE, UPDATE"), repair))

	always := generateRule(t, matching("pods", `"*"`, "")+nothing).Match
	assert.True(t, always.FiresOn(admissionv1.Update))
	assert.False(t, always.FiresOn(admissionv1.Delete))
	assert.False(t, onCreate.Match.FiresOn(admissionv1.Update))
}

func TestMatchingNarrowsTriggers(t *testing.T) {
	all := `"*"`
	for _, test := range []struct {
		kind, constraints string
		want              []string
	}{
		{"GeneratingPolicy", matching("configmaps", all, "objectSelector: {matchLabels: {keep: 'no'}}"), []string{"team/a", "other/a"}},
		{"GeneratingPolicy", matching(all, all, "namespaceSelector: {matchLabels: {tier: gold}}"), []string{"team", "node", "team/pod", "team/a", "team/b"}},
		{"GeneratingPolicy", `matchConstraints: {resourceRules: [{apiGroups: ["*"], apiVersions: ["*"], resources: ["*"], operations: [CREATE], scope: Cluster, resourceNames: [node, a]}]}, `, []string{"node"}},
		{"NamespacedGeneratingPolicy", matching(all, all, ""), []string{"team", "team/pod", "team/a", "team/b"}},
	} {
		c, rule := newCluster(t), compile(t, test.kind, test.constraints+nothing).Generate[0]
		var matched []string
		for _, object := range c.Objects {
			if in := c.input(key(object), ""); verdict(t, rule, in) == policy.Applies {
				matched = append(matched, key(object))
				assert.True(t, rule.Match.MayMatch(in.Resource, object))
			}
		}
		assert.Equal(t, test.want, matched, test.constraints)
	}
}

func TestMayMatchRulesOutByMetadata(t *testing.T) {
	c := newCluster(t)
	match := generateRule(t, matching("configmaps, namespaces", "CREATE", "objectSelector: {matchExpressions: [{key: keep, operator: DoesNotExist}]}, namespaceSelector: {matchLabels: {tier: gold}}")+nothing).Match
	for objectKey, want := range map[string]bool{"team/a": false, "other/b": true, "team/pod": false, "team": true, "other": false} {
		in := c.input(objectKey, "")
		assert.Equal(t, want, match.MayMatch(in.Resource, in.Object), objectKey)
	}
}

func TestDroppedLabelStillMatchesOnlyWithoutSynchronization(t *testing.T) {
	c := newCluster(t)
	in := c.input("team/b", admissionv1.Update)
	in.Request.OldObject = c.input("team/a", "").Object
	spec := matching("configmaps", "UPDATE", "objectSelector: {matchLabels: {keep: 'no'}}") + nothing + condition("matchConditions", "oldObject != {}")
	assert.Equal(t, policy.Applies, verdict(t, generateRule(t, spec), in))
	assert.Equal(t, policy.Unmatched, verdict(t, generateRule(t, spec+synchronize), in))
}

func TestUnreadableNamespaceIsAnErrorAndNotAMismatch(t *testing.T) {
	c := newCluster(t)
	c.ReadError = errors.New("forbidden")
	rule := generateRule(t, matching("pods", "CREATE", "namespaceSelector: {matchLabels: {tier: gold}}")+nothing)
	_, err := rule.Render(t.Context(), c.input("team/pod", ""))
	require.ErrorIs(t, err, c.ReadError)
}

func TestTriggerResourcesHaveOneVersionEachAndNameWhatIsLacking(t *testing.T) {
	older := worldtest.Deployments
	older.Version, older.Preferred = "v1beta1", false
	served := append([]world.Resource{older}, newCluster(t).Served...)
	resources := func(versions, plurals string) ([]world.Resource, error) {
		return generateRule(t, nothing+`matchConstraints: {resourceRules: [{apiGroups: [apps, batch], apiVersions: [`+versions+`], resources: [`+plurals+`]}]}`).Match.Resources(served)
	}
	found, err := resources(`"*"`, `"*/*"`)
	require.NoError(t, err)
	assert.Equal(t, []world.Resource{worldtest.Deployments, worldtest.Jobs}, found)

	found, err = resources("v1beta1", "deployments, widgets")
	require.EqualError(t, err, `the cluster does not serve widgets (groups ["apps" "batch"], versions ["v1beta1"])`)
	assert.Equal(t, []world.Resource{older}, found)
}

func TestNeedsAdmissionSaysWhy(t *testing.T) {
	pods := matching(`pods, "pods/*"`, `"*"`, "")
	for spec, want := range map[string]string{
		pods + condition("matchConditions", "request.operation == 'UPDATE' && oldObject != object"): "",
		pods + "variables: [{name: unused, expression: request.userInfo}], ":                        "",
		pods + condition("matchConditions", "request.userInfo.username == 'a'"):                     "reads the requester",
		pods + condition("matchConditions", "request.options == 'a'"):                               "reads the request's options",
		matching("pods/exec", "CONNECT", ""):                                                        "matches CONNECT",
		matching("pods/status", "UPDATE", ""):                                                       "matches a subresource",
		matching("pods/status", "UPDATE", "") + "evaluation: {admission: {enabled: false}}, ":       "",
	} {
		assert.Equal(t, want, generateRule(t, spec+nothing).NeedsAdmission, spec)
	}
}

func BenchmarkRender(b *testing.B) {
	for name, entry := range map[string]string{"expression": applySecret, "template": printSecret} {
		b.Run(name, func(b *testing.B) {
			rule := generateRule(b, matching("namespaces", "CREATE", "")+"generate: ["+entry+"]")
			in := newCluster(b).input("team", admissionv1.Create)
			b.ReportAllocs()
			for b.Loop() {
				if _, err := rule.Render(b.Context(), in); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func BenchmarkCompile(b *testing.B) {
	b.ReportAllocs()
	for b.Loop() {
		generateRule(b, matching("namespaces", "CREATE", "")+"generate: ["+applySecret+"]")
	}
}
