package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"

	"github.com/understudy/understudy/test/harness"
)

const (
	patience = 90 * time.Second
	poll     = 100 * time.Millisecond

	// viewerUser may read everything and write nothing. The commands run as it unless a test says otherwise.
	viewerUser = "system:serviceaccount:default:viewer"
	viewer     = `
apiVersion: v1
kind: ServiceAccount
metadata: {name: viewer}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: viewer}
rules: [{apiGroups: ["*"], resources: ["*"], verbs: [get, list, watch]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: viewer}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: viewer}
subjects: [{kind: ServiceAccount, namespace: default, name: viewer}]`
)

// The tests take turns on one cluster, and each removes its policies.
var (
	cluster          *harness.Cluster
	viewerKubeconfig string
)

func TestMain(m *testing.M) {
	if err := runAll(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runAll(m *testing.M) (err error) {
	ctx := context.Background()
	if _, err := harness.Binary(); err != nil {
		return err
	}
	if cluster, err = harness.Start(ctx, harness.Options{Audit: true}); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cluster.Stop()) }()
	if err := cluster.Install(ctx, harness.Standalone); err != nil {
		return err
	}
	if err := cluster.Grant(ctx, "secrets", harness.Rule("", "secrets")); err != nil {
		return err
	}
	if _, err := cluster.Apply(ctx, viewer); err != nil {
		return err
	}
	if err := cluster.AwaitAccess(ctx, viewerUser, authorizationv1.ResourceAttributes{Verb: "list", Resource: "secrets"}, true); err != nil {
		return err
	}
	if viewerKubeconfig, err = cluster.ServiceAccountKubeconfig(ctx, "default", "viewer"); err != nil {
		return err
	}
	m.Run()
	return nil
}

type result struct {
	stdout, stderr string
	code           int
}

// run runs the binary with some standard input.
func run(t *testing.T, stdin string, args ...string) result {
	t.Helper()
	binary, err := harness.Binary()
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	var stdout, stderr strings.Builder
	command := exec.CommandContext(ctx, binary, args...)
	command.Env = []string{"KUBECONFIG=" + viewerKubeconfig, "GORACE=halt_on_error=1 atexit_sleep_ms=0"}
	command.Stdin, command.Stdout, command.Stderr = strings.NewReader(stdin), &stdout, &stderr
	if err := command.Run(); err != nil {
		require.ErrorAs(t, err, new(*exec.ExitError))
	}
	return result{stdout.String(), stderr.String(), command.ProcessState.ExitCode()}
}

// apply applies a manifest, and deletes its objects other than namespaces when the test ends.
func apply(t *testing.T, manifest string) []*harness.Object {
	t.Helper()
	objects, err := cluster.Apply(t.Context(), manifest)
	require.NoError(t, err)
	t.Cleanup(func() {
		for _, object := range objects {
			if object.GetKind() != "Namespace" {
				assert.NoError(t, cluster.Delete(context.WithoutCancel(t.Context()), object))
			}
		}
	})
	return objects
}

// namespaces makes namespaces that carry a label.
func namespaces(t *testing.T, label string, names ...string) {
	t.Helper()
	for _, name := range names {
		apply(t, fmt.Sprintf("{apiVersion: v1, kind: Namespace, metadata: {name: %s, labels: {%s: x}}}", name, label))
	}
}

func startController(t *testing.T) *harness.Controller {
	t.Helper()
	controller, err := cluster.StartController(t.Context(), harness.ControllerOptions{Mode: harness.Standalone, Args: []string{"--leaderElectionRetryPeriod=15s"}})
	require.NoError(t, err)
	t.Cleanup(controller.Kill)
	require.NoError(t, controller.AwaitLeader(t.Context()))
	return controller
}

func fixture(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("testdata", name))
	require.NoError(t, err)
	return string(text)
}

// generating is a ClusterPolicy with one synchronized rule for the namespaces that carry its name as a label.
func generating(name, generate string) string {
	return fmt.Sprintf(`
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: %[1]s}
spec:
  rules:
  - name: make
    match: {any: [{resources: {kinds: [Namespace], selector: {matchLabels: {%[1]s: x}}}}]}
    generate: {generateExisting: true, synchronize: true, %[2]s}
`, name, generate)
}

// configMap is the rest of a rule that makes a ConfigMap in its trigger.
func configMap(name, data string) string {
	return fmt.Sprintf(`apiVersion: v1, kind: ConfigMap, namespace: "{{ request.object.metadata.name }}", name: %s, data: {data: {%s}}`, name, data)
}
