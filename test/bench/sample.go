package main

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
)

// sample is one run of one workload by one side. A figure that does not apply is zero.
type sample struct {
	Error   string  `json:"error,omitempty"`
	Seconds float64 `json:"seconds"`
	// SecondsBeforeReports is when all but the reports was done, if they are on.
	SecondsBeforeReports float64 `json:"secondsBeforeReports,omitempty"`
	MissingReports       int     `json:"missingReports,omitempty"`
	// Targets is how many objects had to change, and NeededWrites adds the requests and the reports.
	Targets      int `json:"targets,omitempty"`
	NeededWrites int `json:"neededWrites,omitempty"`
	calls
	CPUSeconds float64 `json:"cpuSeconds,omitempty"`
	PeakMiB    float64 `json:"peakMiB,omitempty"`
	// ServerCPUSeconds is what etcd and the API server used while the clock ran.
	ServerCPUSeconds float64 `json:"serverCPUSeconds,omitempty"`
	// StillBusy means that the calls and the CPU time are lower bounds.
	StillBusy bool `json:"stillBusy,omitempty"`
	// Workers is the floor's.
	Workers     int         `json:"workers,omitempty"`
	Unevenness  float64     `json:"unevenness,omitempty"`
	Latency     percentiles `json:"latency,omitzero"`
	IdleLatency percentiles `json:"idleLatency,omitzero"`
	Pace        pace        `json:"writesPerSecond,omitzero"`
	// Baseline is the figure from the same trial that the workload's target is relative to.
	Baseline float64 `json:"baseline,omitempty"`
}

// targetSeconds leaves the reports out.
func (s sample) targetSeconds() float64 {
	if s.SecondsBeforeReports > 0 {
		return s.SecondsBeforeReports
	}
	return s.Seconds
}

func (s sample) String() string {
	if s.Error != "" {
		return "FAILED: " + s.Error
	}
	figures := fmt.Sprintf("%.2f s, %d writes, %d reads, %.2f CPU-s, %.0f MiB", s.Seconds, s.Writes, s.Reads, s.CPUSeconds, s.PeakMiB)
	return strings.Join(append([]string{figures}, s.notes()...), "; ")
}

// notes are the figures that only some samples have.
func (s sample) notes() []string {
	var notes []string
	note := func(applies bool, format string, values ...any) {
		if applies {
			notes = append(notes, fmt.Sprintf(format, values...))
		}
	}
	note(s.ServerCPUSeconds > 0, "the servers: %.2f CPU-s", s.ServerCPUSeconds)
	note(s.Workers > 0, "%d workers", s.Workers)
	note(s.Latency.Count > 0, "%s", s.Latency)
	note(s.IdleLatency.Count > 0, "idle: %s", s.IdleLatency)
	note(s.Bookkeeping > 0, "bookkeeping writes: %d", s.Bookkeeping)
	note(s.MissingReports > 0, "%d reports not written", s.MissingReports)
	note(s.StillBusy, "still busy when counted")
	return notes
}

// percentiles are in seconds.
type percentiles struct {
	Count int     `json:"count"`
	P50   float64 `json:"p50"`
	P99   float64 `json:"p99"`
}

// percentilesOf goes by nearest rank.
func percentilesOf(delays []time.Duration) percentiles {
	if len(delays) == 0 {
		return percentiles{}
	}
	slices.Sort(delays)
	rank := func(share float64) float64 { return delays[int(math.Ceil(share*float64(len(delays))))-1].Seconds() }
	return percentiles{Count: len(delays), P50: rank(0.5), P99: rank(0.99)}
}

func (p percentiles) String() string {
	return fmt.Sprintf("p50 %.1f ms, p99 %.1f ms of %d", 1000*p.P50, 1000*p.P99, p.Count)
}

// series is one side's runs of one workload.
type series []sample

// failure is the first error, if any.
func (s series) failure() string {
	for _, run := range s {
		if run.Error != "" {
			return run.Error
		}
	}
	return ""
}

func (s series) usable() bool { return len(s) > 0 && s.failure() == "" }

func (s series) median(figure func(sample) float64) float64 {
	values := mapped(s, figure)
	slices.Sort(values)
	return (values[len(values)/2] + values[(len(values)-1)/2]) / 2
}

func (s series) worst(figure func(sample) float64) float64 { return slices.Max(mapped(s, figure)) }

// typical is the run of median p99 or, without latencies, of median time.
func (s series) typical() sample {
	sorted := slices.SortedFunc(slices.Values(s), func(a, b sample) int {
		return slices.Compare([]float64{a.Latency.P99, a.Seconds}, []float64{b.Latency.P99, b.Seconds})
	})
	return sorted[len(sorted)/2]
}

func seconds(s sample) float64    { return s.Seconds }
func cpuSeconds(s sample) float64 { return s.CPUSeconds }
func peakMiB(s sample) float64    { return s.PeakMiB }
func p99(s sample) float64        { return s.Latency.P99 }
func writes(s sample) float64     { return float64(s.Writes) }
func reads(s sample) float64      { return float64(s.Reads) }
func unreported(s sample) float64 { return float64(s.MissingReports) }
