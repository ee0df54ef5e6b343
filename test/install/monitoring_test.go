//go:build install && linux

package install

import (
	"encoding/json"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/prometheus/common/model"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/test/harness"
)

const monitoringGroup = "monitoring.coreos.com"

// failingPolicy lacks the right to make its target.
const failingPolicy = `
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: refused}
spec:
  rules:
    - name: account
      match: {any: [{resources: {kinds: [Namespace], names: [one]}}]}
      generate: {apiVersion: v1, kind: ServiceAccount, namespace: one, name: robot, data: {automountServiceAccountToken: false}}`

// labelUse finds the labels in an alert's annotations and in a panel's legend.
var labelUse = regexp.MustCompile(`{{ ?(?:\$labels\.)?(\w+) ?}}`)

func TestMonitoring(t *testing.T) {
	ctx, s := t.Context(), newSite(t)
	require.NoError(t, s.InstallKinds(ctx,
		api.Kind{Group: monitoringGroup, Version: "v1", Name: "ServiceMonitor", Plural: "servicemonitors", Namespaced: true},
		api.Kind{Group: monitoringGroup, Version: "v1", Name: "PrometheusRule", Plural: "prometheusrules", Namespaced: true}))
	s.helm(t, "install", release, chart, "--set=standalone=true,monitoring.dashboard.enabled=true")
	controller := s.runWithProc(t)
	rules := s.monitoringSpec(t, "PrometheusRule")
	server := startPrometheus(t, controller, rules)

	s.apply(t, readFile(t, "../../examples/namespace-defaults.yaml")+"\n---"+failingPolicy)
	s.addTenant(t, "one")
	s.awaitSettings(t, "one")
	s.awaitGone(t, s.apply(t, expired)[0])

	t.Run("the ServiceMonitor leads to the pod's metrics port", func(t *testing.T) {
		var monitor struct {
			Selector  metav1.LabelSelector
			Endpoints []struct{ Port string }
		}
		require.NoError(t, json.Unmarshal([]byte(s.monitoringSpec(t, "ServiceMonitor")), &monitor))
		services, err := s.Client.CoreV1().Services(namespace).List(ctx, metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(&monitor.Selector)})
		require.NoError(t, err)

		require.Len(t, services.Items, 1)
		service, pod := services.Items[0], s.template(t)
		assert.Equal(t, job, service.Name)
		assert.Equal(t, monitor.Endpoints[0].Port, service.Spec.Ports[0].Name)
		assert.True(t, labels.SelectorFromSet(service.Spec.Selector).Matches(labels.Set(pod.Labels)))
		assert.Equal(t, pod.Spec.Containers[0].Ports[0].Name, service.Spec.Ports[0].TargetPort.String())
	})

	t.Run("every dashboard query returns data with the labels of its legend", func(t *testing.T) {
		stored, err := s.Client.CoreV1().ConfigMaps(namespace).Get(ctx, release+"-dashboard", metav1.GetOptions{})
		require.NoError(t, err)
		var dashboard struct {
			Panels []struct {
				Title   string
				Targets []struct{ Expr, LegendFormat string }
			}
		}
		require.NoError(t, json.Unmarshal([]byte(stored.Data["understudy.json"]), &dashboard))
		variables := strings.NewReplacer("$job", job, "$__rate_interval", "5m")

		require.NotEmpty(t, dashboard.Panels)
		for _, panel := range dashboard.Panels {
			require.NotEmpty(t, panel.Targets, panel.Title)
			for _, target := range panel.Targets {
				assertHasLabels(t, server.await(t, variables.Replace(target.Expr)), target.LegendFormat)
			}
		}
	})

	t.Run("every alert measures something that is exported", func(t *testing.T) {
		threshold := regexp.MustCompile(` (>|==) .*`)
		for _, alert := range parseAlerts(t, rules) {
			assertHasLabels(t, server.await(t, threshold.ReplaceAllString(alert.Expr, "")), alert.Annotations.Summary)
		}
	})

	t.Run("the manual has every metric and alert", func(t *testing.T) {
		manual := readFile(t, "../../docs/operating.md")
		metrics, err := controller.Metrics(ctx)
		require.NoError(t, err)

		for name := range metrics {
			if strings.HasPrefix(name, "understudy_") {
				assert.Contains(t, manual, "`"+name+"`")
			}
		}
		for _, alert := range parseAlerts(t, rules) {
			assert.Contains(t, manual, "`"+alert.Alert+"`")
		}
	})

	t.Run("real trouble starts the alerts", func(t *testing.T) {
		server.await(t, `ALERTS{alertname="UnderstudyRuleFailing", policy="refused", rule="account"} and on () count(ALERTS) == 1`)

		require.NoError(t, controller.Stop())
		server.await(t, `ALERTS{alertname="UnderstudyNoLeader"}`)
	})
}

// runWithProc runs the image's binary outside the image, where it can read its memory and CPU time
// from /proc as it does in a container.
func (s site) runWithProc(t *testing.T) *harness.Controller {
	t.Helper()
	root, image := unpackImage(t)
	wanted := s.template(t)
	kubeconfig, err := s.ServiceAccountKubeconfig(t.Context(), namespace, wanted.Spec.ServiceAccountName)
	require.NoError(t, err)
	controller, err := s.StartController(t.Context(), harness.ControllerOptions{
		Binary: filepath.Join(root, image.Entrypoint[0]), Args: wanted.Spec.Containers[0].Args,
		Env: []string{"KYVERNO_NAMESPACE=" + namespace}, Kubeconfig: kubeconfig,
	})
	require.NoError(t, err)
	require.NoError(t, controller.AwaitLeader(t.Context()))
	return controller
}

// monitoringSpec is the spec of one of the release's objects, as JSON.
func (s site) monitoringSpec(t *testing.T, kind string) string {
	t.Helper()
	object, err := s.Get(t.Context(), monitoringGroup+"/v1", kind, namespace, release)
	require.NoError(t, err)
	spec, err := json.Marshal(object.Object["spec"])
	require.NoError(t, err)
	return string(spec)
}

func assertHasLabels(t *testing.T, result model.Vector, text string) {
	t.Helper()
	for _, use := range labelUse.FindAllStringSubmatch(text, -1) {
		assert.Contains(t, result[0].Metric, model.LabelName(use[1]), text)
	}
}
