package celpolicy_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"

	"github.com/understudy/understudy/pkg/policy"
	"github.com/understudy/understudy/pkg/policy/celpolicy"
)

func TestBrokenPoliciesNameTheFieldAndTheCause(t *testing.T) {
	pods := matching("pods", "CREATE", "")
	for _, c := range []struct{ kind, spec, want string }{
		{"ValidatingPolicy", pods, "not a CEL policy kind"},
		{"GeneratingPolicy", nothing, "spec.matchConstraints.resourceRules: at least one"},
		{"GeneratingPolicy", pods, "spec.generate: at least one"},
		{"GeneratingPolicy", pods + "generate: [{}]", "spec.generate[0]: exactly one"},
		{"GeneratingPolicy", pods + "generate: [{template: {value: a, interpolate: jinja}}]", "spec.generate[0].template.interpolate"},
		{"GeneratingPolicy", pods + "evaluation: {synchronize: true}", "spec.evaluation.synchronize: it must be of type"},
		{"GeneratingPolicy", pods + nothing + "variables: [{name: v, expression: '1 +'}]", "spec.variables[0] (v): line 1"},
		{"GeneratingPolicy", pods + nothing + "auditAnnotations: [{key: k, valueExpression: '1'}]", "spec.auditAnnotations[0] (k)"},
		{"NamespacedGeneratingPolicy", pods + nothing + condition("matchConditions", "http.Get('') == 1"), "--allowHTTPInNamespacedPolicies"},
		{"MutatingPolicy", pods + "evaluation: {admission: {enabled: false}}", "spec.evaluation: at least one"},
		{"MutatingPolicy", pods + existing + "mutations: [{patchType: JSONPatch}]", "spec.mutations[0]: it needs"},
		{"MutatingPolicy", pods + existing + "targetMatchConstraints: {expression: '[object]'}", "spec.targetMatchConstraints.expression: the expression must"},
		{"NamespacedDeletingPolicy", pods + "schedule: soon", "spec.schedule"},
		{"DeletingPolicy", pods + "schedule: 0 0 31 2 *", "no date fits"},
		{"NamespacedDeletingPolicy", pods + daily + condition("conditions", "nothing"), "spec.conditions[0] (c)"},
		{"DeletingPolicy", pods + daily + "deletionPropagationPolicy: Later", "spec.deletionPropagationPolicy"},
		{"DeletingPolicy", daily + matching("pods", "", "objectSelector: {matchExpressions: [{key: a, operator: Near}]}"), "spec.matchConstraints.objectSelector"},
	} {
		rules, err := celpolicy.Compile(document(t, c.kind, c.spec), policy.Options{})
		require.ErrorContains(t, err, c.want)
		assert.Nil(t, rules)
	}
}

func TestNamespacedPolicyNeedsItsNamespace(t *testing.T) {
	object := document(t, "NamespacedDeletingPolicy", daily+matching("pods", "", ""))
	object.SetNamespace("")
	_, err := celpolicy.Compile(object, policy.Options{})
	require.ErrorContains(t, err, "metadata.namespace")
}

func TestHTTPCanBeAllowedInNamespacedPolicies(t *testing.T) {
	object := document(t, "NamespacedDeletingPolicy", daily+matching("pods", "", "")+condition("conditions", "http.Get('') == 1"))
	_, err := celpolicy.Compile(object, policy.Options{AllowHTTPInNamespaced: true})
	require.NoError(t, err)
}

func TestWebhookMatchConditions(t *testing.T) {
	c := newCluster(t)
	holds := func(expression string, operation admissionv1.Operation, reads policy.Reads) bool {
		conditions, err := celpolicy.CompileMatchConditions([]admissionregistrationv1.MatchCondition{{Name: "c", Expression: expression}})
		require.NoError(t, err)
		assert.Equal(t, reads, conditions.Reads(), expression)
		held, err := conditions.Holds(t.Context(), c.input("team/a", operation))
		require.NoError(t, err)
		return held
	}
	assert.True(t, holds(`request.operation == "CREATE"`, "", policy.Operation))
	assert.False(t, holds(`request.namespace == "other"`, admissionv1.Create, policy.TriggerIdentity))
	assert.True(t, holds(`object == null && oldObject.metadata.name == "a"`, admissionv1.Delete, policy.TriggerIdentity|policy.OldObject))
	assert.True(t, holds(`authorizer.path("/").check("get").allowed()`, admissionv1.Create, policy.Requester&^policy.Roles))

	none, err := celpolicy.CompileMatchConditions(nil)
	require.NoError(t, err)
	held, err := none.Holds(t.Context(), policy.Input{})
	require.NoError(t, err)
	assert.True(t, held)
	assert.Zero(t, none.Reads())
}
