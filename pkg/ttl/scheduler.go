package ttl

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/understudy/understudy/pkg/catalog"
	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/lookup"
	"github.com/understudy/understudy/pkg/metrics"
	"github.com/understudy/understudy/pkg/queue"
	"github.com/understudy/understudy/pkg/report"
	"github.com/understudy/understudy/pkg/settings"
	"github.com/understudy/understudy/pkg/work"
)

// retryPauses follow a run that failed. They are few and short, so that nothing is deleted far from its slot.
var retryPauses = []time.Duration{time.Second, 4 * time.Second, 15 * time.Second}

// SchedulerConfig connects a Scheduler.
type SchedulerConfig struct {
	Client   *cluster.Client
	Catalog  *catalog.Catalog
	Settings *settings.Store
	Lookup   *lookup.Store
	Helpers  *work.Helpers
	Reporter *report.Reporter
	// Statuses is nil in a dry run, in which nothing runs until RunNow.
	Statuses *report.Statuses
	// ProtectManaged spares objects that are labelled as managed by Kyverno.
	ProtectManaged bool
}

// Scheduler runs the policies that delete on a schedule.
type Scheduler struct {
	SchedulerConfig
	log     *zap.Logger
	metrics *metrics.Metrics

	mu    sync.Mutex
	loops map[catalog.ID]context.CancelFunc
}

// NewScheduler makes a Scheduler that works until ctx ends. The catalog must not have started yet, and
// Statuses must be following it already.
func NewScheduler(ctx context.Context, config SchedulerConfig, log *zap.Logger, m *metrics.Metrics) *Scheduler {
	s := &Scheduler{SchedulerConfig: config, log: log, metrics: m, loops: map[catalog.ID]context.CancelFunc{}}
	if config.Statuses != nil {
		config.Catalog.Listen(catalog.Listener{Policy: func(before, after *catalog.Policy) { s.policyChanged(ctx, before, after) }})
	}
	return s
}

func (s *Scheduler) policyChanged(ctx context.Context, before, after *catalog.Policy) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if before != nil && s.loops[before.ID] != nil {
		s.loops[before.ID]()
		delete(s.loops, before.ID)
	}
	if after == nil || after.Compiled.Delete == nil || after.Paused {
		return
	}
	ctx, s.loops[after.ID] = context.WithCancel(ctx)
	go s.loop(ctx, after, s.Statuses.LastRun(after.ID))
}

// loop runs a policy at the first slot after its last run. Slots that were missed make one run.
func (s *Scheduler) loop(ctx context.Context, p *catalog.Policy, last time.Time) {
	// A status that was restored with its policy may be older than the policy is.
	if last.Before(p.Created()) {
		last = p.Created()
	}
	for {
		slot := p.Compiled.Delete.Schedule.Next(last)
		if slot.IsZero() {
			return
		}
		for time.Until(slot) > 0 {
			if cluster.Sleep(ctx, min(time.Until(slot), time.Minute)) != nil {
				return
			}
		}
		last = time.Now()
		err := s.run(ctx, p)
		for _, pause := range retryPauses {
			if err == nil || work.IsNotice(err) || queue.IsStuck(err) || cluster.Sleep(ctx, pause) != nil {
				break
			}
			err = s.run(ctx, p)
		}
		if ctx.Err() != nil {
			return
		}
		if err == nil || work.IsNotice(err) {
			s.Statuses.Executed(p.ID, p.Meta.UID, last)
		}
	}
}

// RunNow runs those of the policies that are scheduled, for a dry run.
func (s *Scheduler) RunNow(ctx context.Context, policies []*catalog.Policy) {
	for _, p := range policies {
		if p.Compiled.Delete != nil && !p.Paused {
			_ = s.run(ctx, p) // The Reporter has it.
		}
	}
}

func (s *Scheduler) run(ctx context.Context, p *catalog.Policy) error {
	err := queue.Guard(s.log, func() error { return (&sweep{Scheduler: s, policy: p, rule: p.Compiled.Delete}).run(ctx) })
	if ctx.Err() == nil && !errors.Is(err, errOutdated) {
		s.Reporter.Observe(work.Unit{Rule: p.WholeRule()}, err)
	}
	return err
}
