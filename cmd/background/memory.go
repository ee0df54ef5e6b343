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
	// Between collections the heap may grow to smallHeap, by minHeadroom, or by minPercent, whichever is most.
	smallHeap   = 36 << 20
	minHeadroom = 8 << 20
	minPercent  = 15
	maxPercent  = 600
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
		size := max(1, live[0].Value.Uint64())
		headroom := max(smallHeap, size+minHeadroom) - size
		if percent := min(maxPercent, max(minPercent, 100*headroom/size)); percent != current {
			current = percent
			debug.SetGCPercent(int(percent))
		}
	}, 100*time.Millisecond)
}
