//go:build install && linux

package install

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"
)

type alert struct {
	Alert, Expr string
	Annotations struct{ Summary string }
}

func parseAlerts(t *testing.T, rules string) []alert {
	t.Helper()
	var file struct{ Groups []struct{ Rules []alert } }
	require.NoError(t, yaml.Unmarshal([]byte(rules), &file))
	var alerts []alert
	for _, group := range file.Groups {
		alerts = append(alerts, group.Rules...)
	}
	require.NotEmpty(t, alerts)
	return alerts
}

func TestPromtoolFiresEachAlert(t *testing.T) {
	const cases = "testdata/alerts.yaml"

	out, err := exec.CommandContext(t.Context(), "promtool", "test", "rules", cases).CombinedOutput()

	require.NoError(t, err, string(out))
	var file struct {
		Tests []struct {
			Checks []struct {
				Alertname string
				Expected  []struct{} `json:"exp_alerts"`
			} `json:"alert_rule_test"`
		}
	}
	require.NoError(t, yaml.Unmarshal([]byte(readFile(t, cases)), &file))
	fired := map[string]int{}
	for _, test := range file.Tests {
		for _, check := range test.Checks {
			fired[check.Alertname] += len(check.Expected)
		}
	}
	for _, alert := range parseAlerts(t, readFile(t, chart+"/files/alerts.yaml")) {
		assert.Positive(t, fired[alert.Alert], "no case fires %s", alert.Alert)
	}
}
