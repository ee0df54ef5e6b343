package main

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	// The heap may grow by minHeadroom bytes, or by minPercent if that is more, between collections.
	minHeadroom = 8 << 20
	minPercent  = 15
	maxPercent  = 300
)

// paceCollector trades Go's default of letting the heap double, which collects too often while it is
// small and wastes most where it is large, for a steady headroom. GOGC turns it off.
func paceCollector(ctx context.Context) {
	if os.Getenv("GOGC") != "" {
		return
	}
	live, current := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}, uint64(0)
	wait.UntilWithContext(ctx, func(context.Context) {
		metrics.Read(live)
		if percent := min(maxPercent, max(minPercent, 100*minHeadroom/max(1, live[0].Value.Uint64()))); percent != current {
			current = percent
			debug.SetGCPercent(int(percent)) //nolint:gosec // It is at most maxPercent.
		}
	}, 100*time.Millisecond)
}
