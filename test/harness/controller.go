package harness

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"slices"
	"time"

	"github.com/understudy/understudy/test/process"
)

// stopGrace is a pod's default.
const stopGrace = 30 * time.Second

// ControllerOptions are the choices of one run of the controller.
type ControllerOptions struct {
	// Mode gives the flags and, unless Kubeconfig is set, the RBAC. The default is BesideKyverno.
	Mode Mode
	// Args and Env override those of the mode. The harness picks the ports.
	Args, Env []string
	// Name is the pod's, which is the Lease's holder. A controller with the name of a killed one
	// leads at once, as a restarted container does; a second replica needs another name.
	Name string
	// Binary defaults to the package's Binary.
	Binary string
	// Kubeconfig defaults to that of ServiceAccount.
	Kubeconfig string
}

// Controller is a running controller. Its Process can be killed, signalled and measured, and has
// its log as Output.
type Controller struct {
	*process.Process
	// MetricsURL serves /metrics, /healthz and /readyz; ProfileURL serves /debug/pprof.
	MetricsURL, ProfileURL string
}

// StartController starts the controller as a child process and returns without waiting for it. It
// listens only on free loopback ports.
func (c *Cluster) StartController(ctx context.Context, options ControllerOptions) (*Controller, error) {
	mode, name := cmp.Or(options.Mode, BesideKyverno), cmp.Or(options.Name, "understudy-0")
	var err error
	if options.Binary == "" {
		if options.Binary, err = Binary(); err != nil {
			return nil, err
		}
	}
	if options.Kubeconfig == "" {
		if err := c.Install(ctx, mode); err != nil {
			return nil, err
		}
		if options.Kubeconfig, err = c.ServiceAccountKubeconfig(ctx, Namespace, ServiceAccount); err != nil {
			return nil, err
		}
	}
	metricsPort, err := process.FreePort()
	if err != nil {
		return nil, err
	}
	profilePort, err := process.FreePort()
	if err != nil {
		return nil, err
	}

	child, err := process.Start(process.Spec{
		Path: options.Binary,
		Args: slices.Concat(mode.flags(), options.Args, []string{
			"--kubeconfig=" + options.Kubeconfig,
			"--metricsHost=127.0.0.1", fmt.Sprint("--metricsPort=", metricsPort),
			"--profile", fmt.Sprint("--profilePort=", profilePort),
		}),
		Env: append([]string{
			"KUBECONFIG=" + options.Kubeconfig,
			"KYVERNO_NAMESPACE=" + Namespace,
			"KYVERNO_POD_NAME=" + name,
			"KYVERNO_SERVICEACCOUNT_NAME=" + ServiceAccount,
			"INIT_CONFIG=kyverno",
			"METRICS_CONFIG=kyverno-metrics",
			// A race must fail the test even if the controller is later killed.
			"GORACE=halt_on_error=1 atexit_sleep_ms=0",
		}, options.Env...),
		Log: filepath.Join(c.Dir, name+".log"),
	})
	if err != nil {
		return nil, err
	}
	controller := &Controller{
		Process:    child,
		MetricsURL: "http://" + process.Loopback(metricsPort),
		ProfileURL: "http://" + process.Loopback(profilePort),
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.controllers = append(c.controllers, controller)
	return controller, nil
}

// AwaitReady waits for /readyz, which a standby passes too.
func (c *Controller) AwaitReady(ctx context.Context) error {
	return c.Await(ctx, settleTimeout, c.ready)
}

// AwaitLeader waits until the controller leads and its caches have synced.
func (c *Controller) AwaitLeader(ctx context.Context) error {
	return c.Await(ctx, settleTimeout, func(ctx context.Context) error {
		metrics, err := c.Metrics(ctx)
		if err != nil {
			return err
		}
		if metrics.Sum("understudy_leader") != 1 {
			return errors.New("it does not lead")
		}
		return c.ready(ctx)
	})
}

// Stop ends the controller as a kubelet does. Any exit status but 0 is an error.
func (c *Controller) Stop() error { return c.Terminate(stopGrace) }

func (c *Controller) ready(ctx context.Context) error {
	_, err := Fetch(ctx, c.MetricsURL+"/readyz")
	return err
}

// Fetch returns the body at a URL. Any status but 200 is an error.
func Fetch(ctx context.Context, url string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, http.NoBody)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: %s: %s", url, response.Status, body)
	}
	return body, err
}
