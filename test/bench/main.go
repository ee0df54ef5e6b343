// Bench measures the controller as a black box on a real control plane, against the floor and,
// given its binaries, against Kyverno.
//
// The floor is a bare client under the controller's account. It sends the writes that a workload
// calls for, encoded beforehand, and reads nothing. Its number of workers is the best of 8 to 128,
// found once for each verb. The careful floor adds what our controller's design needs: a process of
// its own, preconditions, the lists and watches that tell it what to do, and the wait for a deleted
// policy to return. It still decodes nothing and decides nothing.
//
// One kind of watch stops every side's clock, the floor's too, when it sees the last change: the
// last target, request deletion or report. A controller's clock starts
//
//   - just before the policy or source is written, when that causes the work; the controller leads
//     and is quiet by then;
//   - at the appointed second, for an expiry or a schedule;
//   - just before the process is started, for a backlog or a restart. Kyverno's start-up is left
//     out: its clock starts once it holds the Lease.
//
// API calls, from the audit log, and CPU time are counted from then until the controller is quiet
// again. Peak memory is the process's largest resident set since it started. No webhook is
// installed, except where a side cannot work without Kyverno's admission controller.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"regexp"
	"runtime/debug"
	"slices"
	"syscall"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/pflag"
	"k8s.io/klog/v2"
)

type options struct {
	workloads *regexp.Regexp
	sides     *regexp.Regexp
	sizes     []int
	reports   []bool
	repeats   int
	arrivals  int
	idle      time.Duration
	timeout   time.Duration
	stall     time.Duration
	binary    string
	out       string
	profile   bool
	kyverno   kyvernoOptions
}

func main() {
	log.SetFlags(log.Ltime)
	klog.SetLogger(logr.Discard())
	// The floor and the watches run in this process, so its collector must stay out of their way.
	debug.SetGCPercent(400)
	if err := command(); err != nil {
		log.Fatal(err)
	}
}

func command() error {
	var o options
	workloads := pflag.String("workloads", "", "run the workloads whose names match this regular expression")
	sides := pflag.String("sides", "", fmt.Sprintf("run those of %v that match this regular expression", allSides))
	list := pflag.Bool("list", false, "list the workloads")
	render := pflag.StringSlice("render", nil, "measure nothing: write the table and the chart of these JSON files to --out")
	pflag.IntSliceVar(&o.sizes, "sizes", []int{1000, 10000}, "numbers of namespaces")
	pflag.BoolSliceVar(&o.reports, "reports", []bool{true, false}, "whether reports are written; the core workloads run with each value, the others with the first")
	pflag.IntVar(&o.repeats, "repeats", 3, "runs of each workload; those at the limits of scale run once")
	pflag.IntVar(&o.arrivals, "arrivals", 300, "new namespaces in a measure of latency")
	pflag.DurationVar(&o.idle, "idle", 20*time.Second, "how long idle CPU use is measured")
	pflag.DurationVar(&o.timeout, "timeout", 4*time.Minute, "limit for one run of one workload, set-up included; backlog-10x gets eight times as long")
	pflag.DurationVar(&o.stall, "stall", 45*time.Second, "give up on a run that makes no progress for this long")
	pflag.StringVar(&o.binary, "binary", "", "the controller (default: built from the checkout)")
	pflag.StringVar(&o.out, "out", "bin/bench", "folder for results.json, results.md, results.svg, profiles and the logs of failed runs")
	pflag.BoolVar(&o.profile, "profile", false, "save the CPU and heap profiles of the controller and the API server, which slows them a little")
	o.kyverno.addFlags()
	errand := pflag.String(errandFlag, "", "be the careful floor of another run")
	_ = pflag.CommandLine.MarkHidden(errandFlag) // It has just been defined.
	pflag.Parse()

	if *errand != "" {
		return runErrand(context.Background(), *errand)
	}
	if *list {
		for _, s := range scenarios() {
			for _, w := range s.workloads {
				fmt.Printf("%-17s %-9s %s\n", w.name, s.at, w.about)
			}
		}
		return nil
	}
	if err := os.MkdirAll(o.out, 0o755); err != nil {
		return err
	}
	if len(*render) > 0 {
		merged, err := loadResults(*render)
		if err != nil {
			return err
		}
		return merged.save(o.out)
	}
	if err := o.complete(*workloads, *sides); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	return run(ctx, o)
}

func (o *options) complete(workloads, sides string) error {
	var err error
	if o.workloads, err = regexp.Compile(workloads); err != nil {
		return fmt.Errorf("--workloads: %w", err)
	}
	if o.sides, err = regexp.Compile(sides); err != nil {
		return fmt.Errorf("--sides: %w", err)
	}
	slices.Sort(o.sizes)
	o.sizes = slices.Compact(o.sizes)
	switch {
	case pflag.NArg() > 0:
		return fmt.Errorf("unexpected argument %q", pflag.Arg(0))
	case len(o.sizes) == 0 || o.sizes[0] < 10:
		return errors.New("--sizes: each must be at least 10")
	case len(o.reports) == 0:
		return errors.New("--reports needs a value")
	case o.repeats < 1 || o.arrivals < 1 || o.kyverno.repeats < 1:
		return errors.New("--repeats, --kyverno-repeats and --arrivals must be at least 1")
	case !slices.ContainsFunc(scenarios(), func(s scenario) bool { return len(s.selected(o.workloads, ours)) > 0 }):
		return errors.New("--workloads matches nothing; see --list")
	}
	return o.kyverno.validate()
}
