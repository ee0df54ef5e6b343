package engine

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/understudy/understudy/pkg/catalog"
	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/report"
	"github.com/understudy/understudy/pkg/work"
)

const idleCheck = 20 * time.Millisecond

// DryRun is how one pass of the engine ended, for the policies in its scope.
type DryRun struct {
	Policies []*catalog.Policy
	Problems []report.Problem
}

// Scope picks the policies that a dry run is about. Nil picks them all, and the TTLs too.
type Scope func(catalog.ID) bool

// Has is whether a policy is in scope.
func (s Scope) Has(id catalog.ID) bool { return s == nil || s(id) }

// scoped passes over the jobs of the policies that are out of scope.
type scoped struct {
	work.Reconciler
	scope Scope
}

func (s scoped) Reconcile(ctx context.Context, job *work.Job) error {
	if !s.scope.Has(job.Unit.Rule.Value().Policy) {
		return nil
	}
	return s.Reconciler.Reconcile(ctx, job)
}

// DryRun does once what a controller that started now would do: the rules, then the TTLs that have
// passed, then the next run of each scheduled policy. Generate rules run even if they are out of scope,
// as they decide which names are taken. The client's Writer has to be one that only records; nothing
// else is written.
func (e *Engine) DryRun(ctx context.Context, scope Scope) (*DryRun, error) {
	e.dryRun = true
	var running sync.WaitGroup
	defer running.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	if err := e.start(ctx); err != nil {
		return nil, err
	}
	if e.triggers != nil {
		if e.runner.Mutate != nil {
			e.runner.Mutate = scoped{e.runner.Mutate, scope}
		}
		running.Go(func() { e.runner.Run(ctx) })
		if err := drain(ctx, e.rulesIdle); err != nil {
			return nil, err
		}
		e.triggers.Refresh(ctx)
	}
	policies := slices.DeleteFunc(e.catalog.Policies(), func(p *catalog.Policy) bool { return !scope.Has(p.ID) })
	slices.SortFunc(policies, func(a, b *catalog.Policy) int { return cmp.Compare(a.ID.String(), b.ID.String()) })
	if e.ttl != nil && scope == nil {
		running.Go(func() { e.ttl.Run(ctx) })
		if err := drain(ctx, e.ttl.Idle); err != nil {
			return nil, err
		}
	}
	if e.scheduler != nil {
		e.scheduler.RunNow(ctx, policies)
	}
	problems := slices.DeleteFunc(e.reporter.Problems(), func(p report.Problem) bool { return !scope.Has(p.Rule.Value().Policy) })
	return &DryRun{Policies: policies, Problems: problems}, ctx.Err()
}

// drain returns once a queue has been idle twice with no run in between.
func drain(ctx context.Context, isIdle func() (idle bool, activity uint64)) error {
	for quiet, last := false, uint64(0); ; {
		if err := cluster.Sleep(ctx, idleCheck); err != nil {
			return err
		}
		idle, activity := isIdle()
		if idle && quiet && activity == last {
			return nil
		}
		quiet, last = idle, activity
	}
}

func (e *Engine) rulesIdle() (bool, uint64) {
	settled := !e.client.Listing() && e.triggers.Settled()
	idle, activity := e.runner.Idle()
	return settled && idle, activity
}
