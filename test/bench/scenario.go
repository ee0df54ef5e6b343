package main

import (
	"context"
	"regexp"
	"slices"

	"github.com/understudy/understudy/test/harness"
)

// side is who does a workload's work.
type side string

const (
	floor side = "floor"
	// careful is the floor with the reads, waits and preconditions that our controller needs: see care.
	careful side = "careful"
	ours    side = "understudy"
	// oursBeside gets its triggers from Kyverno's admission controller.
	oursBeside   side = "understudy-beside"
	kyverno      side = "kyverno"
	kyvernoTuned side = "kyverno-tuned"
)

var (
	allSides     = []side{floor, careful, ours, oursBeside, kyverno, kyvernoTuned}
	rivals       = []side{floor, ours, kyverno, kyvernoTuned}
	controllers  = []side{ours, kyverno, kyvernoTuned}
	floorAndOurs = []side{floor, ours}
	onlyOurs     = []side{ours}
)

func (s side) isBare() bool    { return s == floor || s == careful }
func (s side) isKyverno() bool { return s == kyverno || s == kyvernoTuned }

// sizing says at which of the sizes a scenario runs.
type sizing string

const (
	everySize    sizing = "each"
	smallestSize sizing = "smallest"
	largestSize  sizing = "largest"
)

// reporting says with which of the values of --reports a scenario runs.
type reporting int

const (
	firstReporting reporting = iota
	everyReporting
	// noReporting is for work that no controller reports on.
	noReporting
)

// scenario is a series of workloads on one running controller. The later ones build on the first.
type scenario struct {
	at        sizing
	reporting reporting
	// mode is how our controller runs.
	mode harness.Mode
	// once is for scenarios too long to repeat.
	once      bool
	workloads []workload
}

// workload is one row of the results.
type workload struct {
	name, about string
	sides       []side
	run         func(context.Context, *trial) (sample, error)
	targets     []target
	// long workloads get more time.
	long bool
}

func scenarios() []scenario {
	return slices.Concat(coreScenarios(), latencyScenarios(), untunedScenarios(), neighbourScenarios(), scaleScenarios())
}

// selected is the workloads that a side must run to measure those that match.
func (s scenario) selected(names *regexp.Regexp, who side) []workload {
	var later []workload
	wanted := func(w workload) bool { return names.MatchString(w.name) && slices.Contains(w.sides, who) }
	for _, w := range s.workloads[1:] {
		if wanted(w) {
			later = append(later, w)
		}
	}
	if len(later) == 0 && !wanted(s.workloads[0]) {
		return nil
	}
	return append([]workload{s.workloads[0]}, later...)
}

func (s scenario) runsAt(size int, sizes []int) bool {
	return s.at == everySize || s.at == smallestSize && size == sizes[0] || s.at == largestSize && size == sizes[len(sizes)-1]
}

func (s scenario) reportSettings(values []bool) []bool {
	switch s.reporting {
	case everyReporting:
		return values
	case noReporting:
		return []bool{false}
	default:
		return values[:1]
	}
}
