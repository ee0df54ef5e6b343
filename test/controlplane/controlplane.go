// Package controlplane runs a real etcd, kube-apiserver and kube-controller-manager on loopback.
package controlplane

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"k8s.io/client-go/kubernetes"

	"github.com/understudy/understudy/test/process"
)

// startTimeout allows for a machine that is busy compiling or running other control planes.
const startTimeout = 3 * time.Minute

// Controllers of kube-controller-manager.
const (
	RoleAggregation   = "clusterrole-aggregation-controller"
	NamespaceDeletion = "namespace-controller"
	GarbageCollection = "garbage-collector-controller"
)

// Options are the choices of a control plane. The zero value suits most tests.
type Options struct {
	// Audit keeps the log that Requests reads.
	Audit bool
	// Controllers are those that kube-controller-manager runs. The default is RoleAggregation,
	// NamespaceDeletion and GarbageCollection.
	Controllers []string
	// APIServerFlags are added to kube-apiserver's.
	APIServerFlags []string
}

// ControlPlane is a cluster with no nodes. Its servers are started and stopped from one goroutine
// at a time; its other methods are safe for concurrent use.
type ControlPlane struct {
	// Dir holds the state and logs, and is removed by Stop.
	Dir string
	// Address is the API server's host and port. It stays the same over a restart.
	Address string

	options  Options
	binaries Binaries
	etcdURL  string
	port     int
	// tokens has the static token of each user that is not a service account.
	tokens map[string]string

	etcd, apiServer, controllerManager *process.Process
}

// Start starts a control plane and waits until it serves.
func Start(ctx context.Context, options Options) (*ControlPlane, error) {
	binaries, err := FindBinaries(ctx)
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "understudy-")
	if err != nil {
		return nil, err
	}
	if options.Controllers == nil {
		options.Controllers = []string{RoleAggregation, NamespaceDeletion, GarbageCollection}
	}
	c := &ControlPlane{Dir: dir, options: options, binaries: binaries}
	if err := c.start(ctx); err != nil {
		return nil, errors.Join(err, c.Stop())
	}
	return c, nil
}

func (c *ControlPlane) start(ctx context.Context) error {
	var err error
	if c.port, err = process.FreePort(); err != nil {
		return err
	}
	c.Address = process.Loopback(c.port)
	if err := c.writeCredentials(); err != nil {
		return err
	}
	if err := os.WriteFile(c.path(auditPolicyFile), []byte(auditPolicy), 0o600); err != nil {
		return err
	}
	if err := c.startEtcd(); err != nil {
		return err
	}
	if err := c.StartAPIServer(ctx); err != nil {
		return err
	}
	return c.startControllerManager()
}

// Stop kills the servers and removes Dir.
func (c *ControlPlane) Stop() error {
	for _, server := range []*process.Process{c.controllerManager, c.apiServer, c.etcd} {
		if server != nil {
			server.Kill()
		}
	}
	return os.RemoveAll(c.Dir)
}

// RestartAPIServer crashes the API server and waits until a new one serves the same data.
func (c *ControlPlane) RestartAPIServer(ctx context.Context) error {
	c.KillAPIServer()
	return c.StartAPIServer(ctx)
}

// KillAPIServer begins an outage, which StartAPIServer ends.
func (c *ControlPlane) KillAPIServer() { c.apiServer.Kill() }

// StartAPIServer starts the API server and waits until it is ready.
func (c *ControlPlane) StartAPIServer(ctx context.Context) error {
	flags := []string{
		"--etcd-servers=" + c.etcdURL,
		"--bind-address=127.0.0.1",
		"--advertise-address=127.0.0.1",
		"--secure-port=" + strconv.Itoa(c.port),
		// Endpoints may not hold a loopback address.
		"--endpoint-reconciler-type=none",
		"--tls-cert-file=" + c.path(certFile),
		"--tls-private-key-file=" + c.path(keyFile),
		"--token-auth-file=" + c.path(tokenFile),
		"--authorization-mode=RBAC",
		// Without this, a Pod is refused until something gives its namespace a default account.
		"--disable-admission-plugins=ServiceAccount",
		"--service-cluster-ip-range=10.96.0.0/16",
		"--service-account-issuer=https://" + c.Address,
		"--service-account-key-file=" + c.path(signingKeyFile),
		"--service-account-signing-key-file=" + c.path(signingKeyFile),
	}
	if c.options.Audit {
		flags = append(flags,
			"--audit-policy-file="+c.path(auditPolicyFile),
			"--audit-log-path="+c.path(auditLogFile),
			// In megabytes: the log must never be rotated from under its reader.
			"--audit-log-maxsize=1000000")
	}
	server, err := c.spawn(c.binaries.APIServer, append(flags, c.options.APIServerFlags...))
	if err != nil {
		return err
	}
	c.apiServer = server
	client, err := kubernetes.NewForConfig(c.AdminConfig())
	if err != nil {
		return err
	}
	return server.Await(ctx, startTimeout, func(ctx context.Context) error {
		select {
		case <-c.etcd.Done():
			return c.etcd.Wait()
		default:
		}
		if err := client.RESTClient().Get().AbsPath("/readyz").Do(ctx).Error(); err != nil {
			return err
		}
		// The built-in namespaces can come a moment after readiness.
		return client.RESTClient().Get().AbsPath("/api/v1/namespaces/default").Do(ctx).Error()
	})
}

// CPU is the time that etcd and the API server have used so far.
func (c *ControlPlane) CPU() (time.Duration, error) {
	etcd, etcdErr := c.etcd.Usage()
	server, err := c.apiServer.Usage()
	return etcd.CPU + server.CPU, errors.Join(etcdErr, err)
}

func (c *ControlPlane) startEtcd() error {
	clientPort, err := process.FreePort()
	if err != nil {
		return err
	}
	peerPort, err := process.FreePort()
	if err != nil {
		return err
	}
	c.etcdURL = "http://" + process.Loopback(clientPort)
	peerURL := "http://" + process.Loopback(peerPort)
	c.etcd, err = c.spawn(c.binaries.Etcd, []string{
		"--data-dir=" + c.path("etcd"),
		"--unsafe-no-fsync",
		"--log-level=error",
		fmt.Sprintf("--quota-backend-bytes=%d", int64(8)<<30),
		"--listen-client-urls=" + c.etcdURL,
		"--advertise-client-urls=" + c.etcdURL,
		"--listen-peer-urls=" + peerURL,
		"--initial-advertise-peer-urls=" + peerURL,
		"--initial-cluster=default=" + peerURL,
	})
	return err
}

func (c *ControlPlane) startControllerManager() error {
	kubeconfig, err := c.WriteKubeconfig("controller-manager", c.config(c.tokens[controllerManagerUser]))
	if err != nil {
		return err
	}
	c.controllerManager, err = c.spawn(c.binaries.ControllerManager, []string{
		"--kubeconfig=" + kubeconfig,
		"--controllers=" + strings.Join(c.options.Controllers, ","),
		"--leader-elect=false",
		"--secure-port=0",
		"--kube-api-qps=2000",
		"--kube-api-burst=4000",
	})
	return err
}

func (c *ControlPlane) spawn(binary string, flags []string) (*process.Process, error) {
	return process.Start(process.Spec{Path: binary, Args: flags, Log: c.path(filepath.Base(binary) + ".log")})
}

func (c *ControlPlane) path(name string) string { return filepath.Join(c.Dir, name) }
