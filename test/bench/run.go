package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/understudy/understudy/test/harness"
)

// bench is one run of the program.
type bench struct {
	options
	*stage
	results results
	// workers remembers the floor's best number of workers.
	workers  map[shape]int
	failures int
	// dirty is whether the last trial's objects are still there.
	dirty bool
}

func run(ctx context.Context, o options) (err error) {
	if o.binary == "" && (o.sides.MatchString(string(ours)) || o.sides.MatchString(string(oursBeside))) {
		if o.binary, err = harness.Binary(); err != nil {
			return err
		}
	}
	b := &bench{options: o, workers: map[shape]int{}}
	if b.stage, err = newStage(ctx, o.kyverno); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.Stop()) }()
	version, err := b.Client.Discovery().ServerVersion()
	if err != nil {
		return err
	}
	b.results.Runs = []runInfo{describeRun(version.GitVersion)}

	err = b.runSizes(ctx)
	fmt.Print(b.results.markdown())
	if b.failures > 0 {
		err = errors.Join(err, fmt.Errorf("%d runs failed; their logs are in %s", b.failures, o.out))
	}
	return err
}

// runSizes goes from small to large, so that a cluster never has more namespaces than the size.
func (b *bench) runSizes(ctx context.Context) error {
	for _, size := range b.sizes {
		if err := b.tidy(ctx); err != nil {
			return err
		}
		if err := b.grow(ctx, size); err != nil {
			return err
		}
		for _, s := range scenarios() {
			if !s.runsAt(size, b.sizes) {
				continue
			}
			for _, reports := range s.reportSettings(b.reports) {
				if err := b.runScenario(ctx, s, reports); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// runScenario lets the sides take turns, so that a drift of the machine touches them alike.
func (b *bench) runScenario(ctx context.Context, s scenario, reports bool) error {
	failed := map[side]bool{}
	for repeat := range max(b.repeats, b.kyverno.repeats) {
		for _, who := range allSides {
			workloads := s.selected(b.workloads, who)
			if len(workloads) == 0 || failed[who] || repeat >= b.repeatsOf(s, who) {
				continue
			}
			if err := b.tidy(ctx); err != nil {
				return err
			}
			t := &trial{bench: b, side: who, mode: s.mode, withReports: reports, account: b.controllerConfig}
			before := b.failures
			err := b.runTrial(ctx, t, workloads)
			t.close()
			b.dirty = true
			if err != nil {
				return err
			}
			failed[who] = b.failures > before
		}
	}
	return nil
}

// tidy cleans up only when the cluster is needed again, which spares the last and largest trial.
func (b *bench) tidy(ctx context.Context) error {
	if !b.dirty {
		return nil
	}
	b.dirty = false
	if err := b.wipe(ctx); err != nil {
		return fmt.Errorf("cleaning up: %w", err)
	}
	return nil
}

func (b *bench) repeatsOf(s scenario, who side) int {
	switch {
	case !b.sides.MatchString(string(who)), !b.kyverno.allows(who, s.mode, len(b.tenants)):
		return 0
	case s.once:
		return 1
	case who.isKyverno():
		return b.kyverno.repeats
	default:
		return b.repeats
	}
}

// runTrial records a workload's failure as its result. An error of its own ends the benchmark.
func (b *bench) runTrial(ctx context.Context, t *trial, workloads []workload) error {
	for i, w := range workloads {
		key := rowKey{Workload: w.name, Size: len(b.tenants), Reports: t.withReports}
		t.name, t.last = fmt.Sprintf("%s-%d-reports-%s-%s", w.name, key.Size, onOff(key.Reports), t.side), i == len(workloads)-1
		timeout := b.timeout
		if w.long {
			timeout *= 8
		}
		began := time.Now()
		limited, cancel := context.WithTimeout(ctx, timeout)
		measured, err := w.run(limited, t)
		cancel()
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err != nil {
			b.failures++
			measured = sample{Error: err.Error()}
			if t.controller != nil {
				if err := os.WriteFile(filepath.Join(b.out, t.name+".log"), []byte(t.controller.Output()), 0o644); err != nil {
					return err
				}
			}
		}
		log.Printf("%s: %s [%.0f s with set-up]", t.name, measured, time.Since(began).Seconds())
		if measured.Error != "" || slices.Contains(w.sides, t.side) { // Otherwise it only set the scene.
			b.results.add(key, w, t.side, measured)
		}
		if err := b.results.save(b.out); err != nil {
			return err
		}
		if i == 0 && measured.Error != "" {
			break
		}
	}
	return nil
}
