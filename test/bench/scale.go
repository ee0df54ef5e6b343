package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/understudy/understudy/test/harness"
)

const (
	mediumSecret = 16 << 10
	// unrelatedFactor multiplies the size.
	unrelatedFactor = 5
)

// scaleScenarios measure memory at the limits of scale.
func scaleScenarios() []scenario {
	m := &footprint{source: sourceSecret(1, mediumSecret)}
	return []scenario{
		{at: largestSize, mode: harness.BesideKyverno, once: true, workloads: []workload{{
			name: "backlog-10x", about: "Backlog of ten UPDATE requests per namespace, each with the old and the new object", sides: onlyOurs,
			run: hugeBacklog, targets: []target{steady, memoryUnder(128), fewestWrites}, long: true,
		}}},
		{at: largestSize, mode: harness.BesideKyverno, once: true, workloads: []workload{
			{
				name: "memory", about: "Rollout of three targets per namespace, one a 16 KiB Secret", sides: onlyOurs, run: m.rollout,
				targets: []target{memoryUnder(100), fewestWrites},
			},
			{
				name: "memory-restart", about: "Restart with those in place", sides: onlyOurs, run: m.restart,
				targets: []target{memoryUnder(100), noWrites},
			},
			{name: "memory-idle", about: "Idling with those in place", sides: onlyOurs, run: idle, targets: []target{nearlyIdle}},
			{
				name: "memory-secrets", about: "Restart with five times the size in unrelated 1 KiB Secrets beside the source", sides: onlyOurs,
				run: m.amongSecrets, targets: []target{littleMoreMemory},
			},
		}},
	}
}

// footprint is the state of the memory scenario.
type footprint struct {
	source *object
	// restartPeak is that of a restart without the unrelated Secrets.
	restartPeak float64
}

func (f *footprint) targets(t *trial) []change {
	extras := mapped(t.tenants, func(n *object) *object {
		return generatedBy(owned(n.GetName(), "extra", n.GetName(), "extra", 1), n, "extra")
	})
	return []change{{apply, settingsOf(t.tenants, 1)}, {apply, copiesOf(f.source, t.tenants)}, {apply, extras}}
}

func (f *footprint) rollout(ctx context.Context, t *trial) (sample, error) {
	if _, err := t.ApplyObjects(ctx, f.source); err != nil {
		return sample{}, err
	}
	targets := f.targets(t)
	return t.launchAndMeasure(ctx, work{
		start:   t.byApplying(manifest("three-targets", settingsValues{Revision: 1, Existing: true})),
		changes: targets, reported: slices.Repeat(t.tenants, len(targets)),
	})
}

func (f *footprint) restart(ctx context.Context, t *trial) (sample, error) {
	if err := t.stopController(); err != nil {
		return sample{}, err
	}
	s, err := t.resume(ctx, f.targets(t)...)
	f.restartPeak = s.PeakMiB
	return s, err
}

func (f *footprint) amongSecrets(ctx context.Context, t *trial) (sample, error) {
	if f.restartPeak == 0 {
		if _, err := f.restart(ctx, t); err != nil {
			return sample{}, err
		}
	}
	if err := t.stopController(); err != nil {
		return sample{}, err
	}
	_, err := t.create(ctx, unrelatedFactor*len(t.tenants), func(i int) *object {
		return newObject("Secret", homeNamespace, fmt.Sprint("unrelated-", i), "unrelated", 1, secretData(smallSecret))
	})
	if err != nil {
		return sample{}, err
	}
	s, err := t.resume(ctx, f.targets(t)...)
	s.Baseline = f.restartPeak
	return s, err
}

func idle(ctx context.Context, t *trial) (sample, error) {
	defer t.stopProfile()
	if err := t.startClock(); err != nil {
		return sample{}, err
	}
	if err := pause(ctx, t.idle); err != nil {
		return sample{}, err
	}
	s := sample{Seconds: time.Since(t.clock.began).Seconds()}
	return s, t.tally(ctx, &s)
}
