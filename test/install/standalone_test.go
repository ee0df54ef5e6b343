//go:build install && linux

package install

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/understudy/understudy/test/harness"
)

func TestTheLifeOfAStandaloneRelease(t *testing.T) {
	ctx, s := t.Context(), newSite(t)
	s.helm(t, "install", release, chart, "--set=standalone=true,replicas=2")
	first := s.run(t, s.template(t))
	require.NoError(t, first.AwaitLeader(ctx))
	second := s.run(t, s.template(t))
	policy := s.apply(t, readFile(t, "../../examples/namespace-defaults.yaml"))[0]
	s.addTenant(t, "one")
	target := s.awaitSettings(t, "one")

	t.Run("the leader and the standby pass their probes", func(t *testing.T) {
		first.requireProbesPass(t)
		second.requireProbesPass(t)
	})

	t.Run("the image knows its version and serves profiles", func(t *testing.T) {
		metrics, err := first.Metrics(ctx)
		require.NoError(t, err)
		assert.EqualValues(t, 1, metrics.Sum("kyverno_info", "version="+imageVersion))
		heap, err := harness.Fetch(ctx, first.ProfileURL+"/debug/pprof/heap?debug=1")
		require.NoError(t, err)
		assert.Contains(t, string(heap), "heap profile")
	})

	t.Run("a disruption budget covers the pods", func(t *testing.T) {
		budget, err := s.Client.PolicyV1().PodDisruptionBudgets(namespace).Get(ctx, release, metav1.GetOptions{})
		require.NoError(t, err)
		selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
		require.NoError(t, err)
		assert.True(t, selector.Matches(labels.Set(first.Labels)))
	})

	t.Run("the standby takes over", func(t *testing.T) {
		require.NoError(t, first.Stop())

		require.NoError(t, second.AwaitLeader(ctx))
		s.addTenant(t, "two")
		s.awaitSettings(t, "two")
	})

	t.Run("the chart's rights are enough", func(t *testing.T) {
		assert.Empty(t, s.refusals(t, second))
	})

	t.Run("an upgrade reaches the release's own CRDs", func(t *testing.T) {
		assert.Contains(t, s.helm(t, "upgrade", release, chart, "--reuse-values", "--dry-run=server"), "name: clusterpolicies.kyverno.io")
	})

	t.Run("uninstalling and installing again changes no policy and no target", func(t *testing.T) {
		// A pod outlives its rights by a moment.
		s.helm(t, "uninstall", release)
		require.NoError(t, second.Stop())
		_, err := s.Client.AppsV1().Deployments(namespace).Get(ctx, release, metav1.GetOptions{})
		require.True(t, apierrors.IsNotFound(err), err)

		s.helm(t, "install", release, chart, "--set=standalone=true")
		third := s.run(t, s.template(t))
		require.NoError(t, third.AwaitLeader(ctx))
		s.addTenant(t, "three")
		s.awaitSettings(t, "three")

		kept, err := s.Get(ctx, policy.GetAPIVersion(), policy.GetKind(), "", policy.GetName())
		require.NoError(t, err)
		assert.Equal(t, policy.GetUID(), kept.GetUID())
		assert.Equal(t, target, s.awaitSettings(t, "one"))
	})
}
