package engine

import (
	"context"
	"sync"
	"time"

	"github.com/understudy/understudy/pkg/catalog"
	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/report"
)

const idleCheck = 20 * time.Millisecond

// DryRun is how one pass of the engine ended.
type DryRun struct {
	Policies []*catalog.Policy
	Problems []report.Problem
}

// DryRun does once what a controller that started now would do, with every scheduled policy due. The
// client's Writer has to be one that only records; nothing else is written.
func (e *Engine) DryRun(ctx context.Context) (*DryRun, error) {
	e.dryRun = true
	var running sync.WaitGroup
	defer running.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	if err := e.start(ctx); err != nil {
		return nil, err
	}
	if e.triggers != nil {
		running.Go(func() { e.runner.Run(ctx) })
	}
	if e.ttl != nil {
		running.Go(func() { e.ttl.Run(ctx) })
		e.scheduler.RunAll(ctx)
	}
	for quiet, last := false, uint64(0); ; {
		if err := cluster.Sleep(ctx, idleCheck); err != nil {
			return nil, err
		}
		idle, activity := e.idle()
		if idle && quiet && activity == last {
			break
		}
		quiet, last = idle, activity
	}
	if e.triggers != nil {
		e.triggers.Refresh(ctx)
	}
	return &DryRun{Policies: e.catalog.Policies(), Problems: e.reporter.Problems()}, nil
}

func (e *Engine) idle() (bool, uint64) {
	settled := e.triggers == nil || e.triggers.Settled()
	idle, activity := e.runner.Idle()
	if e.ttl != nil {
		expired, deletions := e.ttl.Idle()
		idle, activity = idle && expired, activity+deletions
	}
	return settled && idle, activity
}
