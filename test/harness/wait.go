package harness

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// settleTimeout bounds waits that take a moment on an idle machine.
	settleTimeout = time.Minute
	firstPause    = 10 * time.Millisecond
	longestPause  = 200 * time.Millisecond
)

// Await repeats a check until it passes. After the timeout it returns the check's last error.
func Await(ctx context.Context, timeout time.Duration, check func(context.Context) error) error {
	deadline := time.Now().Add(timeout)
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		err := check(ctx)
		if err == nil {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("after %s: %w", timeout, err)
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", context.Cause(ctx), err)
		case <-time.After(pause):
		}
	}
}

// Parallel calls do for each number below count, on so many workers, and stops at the first error.
// The benchmark's floor runs on it, so it does not pay for a goroutine at each call.
func Parallel(ctx context.Context, workers, count int, do func(ctx context.Context, i int) error) error {
	numbers := make(chan int, count)
	for i := range count {
		numbers <- i
	}
	close(numbers)
	group, ctx := errgroup.WithContext(ctx)
	for range workers {
		group.Go(func() error {
			for i := range numbers {
				if err := ctx.Err(); err != nil {
					return err
				}
				if err := do(ctx, i); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}
