//go:build install && linux

package install

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"

	"github.com/understudy/understudy/test/harness"
	"github.com/understudy/understudy/test/process"
)

// pod is a stored Pod whose container runs.
type pod struct {
	*harness.Controller
	*corev1.Pod
}

// user is the name of the pod's account in the audit log.
func user(p *corev1.Pod) string {
	return serviceaccount.MakeUsername(p.Namespace, p.Spec.ServiceAccountName)
}

// template is the pod that the release's Deployment asks for.
func (s site) template(t *testing.T) *corev1.Pod {
	t.Helper()
	deployment, err := s.Client.AppsV1().Deployments(namespace).Get(t.Context(), release, metav1.GetOptions{})
	require.NoError(t, err)
	wanted := &corev1.Pod{ObjectMeta: deployment.Spec.Template.ObjectMeta, Spec: deployment.Spec.Template.Spec}
	wanted.GenerateName = release + "-"
	return wanted
}

// run stands in for a kubelet. It has the API server admit the pod, then runs the image's entrypoint
// with the image as its root, and the pod's user, arguments, variables and token and nothing else.
// The pod shares the host's network, so its ports are moved to free ones on loopback.
func (s site) run(t *testing.T, wanted *corev1.Pod) pod {
	t.Helper()
	stored, err := s.Client.CoreV1().Pods(namespace).Create(t.Context(), wanted, metav1.CreateOptions{})
	require.NoError(t, err)
	// Aggregated roles fill a moment after they are made.
	require.NoError(t, s.AwaitAccess(t.Context(), user(stored), authorizationv1.ResourceAttributes{Verb: "watch", Resource: "pods"}, true))
	container := stored.Spec.Containers[0]
	require.Empty(t, container.Command)

	root, image := unpackImage(t)
	s.mountAccount(t, stored, root)
	metricsPort, profilePort := freePort(t), freePort(t)
	env := slices.Concat(image.Env, s.environment(t, stored))
	child, err := process.Start(process.Spec{
		Path: image.Entrypoint[0],
		Args: slices.Concat(image.Entrypoint[1:], container.Args, []string{
			"--metricsHost=127.0.0.1", fmt.Sprint("--metricsPort=", metricsPort), fmt.Sprint("--profilePort=", profilePort),
		}),
		Log: filepath.Join(s.Dir, stored.Name+".log"),
		Prepare: func(cmd *exec.Cmd) {
			cmd.Env, cmd.Dir = env, "/"
			confine(cmd.SysProcAttr, root, stored.Spec.SecurityContext)
		},
	})
	require.NoError(t, err)
	t.Cleanup(func() {
		child.Kill()
		if t.Failed() {
			t.Logf("The log of %s:\n%s", stored.Name, child.Output())
		}
	})
	return pod{Pod: stored, Controller: &harness.Controller{
		Process:    child,
		MetricsURL: "http://" + process.Loopback(metricsPort),
		ProfileURL: "http://" + process.Loopback(profilePort),
	}}
}

func (s site) mountAccount(t *testing.T, p *corev1.Pod, root string) {
	t.Helper()
	config, err := s.ServiceAccountConfig(t.Context(), p.Namespace, p.Spec.ServiceAccountName)
	require.NoError(t, err)
	folder := filepath.Join(root, "var/run/secrets/kubernetes.io/serviceaccount")
	writeFile(t, filepath.Join(folder, "token"), config.BearerToken)
	writeFile(t, filepath.Join(folder, "ca.crt"), readFile(t, config.CAFile))
	writeFile(t, filepath.Join(folder, "namespace"), p.Namespace)
}

func (s site) environment(t *testing.T, p *corev1.Pod) []string {
	t.Helper()
	host, port, err := net.SplitHostPort(s.Address)
	require.NoError(t, err)
	env := []string{"KUBERNETES_SERVICE_HOST=" + host, "KUBERNETES_SERVICE_PORT=" + port}
	fields := map[string]string{"metadata.name": p.Name, "metadata.namespace": p.Namespace}
	for _, variable := range p.Spec.Containers[0].Env {
		if source := variable.ValueFrom; source != nil {
			require.Contains(t, fields, source.FieldRef.FieldPath)
			variable.Value = fields[source.FieldRef.FieldPath]
		}
		env = append(env, variable.Name+"="+variable.Value)
	}
	return env
}

// confine changes a child's root and user. Anyone but root needs a user namespace for that.
func confine(child *syscall.SysProcAttr, root string, security *corev1.PodSecurityContext) {
	uid, gid := *security.RunAsUser, *security.RunAsGroup
	child.Chroot = root
	child.Credential = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	if os.Geteuid() != 0 {
		child.Cloneflags = syscall.CLONE_NEWUSER
		child.UidMappings = []syscall.SysProcIDMap{{ContainerID: int(uid), HostID: os.Geteuid(), Size: 1}}
		child.GidMappings = []syscall.SysProcIDMap{{ContainerID: int(gid), HostID: os.Getegid(), Size: 1}}
		child.Credential.NoSetGroups = true
	}
}

func freePort(t *testing.T) int {
	t.Helper()
	port, err := process.FreePort()
	require.NoError(t, err)
	return port
}

// requireProbesPass sends what the kubelet would.
func (p pod) requireProbesPass(t *testing.T) {
	t.Helper()
	require.NoError(t, p.AwaitReady(t.Context()))
	container := p.Spec.Containers[0]
	port := container.Ports[0]
	require.Contains(t, container.Args, fmt.Sprint("--metricsPort=", port.ContainerPort))
	for _, probe := range []*corev1.Probe{container.LivenessProbe, container.ReadinessProbe} {
		require.Equal(t, port.Name, probe.HTTPGet.Port.String())
		_, err := harness.Fetch(t.Context(), p.MetricsURL+probe.HTTPGet.Path)
		require.NoError(t, err)
	}
}

// refusals are the pod's requests that its rights did not cover.
func (s site) refusals(t *testing.T, p pod) []string {
	t.Helper()
	requests, err := s.Requests(user(p.Pod), 0)
	require.NoError(t, err)
	require.NotEmpty(t, requests)
	var refused []string
	for _, request := range requests {
		if request.Code == http.StatusForbidden {
			refused = append(refused, request.String())
		}
	}
	return refused
}
