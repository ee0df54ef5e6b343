package work

import (
	"context"
	"errors"
	"sync"

	"go.uber.org/zap"

	"github.com/understudy/understudy/pkg/queue"
)

// maxErrors is how many of a fan-out's errors are kept.
const maxErrors = 3

// Helpers are goroutines that all units share, for those that have many objects to write. They last, as
// a new one would have to grow its stack to the depth of a request.
type Helpers struct {
	// idle is unbuffered, so a send succeeds at once only if a helper is waiting.
	idle chan func()
	log  *zap.Logger
}

// NewHelpers makes a pool that works until ctx ends.
func NewHelpers(ctx context.Context, count int, log *zap.Logger) *Helpers {
	h := &Helpers{idle: make(chan func()), log: log}
	for range count {
		go func() {
			for {
				select {
				case <-ctx.Done():
					return
				case task := <-h.idle:
					task()
				}
			}
		}()
	}
	return h
}

// FanOut runs the tasks of one unit.
type FanOut struct {
	helpers *Helpers
	running sync.WaitGroup

	mu      sync.Mutex
	errs    []error
	notices []error
	later   error
}

// FanOut begins a set of tasks.
func (h *Helpers) FanOut() *FanOut { return &FanOut{helpers: h} }

// Go runs a task on a helper if one is idle, and on the caller otherwise. So nothing waits for a
// helper, and a caller that reads pages goes no faster than they are worked off.
func (f *FanOut) Go(task func() error) {
	f.running.Add(1)
	run := func() {
		defer f.running.Done()
		f.Do(task)
	}
	select {
	case f.helpers.idle <- run:
	default:
		run()
	}
}

// Share is Go, but keeps the last task for the caller, who would only wait.
func (f *FanOut) Share(last bool, task func() error) {
	if last {
		f.Do(task)
	} else {
		f.Go(task)
	}
}

// Do runs a task on the caller.
func (f *FanOut) Do(task func() error) { f.Note(queue.Guard(f.helpers.log, task)) }

// Note adds an error, which may be nil, to the result.
func (f *FanOut) Note(err error) {
	if err == nil {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	var later queue.Later
	switch {
	case errors.Is(err, ErrLookAgain), errors.As(err, &later) && f.later == nil:
		f.later = err
	case later != 0:
	case IsNotice(err):
		f.notices = append(f.notices, err)[:min(len(f.notices)+1, maxErrors)]
	case len(f.errs) < maxErrors:
		f.errs = append(f.errs, err)
	case !queue.IsStuck(err):
		f.errs[maxErrors-1] = err
	}
}

// Wait returns the first few errors. A wish to run again is returned only if nothing failed, since a
// failure is retried anyway.
func (f *FanOut) Wait() error {
	f.running.Wait()
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.later != nil && (errors.Is(f.later, ErrLookAgain) || len(f.errs) == 0 || queue.IsStuck(errors.Join(f.errs...))) {
		return f.later
	}
	if len(f.errs) > 0 {
		return errors.Join(f.errs...)
	}
	return Notice(errors.Join(f.notices...))
}
