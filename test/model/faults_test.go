package model

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/understudy/understudy/test/harness"
)

// fault is a kind of trouble.
type fault struct {
	name string
	// inProxy faults run one at a time, and so do the others; one of each can overlap.
	inProxy bool
	// weight is how often it comes in a long run, and overhead roughly how long it takes to inject
	// and to heal.
	weight   int
	overhead time.Duration
	inject   func(ctx context.Context, b *batch, aim aim) (heal, error)
}

// aim narrows a fault. Each fault reads the fields that apply to it.
type aim struct {
	// kind is the one that is hit. The zero kind stands for all.
	kind kind
	// verbs are the rights that are revoked, or the only calls that are hit.
	verbs []string
	// spare lets every other request through.
	spare bool
}

// heal ends a fault. It returns errMissed if nothing ran into the fault.
type heal func(context.Context) error

var errMissed = errors.New("the fault hit no request")

var (
	killed        = fault{name: "SIGKILL", weight: 3, overhead: time.Second, inject: kill}
	serverRestart = fault{name: "API server restart", weight: 1, overhead: 6 * time.Second, inject: crashServer}
	leaderPaused  = fault{name: "paused leader", weight: 1, overhead: 7 * time.Second, inject: pauseLeader}
	rightsRevoked = fault{name: "rights revoked", weight: 3, inject: revoke}
	kindRemoved   = fault{name: "CRD removed", weight: 1, overhead: time.Second, inject: removeKind}

	watchExpired = fault{name: "410 Gone", inProxy: true, weight: 3, inject: expireWatches}
	watchStalled = fault{name: "stalled watch", inProxy: true, weight: 3, inject: stallWatches}
	throttled    = fault{name: "429", inProxy: true, weight: 3, inject: throttle}
	serverErrors = fault{name: "500", inProxy: true, weight: 3, inject: failCalls}
	repliesLost  = fault{name: "lost replies", inProxy: true, weight: 4, inject: loseReplies}
	groupDown    = fault{name: "API group down", inProxy: true, weight: 2, inject: downGroup}

	proxyFaults = []fault{watchExpired, watchStalled, throttled, serverErrors, repliesLost, groupDown}
	allFaults   = append([]fault{killed, serverRestart, leaderPaused, rightsRevoked, kindRemoved}, proxyFaults...)
)

func kill(_ context.Context, b *batch, _ aim) (heal, error) {
	b.stage.controller.Kill()
	return b.stage.start, nil
}

func crashServer(_ context.Context, b *batch, _ aim) (heal, error) {
	s := b.stage
	s.gate.Lock()
	err := s.proxy.close()
	s.KillAPIServer()
	return func(ctx context.Context) error {
		defer s.gate.Unlock()
		return errors.Join(err, s.StartAPIServer(ctx), s.proxy.open())
	}, nil
}

// pauseLeader returns once a second replica leads. When the first one wakes, it has to end.
func pauseLeader(ctx context.Context, b *batch, _ aim) (heal, error) {
	s := b.stage
	if err := b.awaitLease(ctx); err != nil {
		return nil, err
	}
	paused := s.controller
	if err := paused.Signal(syscall.SIGSTOP); err != nil {
		return nil, err
	}
	b.twoLeaders = true
	s.replicas++
	if err := errors.Join(s.start(ctx), b.awaitLease(ctx)); err != nil {
		return nil, err
	}
	return func(context.Context) error {
		if err := paused.Signal(syscall.SIGCONT); err != nil {
			return err
		}
		select {
		case <-paused.Done():
			return checkEnd(paused)
		case <-time.After(patience):
			return errors.New("the old leader runs on without the Lease")
		}
	}, nil
}

func (b *batch) awaitLease(ctx context.Context) error {
	return b.await(ctx, func(ctx context.Context) error {
		metrics, err := b.stage.controller.Metrics(ctx)
		if err == nil && metrics.Sum("understudy_leader") != 1 {
			return fmt.Errorf("%s does not lead", b.stage.options.Name)
		}
		return err
	})
}

func revoke(ctx context.Context, b *batch, aim aim) (heal, error) {
	return func(ctx context.Context) error { return b.stage.grantAllBut(ctx, aim.kind) }, b.stage.grantAllBut(ctx, aim.kind, aim.verbs...)
}

// removeKind removes the CRD of Gadgets, which takes those targets with it and makes no requests.
func removeKind(ctx context.Context, b *batch, _ aim) (heal, error) {
	b.stage.gate.Lock()
	defer b.stage.gate.Unlock()
	e := event{verb: dropGadgets, from: time.Now()}
	err := b.stage.undefine(ctx, gadgets)
	for _, p := range b.players {
		p.record(e)
	}
	return func(ctx context.Context) error { return b.stage.define(ctx, gadgets) }, err
}

// allVerbs are the rights that a rule can need.
var allVerbs = harness.Rule("", "").Verbs
