package main

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/understudy/understudy/test/harness"
)

const (
	// tick is the time between new namespaces, and between another client's calls.
	tick         = time.Second / 20
	warmUpCount  = 10
	manyPolicies = 500
)

func latencyScenarios() []scenario {
	return []scenario{
		{at: smallestSize, mode: harness.Standalone, workloads: []workload{
			{
				name: "latency", about: "Trigger to target at 20 new namespaces a second", sides: append([]side{oursBeside}, rivals...), run: latency,
				targets: []target{quickerThanKyverno(oursBeside, 2), quickerThanKyverno(ours, 5)},
			},
			{
				name: "latency-policies", about: "The same with 500 policies on namespaces, of which one matches", sides: onlyOurs,
				run: latencyAmongPolicies, targets: []target{latencyUnder(2, "that with one policy")},
			},
		}},
		{at: largestSize, mode: harness.Standalone, workloads: []workload{{
			name: "latency-rollout", about: "The same during a rollout of the same rule", sides: onlyOurs,
			run: latencyInRollout, targets: []target{latencyUnder(0.03, "the rollout's time")},
		}}},
	}
}

func latency(ctx context.Context, t *trial) (sample, error) {
	if err := t.applyPolicy(ctx, manifest("settings", settingsValues{Revision: 1})); err != nil {
		return sample{}, err
	}
	if err := t.launch(ctx); err != nil {
		return sample{}, err
	}
	if err := t.admit(ctx, "namespaces"); err != nil {
		return sample{}, err
	}
	var err error
	t.baseline, err = t.measureArrivals(ctx)
	return t.baseline, err
}

func latencyAmongPolicies(ctx context.Context, t *trial) (sample, error) {
	var others []string
	for i := range manyPolicies - 1 {
		others = append(others, manifest("other-team", fmt.Sprint("team-", i)))
	}
	if err := t.applyPolicy(ctx, strings.Join(others, "---")); err != nil {
		return sample{}, err
	}
	if err := t.settle(ctx); err != nil {
		return sample{}, err
	}
	s, err := t.measureArrivals(ctx)
	s.Baseline = t.baseline.Latency.P99
	return s, err
}

func latencyInRollout(ctx context.Context, t *trial) (sample, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	a, err := t.expectNewcomers(ctx)
	if err != nil {
		return sample{}, err
	}
	var delays percentiles
	w := t.rolloutWork()
	// The new namespaces' reports would count for the rollout's, so only its targets are timed.
	w.reported = nil
	applied, start := make(chan struct{}), w.start
	w.start = func(ctx context.Context) error {
		defer close(applied)
		return start(ctx)
	}
	w.meanwhile = func(ctx context.Context, done <-chan struct{}) (err error) {
		<-applied
		delays, err = a.run(ctx, until(done))
		return err
	}
	s, err := t.launchAndMeasure(ctx, w)
	if err != nil {
		return s, err
	}
	s.Latency, s.Baseline = delays, s.Seconds
	return s, a.verify(ctx)
}

func (t *trial) measureArrivals(ctx context.Context) (sample, error) {
	defer t.stopProfile()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	a, err := t.expectNewcomers(ctx)
	if err != nil {
		return sample{}, err
	}
	if _, err := a.run(ctx, upTo(warmUpCount)); err != nil {
		return sample{}, fmt.Errorf("warming up: %w", err)
	}
	if err := t.settle(ctx); err != nil {
		return sample{}, err
	}
	if err := t.startClock(); err != nil {
		return sample{}, err
	}
	s := sample{Targets: t.arrivals, NeededWrites: t.arrivals}
	if s.Latency, err = a.run(ctx, upTo(t.arrivals)); err != nil {
		return s, err
	}
	if err := t.tally(ctx, &s); err != nil {
		return s, err
	}
	return s, a.verify(ctx)
}

// newcomers creates namespaces and times each from just before its creation is sent until its
// target is seen. For the floor, the creator writes the target as soon as it has its answer.
type newcomers struct {
	trial    *trial
	observer *observer
	floor    bareClient
}

func (t *trial) expectNewcomers(ctx context.Context) (newcomers, error) {
	client, err := newBareClient(ctx, t.account)
	if err != nil {
		return newcomers{}, err
	}
	targets := change{apply, settingsOf([]*object{newNamespace(arrivalSet, "any")}, 1)}
	o, err := t.observe(ctx, targets.selection(), false, nil)
	return newcomers{trial: t, observer: o, floor: client}, err
}

func (n newcomers) run(ctx context.Context, more func(sent int) bool) (percentiles, error) {
	var mu sync.Mutex
	sentAt := map[*object]time.Time{}
	err := everyTick(ctx, more, func(ctx context.Context) error {
		namespace, began := newNamespace(arrivalSet, arrivalSet+"-"+rand.String(10)), time.Now()
		stored, err := n.trial.CreateNamespace(ctx, namespace.GetName(), namespace.GetLabels())
		if err != nil {
			return err
		}
		targets := settingsOf([]*object{stored}, 1)
		mu.Lock()
		sentAt[targets[0]], n.trial.arrived = began, append(n.trial.arrived, targets[0])
		mu.Unlock()
		if n.trial.side != floor {
			return nil
		}
		calls, err := encode(change{apply, targets})
		if err != nil {
			return err
		}
		return n.floor.send(ctx, calls[0])
	})
	if err != nil {
		return percentiles{}, err
	}
	if _, err := n.observer.await(ctx, len(n.trial.arrived), n.trial.stall); err != nil {
		return percentiles{}, err
	}
	var delays []time.Duration
	for target, began := range sentAt {
		delays = append(delays, n.observer.seenAt(keyOf(target)).Sub(began))
	}
	return percentilesOf(delays), nil
}

func (n newcomers) verify(ctx context.Context) error {
	return n.trial.verify(ctx, change{apply, n.trial.arrived})
}

// everyTick starts a call at each tick, at least once, whether or not the earlier ones have ended.
func everyTick(ctx context.Context, more func(sent int) bool, do func(context.Context) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		began := time.Now()
		for sent := 0; sent == 0 || more(sent); sent++ {
			group.Go(func() error { return do(ctx) })
			if err := pause(ctx, time.Until(began.Add(time.Duration(sent+1)*tick))); err != nil {
				return err
			}
		}
		return nil
	})
	return group.Wait()
}

func upTo(count int) func(int) bool { return func(sent int) bool { return sent < count } }

func until(done <-chan struct{}) func(int) bool {
	return func(int) bool {
		select {
		case <-done:
			return false
		default:
			return true
		}
	}
}
