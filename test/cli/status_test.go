package cli

import (
	"context"
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/understudy/understudy/test/harness"
)

// status is the output of `status -o json`, as its documentation gives it.
type status struct {
	Leases []struct{ Live bool }
	Rules  []rule
	Notes  []string
}

type rule struct {
	Policy, Rule, State, Cause           string
	Targets, Inherited, Waiting, Failing int
	Oldest                               time.Time
}

func statusNow(t *testing.T, args ...string) (s status) {
	t.Helper()
	r := run(t, "", append([]string{"status", "-o", "json"}, args...)...)
	assert.Zero(t, r.code, r.stderr)
	assert.NoError(t, json.Unmarshal([]byte(r.stdout), &s))
	return s
}

func (s status) of(policy string) rule {
	for _, r := range s.Rules {
		if r.Policy == policy {
			return r
		}
	}
	return rule{}
}

func TestStatusGivesTheRoleThatMendsAFailingRule(t *testing.T) {
	namespaces(t, "accounts", "accounts-1", "accounts-2")
	policies := apply(t, generating("accounts", `apiVersion: v1, kind: ServiceAccount, namespace: "{{ request.object.metadata.name }}", name: robot, data: {}`))
	startController(t)
	var s status
	require.EventuallyWithT(t, func(collect *assert.CollectT) {
		s = statusNow(t)
		assert.Equal(collect, 2, s.of("accounts").Failing)
	}, patience, poll)
	failing := s.of("accounts")
	assert.Equal(t, "Failing", failing.State)
	assert.Contains(t, failing.Cause, `cannot create resource "serviceaccounts"`)
	assert.NotZero(t, failing.Oldest)
	assert.True(t, s.Leases[0].Live)

	text, role, found := strings.Cut(run(t, "", "status").stdout, "---\n")
	require.True(t, found, text)
	assert.Regexp(t, `(?m)^clusterpolicy/accounts +make +Failing +0 +0 +2 +\d+`, text)
	apply(t, role)
	require.EventuallyWithT(t, func(collect *assert.CollectT) {
		assert.Equal(collect, rule{Policy: "accounts", Rule: "make", State: "Ready", Targets: 2}, statusNow(t).of("accounts"))
	}, patience, poll)

	require.NoError(t, cluster.Delete(t.Context(), policies...))
	require.EventuallyWithT(t, func(collect *assert.CollectT) { assert.Zero(collect, statusNow(t).of("accounts")) }, patience, poll)
}

func TestStatusWorksWithNoController(t *testing.T) {
	require.NoError(t, startController(t).Stop())
	trigger := apply(t, generating("queued", configMap("settings", "k: v"))+"---"+generating("broken", configMap(`"{{ | }}"`, "k: v"))+"---"+
		strings.Replace(generating("paused", configMap("settings", "k: v")), "{name: paused}", `{name: paused, labels: {understudy/paused: "true"}}`, 1)+`---
apiVersion: kyverno.io/v2
kind: CleanupPolicy
metadata: {name: elsewhere, namespace: kube-public}
spec: {schedule: "0 0 1 1 *", match: {any: [{resources: {kinds: [ConfigMap], names: [nothing]}}]}}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: inherited
  labels: {app.kubernetes.io/managed-by: kyverno, generate.kyverno.io/policy-name: queued, generate.kyverno.io/rule-name: make}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: leftover
  labels: {app.kubernetes.io/managed-by: kyverno, generate.kyverno.io/policy-name: bygone, generate.kyverno.io/rule-name: make}`)[4]
	for _, message := range []string{"", "", "rare", "usual", "usual"} {
		request, err := cluster.Submit(t.Context(), harness.Created(trigger).Generate("queued", "make"))
		require.NoError(t, err)
		if message != "" {
			request.Object["status"] = map[string]any{"state": "Failed", "message": message}
			_, err = cluster.UpdateRequests().UpdateStatus(t.Context(), request, metav1.UpdateOptions{})
			require.NoError(t, err)
		}
		t.Cleanup(func() { assert.NoError(t, cluster.Delete(context.WithoutCancel(t.Context()), request)) })
	}

	s := statusNow(t)
	queued := s.of("queued")
	assert.NotZero(t, queued.Oldest)
	queued.Oldest = time.Time{}
	assert.Equal(t, rule{Policy: "queued", Rule: "make", State: "Failing", Cause: "usual", Targets: 1, Inherited: 1, Waiting: 2, Failing: 3}, queued)
	assert.Equal(t, rule{Policy: "bygone", Rule: "make", State: "Gone", Targets: 1, Inherited: 1}, s.of("bygone"))
	assert.Equal(t, "Invalid", s.of("broken").State)
	assert.Equal(t, "Paused", s.of("paused").State)
	assert.Zero(t, s.of("elsewhere"))
	assert.Equal(t, []string{"left out the policies of other namespaces (1); --all-namespaces shows them"}, s.Notes)
	assert.Equal(t, "Ready", statusNow(t, "-n", "kube-public").of("elsewhere").State)

	wide := run(t, "", "status", "-A", "-o", "wide").stdout
	assert.Contains(t, wide, "No live leader of kyverno-background-controller")
	assert.Regexp(t, `(?m)^kube-public +cleanuppolicy/elsewhere +- +delete +Ready`, wide)
	assert.Contains(t, run(t, "", "status", "-o", "yaml").stdout, "- cause: usual\n")
}

func TestStatusReadsTheWarningsOfASeparateCleanupController(t *testing.T) {
	require.NoError(t, cluster.Install(t.Context(), harness.BesideKyverno))
	defer func() { require.NoError(t, cluster.Install(t.Context(), harness.Standalone)) }()
	apply(t, `
apiVersion: kyverno.io/v2
kind: ClusterCleanupPolicy
metadata: {name: jobs}
spec: {schedule: "0 0 1 1 *", match: {any: [{resources: {kinds: [Job]}}]}}
---
apiVersion: events.k8s.io/v1
kind: Event
metadata: {name: jobs}
eventTime: "2020-01-01T00:00:00.000000Z"
reportingController: kyverno-cleanup
reportingInstance: test
type: Warning
reason: PolicyError
action: None
regarding: {apiVersion: kyverno.io/v2, kind: ClusterCleanupPolicy, name: jobs}
note: 'User "cleaner" cannot list resource "jobs" in API group "batch" at the cluster scope'`)
	text := run(t, "", "status").stdout
	assert.Regexp(t, `(?m)^clustercleanuppolicy/jobs +- +Failing`, text)
	assert.Contains(t, text, `rbac.kyverno.io/aggregate-to-cleanup-controller: "true"`)
	assert.Contains(t, text, "  - jobs\n  verbs:\n  - delete\n  - get\n  - list\n  - watch\n")
}
