package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

// reportStall is how long reports may lag once all else is done. Controllers are free to drop them.
const reportStall = 5 * time.Second

// work is something to be timed.
type work struct {
	// start starts the clock and has the controller begin. The floor makes the changes instead.
	start   func(context.Context) error
	changes []change
	// requests are UpdateRequests that must go.
	requests []*object
	// reported are the objects that get a report each, if reports are on.
	reported []*object
	// spared must be as they were.
	spared []change
	care   care
	// meanwhile runs during the work, until done is closed.
	meanwhile func(ctx context.Context, done <-chan struct{}) error
}

// measure times some work and checks its results.
func (t *trial) measure(ctx context.Context, w work) (sample, error) {
	defer t.stopProfile()
	if err := t.remove(ctx, allReports...); err != nil {
		return sample{}, err
	}
	var s sample
	for _, c := range w.changes {
		s.Targets += len(c.objects)
	}
	changes := w.changes
	if len(w.requests) > 0 {
		changes = append(slices.Clone(changes), change{remove, w.requests})
	}
	reports := change{verb: create}
	if t.withReports {
		reports.objects = mapped(w.reported, reportOn)
	}
	s.NeededWrites = s.Targets + len(w.requests) + len(reports.objects)
	if t.side.isBare() {
		run, workers, err := t.floorRun(ctx, append(slices.Clone(changes), reports), w.care)
		if err != nil {
			return s, err
		}
		w.start, s.Workers = t.by(run), workers
	}
	if err := t.time(ctx, w, changes, reports, &s); err != nil {
		return s, err
	}
	serverCPU, err := t.CPU()
	if err != nil {
		return s, err
	}
	s.ServerCPUSeconds = (serverCPU - t.clock.serverCPU).Seconds()
	if err := t.tally(ctx, &s); err != nil {
		return s, err
	}
	if s.StillBusy && t.side.isKyverno() {
		// Requests that Kyverno makes for itself are not part of the result.
		changes = w.changes
	}
	return s, t.verify(ctx, slices.Concat(changes, w.spared)...)
}

// time runs the work under watch.
func (t *trial) time(ctx context.Context, w work, changes []change, reports change, s *sample) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var observers []*observer
	for _, c := range changes {
		o, err := t.observeChange(ctx, c)
		if err != nil {
			return err
		}
		observers = append(observers, o)
	}
	var reportObserver *observer
	if len(reports.objects) > 0 {
		var err error
		if reportObserver, err = t.observe(ctx, reports.selection(), false, nil); err != nil {
			return err
		}
	}
	if err := t.level(ctx); err != nil {
		return err
	}

	group, groupCtx := errgroup.WithContext(ctx)
	done := make(chan struct{})
	if w.meanwhile != nil {
		group.Go(func() error { return w.meanwhile(groupCtx, done) })
	}
	group.Go(func() error {
		defer close(done)
		if err := w.start(groupCtx); err != nil {
			return err
		}
		t.cancelOnExit(ctx, cancel)
		for i, o := range observers {
			times, err := o.await(groupCtx, len(changes[i].objects), t.stall)
			if err != nil {
				return err
			}
			// Kyverno can begin a backlog before it is seen to hold the Lease.
			if early := t.clock.began.Sub(times[0]); early > 0 && !t.side.isKyverno() {
				return fmt.Errorf("the first of the %s changed %s before the clock started", o.resource, early)
			}
			s.Seconds, s.Unevenness = max(s.Seconds, t.elapsed(times)), unevenness(t.clock.began, times)
		}
		if reportObserver == nil {
			return nil
		}
		times, err := reportObserver.await(groupCtx, len(reports.objects), reportStall)
		if err != nil && !errors.Is(err, errStalled) {
			return err
		}
		s.SecondsBeforeReports = s.Seconds
		s.Seconds, s.MissingReports = max(s.Seconds, t.elapsed(times)), len(reports.objects)-len(times)
		return nil
	})
	return group.Wait()
}

func (t *trial) elapsed(times []time.Time) float64 {
	if len(times) == 0 {
		return 0
	}
	return times[len(times)-1].Sub(t.clock.began).Seconds()
}

// cancelOnExit spares the wait for a controller that has crashed.
func (t *trial) cancelOnExit(ctx context.Context, cancel context.CancelCauseFunc) {
	if controller := t.controller; controller != nil {
		go func() {
			select {
			case <-controller.Done():
				cancel(errors.Join(errors.New("the controller ended"), controller.Wait()))
			case <-ctx.Done():
			}
		}()
	}
}

// unevenness is the time that the slowest tenth of some events took, over that of the mean tenth.
func unevenness(began time.Time, times []time.Time) float64 {
	const parts = 10
	if len(times) < parts {
		return 0
	}
	var slowest time.Duration
	from := began
	for part := 1; part <= parts; part++ {
		to := times[part*len(times)/parts-1]
		slowest, from = max(slowest, to.Sub(from)), to
	}
	return slowest.Seconds() * parts / from.Sub(began).Seconds()
}

// tally waits for quiet, and adds what the side has used since the clock started.
func (t *trial) tally(ctx context.Context, s *sample) error {
	if t.side.isBare() {
		s.Writes = s.NeededWrites
		return nil
	}
	settling := ctx
	if t.last && t.side.isKyverno() {
		var cancel context.CancelFunc
		settling, cancel = context.WithTimeout(ctx, lastSettle)
		defer cancel()
	}
	if err := t.settle(settling); err != nil {
		if ctx.Err() != nil || settling.Err() == nil {
			return fmt.Errorf("waiting for the controller to go quiet: %w", err)
		}
		s.StillBusy = true
	}
	usage, err := t.controller.Usage()
	if err != nil {
		return err
	}
	s.CPUSeconds, s.PeakMiB = (usage.CPU - t.clock.cpu).Seconds(), mebibytes(usage.PeakMemory)
	requests, err := t.Requests(t.user, t.clock.mark)
	s.calls = countCalls(requests)
	return err
}

func mebibytes(bytes int64) float64 { return float64(bytes) / (1 << 20) }
