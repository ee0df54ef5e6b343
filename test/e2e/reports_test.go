package e2e

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/understudy/understudy/test/harness"
)

func (h handle) reports() []harness.Object {
	h.s.Helper()
	reports := h.s.object("reports.kyverno.io/v1", "EphemeralReport", "")
	if h.namespace == "" {
		reports.kind, reports.namespace = "ClusterEphemeralReport", ""
	}
	return reports.list("audit.kyverno.io/resource.uid=" + string(h.get().GetUID()))
}

// awaitReport waits for a report on the object that has this content.
func (h handle) awaitReport(content string) {
	h.s.Helper()
	want := h.s.parse(content)
	h.s.eventually(func() error {
		err := fmt.Errorf("%s has no report", h)
		for _, report := range h.reports() {
			if err = covers("", report.Object, want); err == nil {
				break
			}
		}
		return err
	})
}

func TestGenerationIsReportedOnTheTrigger(t *testing.T) {
	bothWays(t, func(s *scene) {
		s.rules("reportProperties: {team: blue}, generate: {data: {data: {k: v}}}", "match: $tenants, generate: {data: {data: {k: v}}}")

		trigger, _ := s.mirrored("a")

		trigger.awaitReport(`
metadata:
  ownerReferences: [{kind: ConfigMap, name: a}]
  annotations: {audit.kyverno.io/resource.name: a, audit.kyverno.io/resource.namespace: $id}
  labels: {app.kubernetes.io/managed-by: kyverno, audit.kyverno.io/source: background-scan, audit.kyverno.io/resource.kind: ConfigMap}
spec:
  summary: {pass: 1}
  results:
  - source: kyverno
    policy: $id
    rule: first
    result: pass
    properties: {team: blue, generated-resources: "/v1, Kind=ConfigMap Name=a-out Namespace=$id"}`)
		s.tenant("a").awaitReport("spec: {results: [{rule: second, result: pass}]}")
	})
}

func TestCELGenerationIsReportedWithItsAuditAnnotations(t *testing.T) {
	bothWays(t, func(s *scene) {
		s.install("GeneratingPolicy", `auditAnnotations: [{key: by, valueExpression: "string(object.metadata.name)"}]`+celGenerating(`"v"`))

		trigger, _ := s.mirrored("a")

		trigger.awaitReport("spec: {results: [{source: KyvernoGeneratingPolicy, policy: $id, result: pass, properties: {by: a}}]}")
	})
}

func TestAMutationIsReported(t *testing.T) {
	bothWays(t, func(s *scene) {
		s.configMap("target").create("")
		s.rules(mutateTarget + "  patchStrategicMerge: {data: {k: v}}")

		s.trigger("a", "").awaitReport("spec: {results: [{source: kyverno, policy: $id, rule: first, result: pass}]}")
	})
}

func TestAPolicyCanOptOutOfReports(t *testing.T) {
	bothWays(t, func(s *scene) {
		s.mirror().patch(`metadata: {labels: {reports.kyverno.io/disabled: "true"}}`)
		s.settle()

		trigger, _ := s.mirrored("a")

		s.settle()
		assert.Empty(s, trigger.reports())
	})
}

func TestReportsStopAtTheirLimitAndWorkGoesOn(t *testing.T) {
	const limit, triggers = 3, 12
	s := private(t, harness.BesideKyverno)
	reports := s.object("reports.kyverno.io/v1", "EphemeralReport", "")
	for _, kind := range []string{"EphemeralReport", "ClusterEphemeralReport"} {
		for _, earlier := range s.object(reports.apiVersion, kind, "").in("").list("") {
			require.NoError(t, s.cluster.Delete(s.ctx, &earlier))
		}
	}
	s.start("--enableReporting=generate", fmt.Sprint("--maxBackgroundReports=", limit))
	s.mirror()

	for i := range triggers {
		s.mirrored(fmt.Sprint("t", i))
	}

	reports.awaitCount("", 1, triggers)
	s.settle()
	assert.LessOrEqual(t, len(reports.list("")), limit+1)
}
