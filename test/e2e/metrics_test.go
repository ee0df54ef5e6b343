package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/understudy/understudy/test/harness"
)

func TestMetricsShowTheWorkWithoutALabelPerNamespace(t *testing.T) {
	bothWays(t, func(s *scene) {
		s.rules(`generate: {data: {data: {k: "{{ request.object.data.k }}"}}}`)
		s.namespace("$id-elsewhere").create("")

		s.configMap("a").in("$id-elsewhere").asTrigger("data: {k: v}")
		failing := s.configMap("failing").in("$id-elsewhere").asTrigger("data: {other: v}")
		s.configMap("expired").in("$id-elsewhere").create(ttl("0s"))

		s.awaitMetric(1, "understudy_outcomes_total", "policy=$id", "rule=first", "outcome=created")
		s.awaitMetric(1, "understudy_rule_failing", "policy=$id", "rule=first")
		s.awaitMetric(1, "understudy_trigger_to_target_seconds")
		s.awaitMetric(1, "understudy_api_requests_total")
		s.awaitMetric(1, "understudy_ttl_deletions_total")
		s.awaitMetric(1, "understudy_targets")
		body, err := harness.Fetch(s.ctx, s.controller.MetricsURL+"/metrics")
		require.NoError(s, err)
		assert.NoError(s, s.mentions(string(body), "understudy_queue_depth{", "understudy_queue_oldest_seconds{"))
		assert.NotContains(s, string(body), s.id+"-elsewhere")

		failing.patch("data: {k: v}")
		s.eventually(func() error { return covers("failing", s.metric("understudy_rule_failing", "policy=$id"), 0.0) })
	})
}

func TestKyvernosMetricNamesAreKept(t *testing.T) {
	bothWays(t, func(s *scene) {
		s.rules("generate: {name: classic, data: {data: {k: v}}}")
		s.cel = true
		s.mirror()
		s.install("MutatingPolicy", mutateExisting+celAddLabel)

		s.mirrored("a")

		const policy, rule = "policy_name=$id", "policy_type=cluster policy_namespace=- rule_name=first rule_type=generate"
		s.awaitMetric(1, "kyverno_policy_results_total", policy, rule, "rule_result=pass resource_kind=ConfigMap resource_request_operation=create")
		s.awaitMetric(1, "kyverno_policy_execution_duration_seconds", policy, rule)
		s.awaitMetric(1, "kyverno_policy_rule_info_total", policy, rule)
		s.awaitMetric(1, "kyverno_policy_changes_total", policy, "policy_change_type=created")
		s.awaitMetric(1, "kyverno_generating_policy_results_total", policy, "result=pass")
		s.awaitMetric(1, "kyverno_generating_policy_execution_duration_seconds", policy)
		s.awaitMetric(1, "kyverno_mutating_policy_results_total", policy, "result=pass")
		s.awaitMetric(1, "kyverno_client_queries_total")
		s.awaitMetric(1, "kyverno_info")
	})
}

func TestTheMetricsConfigMapDropsMetricsAndLabels(t *testing.T) {
	s := private(t, harness.BesideKyverno)
	s.start()
	s.mirror()
	s.awaitMetric(1, "kyverno_policy_rule_info_total")

	t.Cleanup(s.configMap("kyverno-metrics").in(harness.Namespace).with(`
data:
  metricsExposure: '{"kyverno_policy_rule_info_total": {"enabled": false}, "kyverno_policy_results_total": {"disabledLabelDimensions": ["rule_name"]}}'`).discard)

	s.eventually(func() error { return covers("rules", s.metric("kyverno_policy_rule_info_total"), 0.0) })
	s.mirrored("a")
	s.awaitMetric(1, "kyverno_policy_results_total", "policy_name=$id")
	assert.Zero(t, s.metric("kyverno_policy_results_total", "rule_name=first"))
}
