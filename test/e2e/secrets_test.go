package e2e

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/understudy/understudy/test/harness"
)

func TestASecretsValueAppearsInNoLogEventStatusReportOrMetric(t *testing.T) {
	const (
		secrets    = "match: {any: [{resources: {kinds: [Secret], selector: $ours}}]}, "
		value      = "base64_decode(request.object.data.k)"
		celSecrets = `
matchConstraints: {objectSelector: $ours, resourceRules: [{apiGroups: [""], apiVersions: [v1], resources: [secrets], operations: [CREATE]}]}`
	)
	eachCase(t, map[string]anyPolicy{
		"a function refuses it": {kind: "ClusterPolicy", rule: secrets + `generate: {data: {data: {k: "{{ time_add(` + value + `, '1h') }}"}}}`},
		"the server refuses it": {kind: "ClusterPolicy", rule: secrets + `generate: {data: {metadata: {labels: {k: "{{ ` + value + ` }} !"}}}}`},
		"it is read as context": {kind: "ClusterPolicy", rule: secrets + `context: [{name: read, apiCall: {urlPath: /api/v1/namespaces/$id/secrets/a}}], ` +
			`generate: {data: {metadata: {labels: {k: "{{ read.data.k }} !"}}}}`},
		"a patch fails on it": {kind: "ClusterPolicy", rule: secrets + `mutate: {targets: [{apiVersion: v1, kind: Secret, namespace: $id, name: a}], ` +
			`patchStrategicMerge: {metadata: {labels: {k: "{{ target.data.k }} !"}}}}`},
		"CEL refuses it": {kind: "GeneratingPolicy", spec: celSecrets + celGenerating("object.data[string(base64.decode(object.data.k))]")},
		"cleanup fails on it": {kind: "ClusterCleanupPolicy", spec: often + strings.TrimSuffix(secrets, ", ") + `
conditions: {all: [{key: "{{ time_add(base64_decode(target.data.k), '1h') }}", operator: Equals, value: v}]}`},
	}, func(s *scene, row anyPolicy) {
		marker := "hush-" + strings.TrimPrefix(s.id, "case") + "-marker"
		encoded := base64.StdEncoding.EncodeToString([]byte(marker))
		copying := s.policy("ClusterPolicy", "$id-copy").define("", secrets+"generate: {synchronize: true, kind: Secret, name: copy, data: {data: \"{{ request.object.data }}\"}}")
		policy := row.install(s)

		trigger := s.secret("a").asTrigger("data: {k: " + encoded + "}")

		copied := s.secret("copy").await("data: {k: " + encoded + "}")
		policy.awaitWarning()
		trigger.awaitReport("")
		s.settle()
		metrics, err := harness.Fetch(s.ctx, s.controller.MetricsURL+"/metrics")
		require.NoError(s, err)
		var requests []any
		for _, request := range s.requests {
			if stored := request.find(); stored != nil {
				requests = append(requests, stored.Object["status"], stored.GetAnnotations())
			}
		}
		for place, content := range map[string]any{
			"log": s.controller.Output(), "metrics": string(metrics), "requests": requests, "reports": trigger.reports(),
			"events": append(policy.events(), copying.events()...), "status": policy.get().Object["status"], "record": copied.GetAnnotations(),
		} {
			for line := range strings.Lines(fmt.Sprint(content)) {
				if strings.Contains(line, marker) || strings.Contains(line, encoded) {
					assert.Fail(s, "the value is in the "+place, line)
					break
				}
			}
		}
	})
}
