package main

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

func onOff(on bool) string {
	if on {
		return "on"
	}
	return "off"
}

// markdown gives the figures and then the verdicts.
func (r *results) markdown() string {
	var text strings.Builder
	line := func(cells ...string) { fmt.Fprintf(&text, "| %s |\n", strings.Join(cells, " | ")) }
	header := func(names ...string) {
		text.WriteString("\n")
		line(names...)
		line(slices.Repeat([]string{"---"}, len(names))...)
	}
	for _, run := range r.Runs {
		fmt.Fprintf(&text, "- `%s`: %d cores (%s), Kubernetes %s\n",
			strings.Join(append([]string{"go run ./test/bench"}, run.Arguments...), " "), run.Cores, run.Processor, run.Kubernetes)
	}
	text.WriteString("\nFigures are medians, with the range of the time in brackets. Memory is the highest peak. Calls for the Lease are not counted. " +
		"Writes to a policy's status, the controller's state and a clone's source are noted as bookkeeping.\n")

	header("Workload", "Size", "Reports", "Side", "Runs", "Time (s)", "x floor", "Writes", "Reads", "CPU (s)", "Peak (MiB)", "Notes")
	for _, row := range r.Rows {
		for _, who := range allSides {
			if len(row.Sides[who]) > 0 {
				line(slices.Concat(row.cells(), []string{string(who), strconv.Itoa(len(row.Sides[who]))}, row.figures(who))...)
			}
		}
	}

	header("Workload", "Size", "Reports", "Target", "Measured", "Verdict")
	var met, all int
	for _, row := range r.Rows {
		for _, v := range row.Verdicts {
			outcome := "**missed**"
			if all++; v.Met {
				outcome, met = "met", met+1
			}
			line(append(row.cells(), v.Target, v.Measured, outcome)...)
		}
	}
	fmt.Fprintf(&text, "\n%d of %d targets are met.\n", met, all)
	return text.String()
}

func (k rowKey) cells() []string { return []string{k.Workload, strconv.Itoa(k.Size), onOff(k.Reports)} }

func (r *row) figures(who side) []string {
	runs := r.Sides[who]
	if failure := runs.failure(); failure != "" {
		cause, _, _ := strings.Cut(failure, "\n")
		return []string{"failed", "", "", "", "", "", strings.ReplaceAll(cause, "|", `\|`)}
	}
	optional := func(format string, value float64) string {
		if value == 0 {
			return ""
		}
		return fmt.Sprintf(format, value)
	}
	took := optional("%.2f", runs.median(seconds))
	if len(runs) > 1 && took != "" {
		took += fmt.Sprintf(" (%.2f to %.2f)", slices.Min(mapped(runs, seconds)), runs.worst(seconds))
	}
	ratio, _ := r.ratio(who)
	return []string{
		took, optional("%.2f", ratio), fmt.Sprintf("%.0f", runs.median(writes)), fmt.Sprintf("%.0f", runs.median(reads)),
		optional("%.2f", runs.median(cpuSeconds)), optional("%.0f", runs.worst(peakMiB)), strings.Join(runs.typical().notes(), "; "),
	}
}
