// Command demo shows the controller at work on a real control plane, first on UpdateRequests and then
// standalone. In a terminal it then stays up until it is interrupted. It fails if anything is missing.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/term"

	"github.com/understudy/understudy/test/harness"
)

// demo is the state that one scene leaves for the next.
type demo struct {
	screen     screen
	cluster    *harness.Cluster
	controller *harness.Controller
	// expiry receives the fate of the example that has a TTL.
	expiry chan expiry
}

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "\nThe demo failed:", err)
		os.Exit(1)
	}
}

func run() (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	d := &demo{screen: screen{out: os.Stdout, terminal: term.IsTerminal(int(os.Stdout.Fd()))}}

	d.screen.heading("Starting etcd, kube-apiserver and kube-controller-manager")
	if d.cluster, err = harness.Start(ctx, harness.Options{}); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.cluster.Stop()) }()

	for _, scene := range []func(context.Context) error{
		d.applyExamples,
		d.queueRequests, d.drainRequests, d.showTargets,
		d.goStandalone, d.addNamespace, d.deleteCopy, d.rotateSecret,
		d.showExpiry,
	} {
		if err := scene(ctx); ctx.Err() != nil {
			return context.Cause(ctx)
		} else if err != nil {
			return err
		}
	}
	if !d.screen.terminal {
		return d.controller.Stop()
	}
	return d.stayUp(ctx)
}

// startController replaces the running controller, if there is one.
func (d *demo) startController(ctx context.Context, mode harness.Mode) (err error) {
	if d.controller != nil {
		if err := d.controller.Stop(); err != nil {
			return err
		}
	}
	d.controller, err = d.cluster.StartController(ctx, harness.ControllerOptions{Mode: mode})
	return err
}

func (d *demo) stayUp(ctx context.Context) error {
	d.screen.heading("The cluster is yours until Ctrl-C")
	d.screen.say("export KUBECONFIG=%s", d.cluster.AdminKubeconfig())
	d.screen.say("kubectl label namespace default %s=mine", tenantLabel)
	d.screen.say("bin/background status")
	d.screen.say("")
	d.screen.say("Metrics  %s/metrics", d.controller.MetricsURL)
	d.screen.say("pprof    %s/debug/pprof/", d.controller.ProfileURL)
	d.screen.say("Logs     %s", d.cluster.Dir)
	select {
	case <-ctx.Done():
		return nil
	case <-d.controller.Done():
		return d.controller.Wait()
	}
}
