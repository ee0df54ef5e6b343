package main

import (
	"fmt"
	"math"
)

const (
	// tightRatio is the aim for the time of any workload, over the floor's.
	tightRatio = 1.3
	// cpuResolution is the kernel's, in seconds. It stands in for a reading of zero.
	cpuResolution = 0.01
)

// verdict is how a row did against one target.
type verdict struct {
	Target   string `json:"target"`
	Measured string `json:"measured"`
	Met      bool   `json:"met"`
}

// target judges a row. It gives no verdict if a side that it needs was not measured.
type target func(*row) (verdict, bool)

// ourTarget judges our controller alone.
func ourTarget(name string, judge func(series) (measured string, met bool)) target {
	return func(r *row) (verdict, bool) {
		if !r.Sides[ours].usable() {
			return verdict{}, false
		}
		measured, met := judge(r.Sides[ours])
		return verdict{name, measured, met}, true
	}
}

// within is whether we did all of the floor's writes within so many times its time.
func (r *row) within(limit float64) bool {
	ratio, known := r.ratio(ours)
	return known && ratio <= limit && r.Sides[ours].worst(unreported) == 0
}

func nearFloor(limit float64) target {
	return func(r *row) (verdict, bool) {
		ratio, known := r.ratio(ours)
		measured := fmt.Sprintf("%.2fx", ratio)
		if known && r.Sides[ours].worst(unreported) > 0 {
			measured += " with reports dropped"
		}
		return verdict{fmt.Sprintf("at most %gx the floor", limit), measured, r.within(limit)}, known
	}
}

func (r *row) rivalled() bool {
	return !r.Reports && r.Sides[ours].usable() && r.Sides[kyvernoTuned].usable()
}

func fasterThanKyverno(r *row) (verdict, bool) {
	if !r.rivalled() {
		return verdict{}, false
	}
	factor := r.Sides[kyvernoTuned].median(seconds) / r.Sides[ours].median(seconds)
	return verdict{
		fmt.Sprintf("20x faster than tuned Kyverno, or within %gx the floor", tightRatio),
		fmt.Sprintf("%.1fx faster", factor), factor >= 20 || r.within(tightRatio),
	}, true
}

func leanerThanKyverno(r *row) (verdict, bool) {
	if !r.rivalled() {
		return verdict{}, false
	}
	factor := r.Sides[kyvernoTuned].median(cpuSeconds) / max(cpuResolution, r.Sides[ours].median(cpuSeconds))
	return verdict{"1/50 of tuned Kyverno's CPU", fmt.Sprintf("1/%.1f", factor), factor >= 50}, true
}

// quickerThanKyverno compares with the better of Kyverno's settings.
func quickerThanKyverno(who side, factor float64) target {
	return func(r *row) (verdict, bool) {
		best := math.Inf(1)
		for _, rival := range []side{kyverno, kyvernoTuned} {
			if r.Sides[rival].usable() {
				best = min(best, r.Sides[rival].median(p99))
			}
		}
		if math.IsInf(best, 1) || !r.Sides[who].usable() {
			return verdict{}, false
		}
		measured := best / r.Sides[who].median(p99)
		return verdict{fmt.Sprintf("%s: p99 1/%g of Kyverno's", who, factor), fmt.Sprintf("1/%.1f", measured), measured >= factor}, true
	}
}

func latencyUnder(factor float64, baseline string) target {
	return ourTarget(fmt.Sprintf("p99 under %gx %s", factor, baseline), func(s series) (string, bool) {
		measured := s.median(func(run sample) float64 { return run.Latency.P99 / run.Baseline })
		return fmt.Sprintf("%.3gx", measured), measured < factor
	})
}

func memoryUnder(limit float64) target {
	return ourTarget(fmt.Sprintf("under %g MiB", limit), func(s series) (string, bool) {
		return fmt.Sprintf("%.0f MiB", s.worst(peakMiB)), s.worst(peakMiB) < limit
	})
}

var (
	fewestWrites = ourTarget("one write per target, request and report", func(s series) (string, bool) {
		surplus := s.worst(func(run sample) float64 { return float64(run.Writes - (run.NeededWrites - run.MissingReports)) })
		return fmt.Sprintf("%.0f more", max(0, surplus)), surplus <= 0
	})
	fewReads = ourTarget("under 0.1 reads per target", func(s series) (string, bool) {
		each := s.worst(func(run sample) float64 { return float64(run.Reads) / float64(run.Targets) })
		return fmt.Sprintf("%.3f", each), each < 0.1
	})
	noWrites = ourTarget("writes nothing", func(s series) (string, bool) {
		bookkeeping := s.worst(func(run sample) float64 { return float64(run.Bookkeeping) })
		return fmt.Sprintf("%.0f writes, and %.0f of bookkeeping", s.worst(writes), bookkeeping), s.worst(writes) == 0
	})
	noSlowerThanRollout = ourTarget("no slower than the rollout's targets", func(s series) (string, bool) {
		share := s.median(func(run sample) float64 { return run.Seconds / run.Baseline })
		return fmt.Sprintf("%.2fx", share), share <= 1
	})
	nearlyIdle = ourTarget("under 1% of a core", func(s series) (string, bool) {
		percent := s.worst(func(run sample) float64 { return 100 * run.CPUSeconds / run.Seconds })
		return fmt.Sprintf("%.2f%%", percent), percent < 1
	})
	littleMoreMemory = ourTarget("under 10% more memory", func(s series) (string, bool) {
		percent := s.worst(func(run sample) float64 { return 100 * (run.PeakMiB/run.Baseline - 1) })
		return fmt.Sprintf("%+.1f%%", percent), percent < 10
	})
	steady = ourTarget("no tenth of the requests takes over twice the mean", func(s series) (string, bool) {
		worst := s.worst(func(run sample) float64 { return run.Unevenness })
		return fmt.Sprintf("%.2fx", worst), worst <= 2
	})
	slowsDown = ourTarget("under half the pace while refused", func(s series) (string, bool) {
		p := s.typical().Pace
		return fmt.Sprintf("%.0f writes a second, from %.0f", p.Refused, p.Before), p.Refused < p.Before/2
	})
)
