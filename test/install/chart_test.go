//go:build install && linux

package install

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"
)

func TestTheChartPassesLint(t *testing.T) {
	for _, values := range []string{"standalone=false", "standalone=true,replicas=2,rbac.secrets=true,monitoring.dashboard.enabled=true"} {
		out, err := helm(t, "lint", "--strict", chart, "--set="+values)

		require.NoError(t, err, out)
	}
}

func TestAWrongValueIsRefusedByName(t *testing.T) {
	for values, named := range map[string]string{
		"standAlone=true":       "standAlone",
		"rbac.secret=true":      "secret",
		"controllers={reports}": "controllers",
		"replicas=two":          "replicas",
		"runAsUser=0":           "runAsUser",
	} {
		out, err := helm(t, "template", chart, "--set="+values)

		require.Error(t, err, values)
		assert.Contains(t, out, named)
	}
}

func TestOptionalObjectsAreAbsentByDefault(t *testing.T) {
	out, err := helm(t, "template", chart)
	require.NoError(t, err, out)

	require.Contains(t, out, "kind: Deployment")
	for _, kind := range []string{"ServiceMonitor", "PrometheusRule", "PodDisruptionBudget", "CustomResourceDefinition"} {
		assert.NotContains(t, out, "kind: "+kind)
	}
}

func TestTheManualHasEveryValue(t *testing.T) {
	var values map[string]any
	require.NoError(t, yaml.Unmarshal([]byte(readFile(t, chart+"/values.yaml")), &values))
	manual := readFile(t, "../../docs/install.md")

	for name := range values {
		assert.Regexp(t, "`"+name+"[`.]", manual)
	}
}
