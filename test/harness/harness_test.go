package harness

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/understudy/understudy/pkg/api"
)

func TestShippedManifests(t *testing.T) {
	ctx := t.Context()
	cluster, err := Start(ctx, Options{Reports: true})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, cluster.Stop()) })
	allowed := func(verb, group, resource string) bool {
		got, err := cluster.Allowed(ctx, User, authorizationv1.ResourceAttributes{Verb: verb, Group: group, Resource: resource})
		require.NoError(t, err)
		return got
	}

	t.Run("a policy is kept whole", func(t *testing.T) {
		policy, err := Decode(`
apiVersion: kyverno.io/v2beta1
kind: ClusterPolicy
metadata: {name: whole}
spec:
  fieldOfALaterRelease: {a: [1, null]}
  rules:
  - name: rule
    validate: {pattern: {spec: {"=(hostPID)": false}}}
    context: [{name: nothing, variable: {value: null}}]
    mutate: {patchStrategicMerge: {metadata: {labels: {gone: null}}}}`)
		require.NoError(t, err)

		stored, err := cluster.ApplyObjects(ctx, policy...)

		require.NoError(t, err)
		assert.Equal(t, policy[0].Object["spec"], stored[0].Object["spec"])
	})

	t.Run("the examples are accepted", func(t *testing.T) {
		examples, err := DecodePath("../../examples")
		require.NoError(t, err)

		stored, err := cluster.ApplyObjects(ctx, examples...)

		require.NoError(t, err)
		require.NoError(t, cluster.Delete(ctx, stored...))
	})

	t.Run("requests of every type are stored as Pending with their payload", func(t *testing.T) {
		namespace, err := cluster.CreateNamespace(ctx, "trigger", nil)
		require.NoError(t, err)
		created := Created(namespace)
		for _, request := range []*api.UpdateRequest{
			created.Generate("p", "r"), created.Mutate("ns/p", "r"), created.CELGenerate("p", true), created.CELMutate("p"),
		} {
			stored, err := cluster.Submit(ctx, request)
			require.NoError(t, err)

			var got api.UpdateRequest
			require.NoError(t, runtime.DefaultUnstructuredConverter.FromUnstructured(stored.Object, &got))
			assert.Equal(t, api.Pending, got.Status.State)
			assert.Equal(t, request.Spec.RuleContext, got.Spec.RuleContext)
			assert.Equal(t, created.Object.Object, got.Spec.Context.AdmissionRequestInfo.AdmissionRequest["object"])
		}
	})

	t.Run("no mode may write policies or take more rights", func(t *testing.T) {
		for _, mode := range []Mode{Standalone, WithCleanup, BesideKyverno} {
			require.NoError(t, cluster.Install(ctx, mode))
			for _, kind := range []api.Kind{
				api.ClusterPolicyKind, api.PolicyKind, api.ClusterCleanupPolicyKind, api.CleanupPolicyKind,
				api.GeneratingPolicyKind, api.NamespacedGeneratingPolicyKind, api.MutatingPolicyKind,
				api.NamespacedMutatingPolicyKind, api.DeletingPolicyKind, api.NamespacedDeletingPolicyKind,
				api.PolicyExceptionKind, api.CELPolicyExceptionKind, api.GlobalContextEntryKind,
			} {
				assert.True(t, allowed("watch", kind.Group, kind.Plural), "%s: watch %s", mode, kind.Plural)
				for _, verb := range []string{"create", "update", "patch", "delete"} {
					assert.False(t, allowed(verb, kind.Group, kind.Plural), "%s: %s %s", mode, verb, kind.Plural)
				}
			}
			assert.False(t, allowed("escalate", "rbac.authorization.k8s.io", "roles"), mode)
			assert.False(t, allowed("get", "", "secrets"), mode)
		}
	})

	t.Run("the aggregation label adds rights", func(t *testing.T) {
		require.NoError(t, cluster.Grant(ctx, "nodes", Rule("", "nodes")))
		assert.True(t, allowed("patch", "", "nodes"))

		require.NoError(t, cluster.Revoke(ctx, "nodes"))
		assert.False(t, allowed("patch", "", "nodes"))
	})
}
