package examples_test

import (
	"encoding/base64"
	"fmt"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const olderThanThePolicies = `{apiVersion: v1, kind: ConfigMap, metadata: {name: old, labels: {example.com/backup: daily}}}`

func configMap(namespace, name string) ref { return ref{"v1", "ConfigMap", namespace, name} }

// label creates the namespace if it does not exist.
func (u user) label(namespace, key, value string) {
	u.apply(fmt.Sprintf(`{apiVersion: v1, kind: Namespace, metadata: {name: %s, labels: {%s: %s}}}`, namespace, key, value))
}

func namespaceDefaults(u user) {
	_, err := u.cluster.CreateNamespace(u.t.Context(), "team-a", nil)
	require.NoError(u.t, err)

	u.label("team-a", "example.com/tenant", "a")
	u.label("team-new", "example.com/tenant", "new")

	for namespace, tenant := range map[string]string{"team-a": "a", "team-new": "new"} {
		u.sees(configMap(namespace, "tenant-settings"), "{.data.tenant}", tenant)
		u.sees(ref{"v1", "ResourceQuota", namespace, "tenant-quota"}, "{.spec.hard.pods}", "50")
		u.sees(ref{"networking.k8s.io/v1", "NetworkPolicy", namespace, "same-namespace-only"}, "{.spec.policyTypes[0]}", "Ingress")
	}
}

func pullSecret(u user) {
	copied := ref{"v1", "Secret", "team-b", "pull-secret"}
	u.label("team-b", "example.com/tenant", "b")
	u.sees(copied, "{.type}", "kubernetes.io/dockerconfigjson")
	rotated := base64.StdEncoding.EncodeToString([]byte(`{"auths": {}}`))

	u.apply(`{apiVersion: v1, kind: Secret, type: kubernetes.io/dockerconfigjson,
		metadata: {name: example-pull-secret}, data: {.dockerconfigjson: ` + rotated + `}}`)

	u.sees(copied, `{.data.\.dockerconfigjson}`, rotated)
}

func generatingPolicy(u user) {
	for _, step := range []struct{ size, memory string }{{"small", "256Mi"}, {"large", "2Gi"}} {
		u.label("team-c", "example.com/size", step.size)

		u.sees(ref{"v1", "LimitRange", "team-c", "container-limits"}, "{.spec.limits[0].default.memory}", step.memory)
	}
}

func mutateExisting(u user) {
	const config = `{apiVersion: v1, kind: ConfigMap, metadata: {name: web, labels: {example.com/restarts: web}}, data: {color: %s}}`
	u.sees(ref{"kyverno.io/v1", "ClusterPolicy", "", "restart-on-change"}, `{.status.conditions[?(@.type=="Ready")].status}`, "True")
	u.apply(`
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {containers: [{name: web, image: example.com/web}]}`)
	u.apply(fmt.Sprintf(config, "red"))

	changed := u.apply(fmt.Sprintf(config, "blue"))[0]

	u.sees(ref{"apps/v1", "Deployment", "default", "web"},
		`{.spec.template.metadata.annotations.example\.com/config-version}`, changed.GetResourceVersion())
}

func mutatingPolicy(u user) {
	u.sees(configMap("default", "old"), `{.metadata.annotations.example\.com/retention}`, "30d")
}

func cleanupPolicy(u user) {
	u.apply(`
{apiVersion: v1, kind: ConfigMap, metadata: {name: done, labels: {example.com/scratch: "true"}}, data: {state: done}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: stateless, labels: {example.com/scratch: "true"}}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: unlabelled}, data: {state: done}}`)

	u.hurry()

	u.seesGone(configMap("default", "done"))
	for _, name := range []string{"stateless", "unlabelled"} {
		u.sees(configMap("default", name), "{.metadata.name}", name)
	}
}

func deletingPolicy(u user) {
	for name, phase := range map[string]string{"succeeded": "Succeeded", "failed": "Failed"} {
		u.apply(`{apiVersion: v1, kind: Pod, metadata: {name: ` + name + `, labels: {example.com/one-off: "true"}},
			spec: {containers: [{name: job, image: example.com/job}]}}`)
		_, err := u.cluster.Client.CoreV1().Pods("default").Patch(u.t.Context(), name, types.MergePatchType,
			fmt.Appendf(nil, `{"status": {"phase": %q}}`, phase), metav1.PatchOptions{}, "status")
		require.NoError(u.t, err)
	}

	u.hurry()

	u.seesGone(ref{"v1", "Pod", "default", "succeeded"})
	u.sees(ref{"v1", "Pod", "default", "failed"}, "{.status.phase}", "Failed")
}

func rights(u user) {
	u.grants("create", "", "secrets")
	u.grants("patch", "apps", "deployments")
	u.grants("delete", "", "pods")
}

func ttl(u user) { u.seesGone(configMap("default", "example-short-lived")) }
