//go:build install && linux

package install

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/understudy/understudy/test/harness"
)

const (
	chart   = "../../manifests/chart"
	release = "understudy"
	// namespace differs from the controller's default, so that nothing works by accident.
	namespace = "platform"

	patience = time.Minute
)

// site is a cluster with nothing of Understudy's in it, and a namespace that admits only pods that
// meet the "restricted" Pod Security Standard.
type site struct{ *harness.Cluster }

func newSite(t *testing.T) site {
	t.Helper()
	cluster, err := harness.Start(t.Context(), harness.Options{Bare: true, Audit: true})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, cluster.Stop()) })
	_, err = cluster.CreateNamespace(t.Context(), namespace, map[string]string{"pod-security.kubernetes.io/enforce": "restricted"})
	require.NoError(t, err)
	return site{cluster}
}

// helm runs a command on the site, which must succeed.
func (s site) helm(t *testing.T, args ...string) string {
	t.Helper()
	out, err := helm(t, append(args, "--kubeconfig="+s.AdminKubeconfig(), "--namespace="+namespace)...)
	require.NoError(t, err, out)
	return out
}

// helm runs with none of the user's settings, plugins or clusters.
func helm(t *testing.T, args ...string) (string, error) {
	cmd := exec.CommandContext(t.Context(), "helm", args...)
	home := t.TempDir()
	cmd.Env = []string{"HOME=" + home, "KUBECONFIG=" + filepath.Join(home, "none")}
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func (s site) apply(t *testing.T, manifest string) []*harness.Object {
	t.Helper()
	objects, err := s.Apply(t.Context(), manifest)
	require.NoError(t, err)
	return objects
}

// addTenant creates a namespace that examples/namespace-defaults.yaml matches.
func (s site) addTenant(t *testing.T, name string) *harness.Object {
	t.Helper()
	tenant, err := s.CreateNamespace(t.Context(), name, map[string]string{"example.com/tenant": name})
	require.NoError(t, err)
	return tenant
}

// awaitSettings returns the ConfigMap that the example generates for a tenant.
func (s site) awaitSettings(t *testing.T, tenant string) (settings *corev1.ConfigMap) {
	t.Helper()
	require.NoError(t, harness.Await(t.Context(), patience, func(ctx context.Context) (err error) {
		settings, err = s.Client.CoreV1().ConfigMaps(tenant).Get(ctx, "tenant-settings", metav1.GetOptions{})
		return err
	}))
	require.Equal(t, tenant, settings.Data["tenant"])
	return settings
}

// crdVersions gives the resourceVersion of each CRD, by name.
func (s site) crdVersions(t *testing.T) map[string]string {
	t.Helper()
	crds, err := s.Resource(t.Context(), "apiextensions.k8s.io/v1", "CustomResourceDefinition")
	require.NoError(t, err)
	list, err := crds.List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	versions := map[string]string{}
	for _, crd := range list.Items {
		versions[crd.GetName()] = crd.GetResourceVersion()
	}
	return versions
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return strings.TrimSpace(string(content))
}

func writeFile(t *testing.T, path, content string) {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, []byte(content), 0o644))
}
