//go:build install && linux

package install

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/test/harness"
)

// kyvernoArgs are the flags that Kyverno 1.19's chart gives to its background controller's image.
var kyvernoArgs = []string{
	"--apiCallTimeout=30s", "--controllerRuntimeMetricsAddress=:8080", "--disableMetrics=false",
	"--enableConfigMapCaching=true", "--enableDeferredLoading=true", "--enablePolicyException=false",
	"--enableReporting=validate,mutate,mutateExisting,imageVerify,generate", "--loggingFormat=text",
	"--maxAPICallResponseLength=2000000", "--maxGlobalContextEntries=0", "--metricsPort=8000",
	"--omitEvents=PolicyApplied,PolicySkipped", "--otelConfig=prometheus", "--resyncPeriod=15m", "--v=2",
}

// installKyvernoCRDs installs CRDs that have Kyverno's names, belong to a release named kyverno, and
// differ from ours in their spec.
func (s site) installKyvernoCRDs(t *testing.T, except ...string) {
	t.Helper()
	crds, err := harness.DecodePath("../../manifests/crds")
	require.NoError(t, err)
	crds = slices.DeleteFunc(crds, func(crd *harness.Object) bool { return slices.Contains(except, crd.GetName()) })
	for _, crd := range crds {
		crd.SetLabels(map[string]string{"app.kubernetes.io/managed-by": "Helm"})
		crd.SetAnnotations(map[string]string{"meta.helm.sh/release-name": "kyverno", "meta.helm.sh/release-namespace": namespace})
		require.NoError(t, unstructured.SetNestedStringSlice(crd.Object, []string{"theirs"}, "spec", "names", "categories"))
	}
	_, err = s.ApplyObjects(t.Context(), crds...)
	require.NoError(t, err)
	require.NoError(t, s.InstallKinds(t.Context(), api.EphemeralReportKind, api.ClusterEphemeralReportKind))
}

// admitTenant adds a tenant and queues its request, as Kyverno's admission controller does.
func (s site) admitTenant(t *testing.T, name string) {
	t.Helper()
	request := harness.Created(s.addTenant(t, name)).Generate("namespace-defaults", "settings", "quota", "network")
	request.Namespace = namespace
	stored, err := s.Submit(t.Context(), request)
	require.NoError(t, err)
	s.awaitGone(t, stored)
}

func (s site) awaitGone(t *testing.T, object *harness.Object) {
	t.Helper()
	require.NoError(t, s.AwaitGone(t.Context(), patience, object.GetAPIVersion(), object.GetKind(), object.GetNamespace(), object.GetName()))
}

const expired = `{apiVersion: v1, kind: ConfigMap, metadata: {name: expired, labels: {cleanup.kyverno.io/ttl: 1s}}}`

func TestTheLifeOfAReleaseBesideKyverno(t *testing.T) {
	ctx, s := t.Context(), newSite(t)
	s.installKyvernoCRDs(t)
	crds := s.crdVersions(t)
	policy := s.apply(t, readFile(t, "../../examples/namespace-defaults.yaml"))[0]
	s.helm(t, "install", release, chart)

	t.Run("the pod works off requests with the chart's rights", func(t *testing.T) {
		p := s.run(t, s.template(t))
		p.requireProbesPass(t)

		s.admitTenant(t, "one")

		s.awaitSettings(t, "one")
		assert.Equal(t, "kyverno-background-controller", p.Spec.ServiceAccountName)
		assert.Empty(t, s.refusals(t, p))
		require.NoError(t, p.Stop())
	})

	t.Run("the image takes the flags of Kyverno's own chart", func(t *testing.T) {
		wanted := s.template(t)
		wanted.Spec.Containers[0].Args = kyvernoArgs
		p := s.run(t, wanted)

		s.admitTenant(t, "two")

		s.awaitSettings(t, "two")
		require.NoError(t, p.Stop())
	})

	t.Run("with cleanup alone it stands in for the cleanup controller", func(t *testing.T) {
		s.helm(t, "upgrade", release, chart, "--set=controllers={cleanup}")
		p := s.run(t, s.template(t))

		s.awaitGone(t, s.apply(t, expired)[0])

		lease, err := s.Client.CoordinationV1().Leases(namespace).Get(ctx, "kyverno-cleanup-controller", metav1.GetOptions{})
		require.NoError(t, err)
		assert.Equal(t, p.Name, *lease.Spec.HolderIdentity)
		assert.Empty(t, s.refusals(t, p))
		require.NoError(t, p.Stop())
	})

	t.Run("uninstalling leaves the CRDs, the policy and its targets", func(t *testing.T) {
		target := s.awaitSettings(t, "one")

		s.helm(t, "uninstall", release)

		assert.Equal(t, crds, s.crdVersions(t))
		kept, err := s.Get(ctx, policy.GetAPIVersion(), policy.GetKind(), "", policy.GetName())
		require.NoError(t, err)
		assert.Equal(t, policy, kept)
		assert.Equal(t, target, s.awaitSettings(t, "one"))
		assert.Empty(t, target.OwnerReferences)
	})
}

func TestAStandaloneReleaseAddsOnlyTheMissingCRDs(t *testing.T) {
	const missing = "deletingpolicies.policies.kyverno.io"
	s := newSite(t)
	s.installKyvernoCRDs(t, missing)
	theirs := s.crdVersions(t)

	for _, command := range [][]string{
		{"install", release, chart, "--set=standalone=true"},
		{"upgrade", release, chart, "--set=standalone=true"},
		{"uninstall", release},
	} {
		s.helm(t, command...)

		now := s.crdVersions(t)
		assert.Contains(t, now, missing, command[0])
		delete(now, missing)
		assert.Equal(t, theirs, now, command[0])
	}
}
