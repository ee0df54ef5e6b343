package celpolicy_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/policy"
	"github.com/understudy/understudy/pkg/policy/celpolicy"
)

// exception names the policy p of a kind. Its own name is its priority.
func exception(t *testing.T, priority, kind, spec string) policy.Exception {
	t.Helper()
	object := document(t, "PolicyException", "policyRefs: [{kind: "+kind+", name: p}], "+spec)
	object.SetName(priority)
	object.SetLabels(map[string]string{api.ExceptionPriorityLabel: priority})
	compiled, err := celpolicy.CompileException(object)
	require.NoError(t, err)
	return compiled
}

func TestExceptionCoversItsKindAndOnlyItsOwnNamespace(t *testing.T) {
	cluster, tenant := exception(t, "0", "GeneratingPolicy", ""), exception(t, "0", "NamespacedGeneratingPolicy", "")
	assert.True(t, cluster.Covers("GeneratingPolicy", "", "p"))
	assert.False(t, cluster.Covers("GeneratingPolicy", "", "q"))
	assert.False(t, cluster.Covers("NamespacedGeneratingPolicy", "team", "p"))
	assert.True(t, tenant.Covers("NamespacedGeneratingPolicy", "team", "p"))
	assert.False(t, tenant.Covers("NamespacedGeneratingPolicy", "other", "p"))
}

func TestExceptionStopsCountingWhenItExpires(t *testing.T) {
	c, rule := newCluster(t), generateRule(t, matching("pods", "CREATE", "")+nothing)
	in := c.input("team/pod", "")
	in.Exceptions = []policy.Exception{exception(t, "0", "GeneratingPolicy", `expiresAt: "2026-03-01T13:00:00Z"`)}
	assert.Equal(t, policy.Excepted, verdict(t, rule, in))
	c.Time = c.Time.Add(time.Hour)
	assert.Equal(t, policy.Applies, verdict(t, rule, in))
	assert.WithinDuration(t, c.Time, in.Exceptions[0].(interface{ ExpiresAt() time.Time }).ExpiresAt(), 0)
}

func TestHighestPriorityDecidesTheReportAndAnExemptionOutweighsAnError(t *testing.T) {
	rule, in := generateRule(t, matching("pods", "CREATE", "")+nothing), newCluster(t).input("team/pod", "")
	in.Exceptions = []policy.Exception{exception(t, "9", "GeneratingPolicy", condition("matchConditions", "object.nothing == 1"))}
	_, err := rule.Render(t.Context(), in)
	require.ErrorContains(t, err, "PolicyException team/9: spec.matchConditions[0]")

	in.Exceptions = append(in.Exceptions, exception(t, "1", "GeneratingPolicy", ""),
		exception(t, "5", "GeneratingPolicy", "reportResult: pass"), exception(t, "7", "MutatingPolicy", ""))
	rendering, err := rule.Render(t.Context(), in)
	require.NoError(t, err)
	assert.Equal(t, policy.Outcome{Verdict: policy.Excepted, Exceptions: []string{"team/1", "team/5"}, ReportPass: true}, rendering.Outcome)
}

func TestExceptionWithListsHandsThemToThePolicy(t *testing.T) {
	rule := generateRule(t, matching("pods", "CREATE", "")+nothing+
		`variables: [{name: allowed, expression: "exceptions.allowedImages + exceptions.allowedValues"}], `+
		condition("matchConditions", "variables.allowed == ['nginx', 'x']"))
	in := newCluster(t).input("team/pod", "")
	assert.Equal(t, policy.Unmet, verdict(t, rule, in))
	in.Exceptions = []policy.Exception{
		exception(t, "1", "GeneratingPolicy", "images: [nginx]"),
		exception(t, "2", "GeneratingPolicy", "allowedValues: [x], "+condition("matchConditions", "size(variables.allowed) == 0")),
		exception(t, "3", "GeneratingPolicy", "allowedValues: [z], "+condition("matchConditions", "false")),
	}
	assert.Equal(t, policy.Applies, verdict(t, rule, in))
}

func TestExceptionsSpareObjectsFromDeletion(t *testing.T) {
	rule := compile(t, "DeletingPolicy", daily+matching("configmaps", "", "")).Delete
	spared := exception(t, "0", "DeletingPolicy", "images: [unused], "+condition("matchConditions", "has(object.data)"))
	assert.Equal(t, []string{"team/b", "other/b"}, newCluster(t).condemned(rule, spared))
	assert.True(t, spared.Reads(&policy.Rule{}).Any(policy.Body))
}

func TestExceptionIsCheckedOnlyForKindsThatRunHere(t *testing.T) {
	broken := condition("matchConditions", "nothing")
	_, err := celpolicy.CompileException(document(t, "PolicyException", broken+"policyRefs: [{kind: ValidatingPolicy, name: p}]"))
	require.NoError(t, err)
	_, err = celpolicy.CompileException(document(t, "PolicyException", broken+"policyRefs: [{kind: MutatingPolicy, name: p}]"))
	require.ErrorContains(t, err, "spec.matchConditions[0] (c)")
}
