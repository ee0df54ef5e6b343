package controlplane

import (
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

func TestControlPlane(t *testing.T) {
	ctx := t.Context()
	plane, err := Start(ctx, Options{Audit: true})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, plane.Stop()) })
	accounts := kubernetes.NewForConfigOrDie(plane.AdminConfig()).CoreV1().ServiceAccounts("default")
	account, err := accounts.Create(ctx, &corev1.ServiceAccount{Name: "visitor"}, metav1.CreateOptions{})
	require.NoError(t, err)

	t.Run("a service account is held to RBAC and audited from a mark", func(t *testing.T) {
		const user = "system:serviceaccount:default:visitor"
		config, err := plane.ServiceAccountConfig(ctx, "default", "visitor")
		require.NoError(t, err)
		secrets := kubernetes.NewForConfigOrDie(config).CoreV1().Secrets("default")
		refusedSince := func(mark Mark, name string) []Request {
			require.True(t, apierrors.IsForbidden(secrets.Delete(ctx, name, metav1.DeleteOptions{})))
			var requests []Request
			require.Eventually(t, func() bool {
				requests, err = plane.Requests(user, mark)
				return err == nil && len(requests) > 0
			}, 10*time.Second, 10*time.Millisecond)
			return requests
		}
		refusedSince(0, "before")
		mark, err := plane.AuditMark()
		require.NoError(t, err)

		requests := refusedSince(mark, "after")

		require.Len(t, requests, 1)
		assert.Equal(t, "delete /api/v1/namespaces/default/secrets/after: 403", requests[0].String())
		assert.Equal(t, "secrets", requests[0].Resource)
		assert.True(t, requests[0].IsWrite())
	})

	t.Run("a restart keeps the data", func(t *testing.T) {
		require.NoError(t, plane.RestartAPIServer(ctx))

		again, err := accounts.Get(ctx, "visitor", metav1.GetOptions{})
		require.NoError(t, err)
		assert.Equal(t, account.UID, again.UID)
	})

	t.Run("stopping leaves nothing", func(t *testing.T) {
		require.NoError(t, plane.Stop())

		_, err := net.Dial("tcp", plane.Address)
		require.Error(t, err)
		assert.NoDirExists(t, plane.Dir)
	})
}

func TestAFolderWithoutBinariesIsNamed(t *testing.T) {
	t.Setenv(assetsVariable, t.TempDir())

	_, err := FindBinaries(t.Context())

	assert.ErrorContains(t, err, assetsVariable)
}
