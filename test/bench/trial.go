package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/client-go/rest"

	"github.com/understudy/understudy/test/controlplane"
	"github.com/understudy/understudy/test/harness"
)

const (
	quietWindow = 750 * time.Millisecond
	// quietShare is how much of a core a quiet controller may use.
	quietShare = 0.1
	// lastSettle bounds the wait for quiet when no other workload would be disturbed.
	lastSettle = 10 * time.Second
)

// trial is one side's run through one scenario.
type trial struct {
	*bench
	side        side
	mode        harness.Mode
	withReports bool
	// account is how the side reaches the API server.
	account *rest.Config
	// name is that of the present run, and last whether it is the trial's last.
	name string
	last bool

	controller *harness.Controller
	// user is the controller's name in the audit log.
	user     string
	closers  []func()
	clock    clock
	profiler *profiler
	// baseline is the sample with which later workloads are compared.
	baseline sample
	// arrived has the targets of the namespaces that the trial has created.
	arrived []*object
}

// clock is where the counting of time, calls and CPU began.
type clock struct {
	began time.Time
	mark  controlplane.Mark
	// cpu is the controller's, and serverCPU the control plane's.
	cpu, serverCPU time.Duration
}

func (t *trial) close() {
	for _, closer := range slices.Backward(t.closers) {
		closer()
	}
}

func (t *trial) startClock() error {
	mark, err := t.AuditMark()
	if err != nil {
		return err
	}
	t.clock = clock{mark: mark}
	if t.clock.serverCPU, err = t.CPU(); err != nil {
		return err
	}
	if t.controller != nil {
		usage, err := t.controller.Usage()
		if err != nil {
			return err
		}
		t.clock.cpu = usage.CPU
	}
	t.startProfile()
	t.clock.began = time.Now()
	return nil
}

// spawn starts the side's controller and waits until it leads.
func (t *trial) spawn(ctx context.Context) error {
	if t.side.isKyverno() {
		return t.spawnKyverno(ctx)
	}
	kubeconfig, err := t.WriteKubeconfig("bench", t.account)
	if err != nil {
		return err
	}
	options := harness.ControllerOptions{Mode: t.mode, Binary: t.binary, Kubeconfig: kubeconfig, Args: append(t.reportingFlags(), fmt.Sprint("--profile=", t.profile))}
	if t.side == oursBeside {
		options.Mode = harness.BesideKyverno
	}
	if t.controller, err = t.StartController(ctx, options); err != nil {
		return err
	}
	t.user, t.closers = harness.User, append(t.closers, t.controller.Kill)
	return t.awaitLease(ctx, t.controller, harness.ServiceAccount)
}

func (t *trial) reportingFlags() []string {
	if t.withReports {
		return nil
	}
	return []string{"--enableReporting="}
}

// launch starts the side's controller, off the clock, and waits until it has nothing to do.
func (t *trial) launch(ctx context.Context) error {
	if t.side.isBare() {
		return nil
	}
	if err := t.spawn(ctx); err != nil {
		return err
	}
	if err := t.awaitReady(ctx); err != nil {
		return err
	}
	return t.settle(ctx)
}

// awaitReady waits for our controller's caches. Kyverno has no such signal.
func (t *trial) awaitReady(ctx context.Context) error {
	if t.side.isKyverno() {
		return nil
	}
	return t.controller.AwaitLeader(ctx)
}

// coldStart starts the controller on the clock.
func (t *trial) coldStart(ctx context.Context) error {
	if err := t.startClock(); err != nil {
		return err
	}
	if err := t.spawn(ctx); err != nil {
		return err
	}
	if t.side.isKyverno() {
		return t.startClock()
	}
	t.startProfile()
	return nil
}

func (t *trial) stopController() error {
	controller := t.controller
	if controller == nil {
		return errors.New("no controller is running")
	}
	t.controller = nil
	if t.side.isKyverno() {
		controller.Kill()
		return nil
	}
	return controller.Stop()
}

func (t *trial) settle(ctx context.Context) error {
	if t.side.isBare() {
		return nil
	}
	return t.awaitQuiet(ctx, t.controller, t.user)
}

// awaitQuiet waits for a spell in which a controller makes no call and uses next to no CPU.
func (t *trial) awaitQuiet(ctx context.Context, controller *harness.Controller, user string) error {
	for {
		mark, err := t.AuditMark()
		if err != nil {
			return err
		}
		before, err := controller.Usage()
		if err != nil {
			return err
		}
		if err := pause(ctx, quietWindow); err != nil {
			return err
		}
		requests, err := t.Requests(user, mark)
		if err != nil {
			return err
		}
		after, err := controller.Usage()
		if err != nil {
			return err
		}
		if count := countCalls(requests); count.Writes+count.Reads == 0 && (after.CPU-before.CPU).Seconds() < quietShare*quietWindow.Seconds() {
			return nil
		}
	}
}

// applyPolicy applies a manifest that only a controller has any use for.
func (t *trial) applyPolicy(ctx context.Context, policy string) error {
	if t.side.isBare() {
		return nil
	}
	_, err := t.Apply(ctx, policy)
	return err
}

// byApplying starts the clock and applies a policy.
func (t *trial) byApplying(policy string) func(context.Context) error {
	return t.by(func(ctx context.Context) error { return t.applyPolicy(ctx, policy) })
}

// by starts the clock and then does what causes the work.
func (t *trial) by(cause func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		if err := t.startClock(); err != nil {
			return err
		}
		return cause(ctx)
	}
}

// at starts the clock at an appointed time.
func (t *trial) at(due time.Time) func(context.Context) error {
	return func(ctx context.Context) error {
		// The counters are read just ahead, so that they miss nothing.
		lead := time.Until(due) - 50*time.Millisecond
		if lead < 0 {
			return errors.New("the set-up ran past the appointed time; is the machine busy?")
		}
		if err := pause(ctx, lead); err != nil {
			return err
		}
		err := t.startClock()
		t.clock.began = due
		return err
	}
}
