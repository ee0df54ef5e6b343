// Package engine puts the controller together. The leader runs it for good, and `plan` runs it once
// with a writer that only records.
package engine

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/understudy/understudy/pkg/catalog"
	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/generate"
	"github.com/understudy/understudy/pkg/lookup"
	"github.com/understudy/understudy/pkg/metrics"
	"github.com/understudy/understudy/pkg/mutate"
	"github.com/understudy/understudy/pkg/outbound"
	"github.com/understudy/understudy/pkg/queue"
	"github.com/understudy/understudy/pkg/report"
	"github.com/understudy/understudy/pkg/requests"
	"github.com/understudy/understudy/pkg/settings"
	"github.com/understudy/understudy/pkg/state"
	"github.com/understudy/understudy/pkg/trigger"
	"github.com/understudy/understudy/pkg/ttl"
	"github.com/understudy/understudy/pkg/work"
)

// Engine is the controller's parts, connected. Those of a controller that is off are nil.
type Engine struct {
	config  Config
	client  *cluster.Client
	log     *zap.Logger
	metrics *metrics.Metrics
	dryRun  bool
	// resumes is whether the last leader ran standalone.
	resumes bool
	started atomic.Bool

	catalog  *catalog.Catalog
	reporter *report.Reporter
	statuses *report.Statuses
	runner   *work.Runner
	state    *state.Store

	triggers  *trigger.Manager
	generate  *generate.Reconciler
	ttl       *ttl.Manager
	scheduler *ttl.Scheduler
}

// New makes an engine, to be run once.
func New(config Config, client *cluster.Client, log *zap.Logger, m *metrics.Metrics) *Engine {
	return &Engine{config: config, client: client, log: log, metrics: m}
}

// persist retries a step of the start-up until it works. A dry run has a user waiting, and gives up.
func (e *Engine) persist(ctx context.Context, step func(context.Context) error) error {
	var told string
	return wait.PollUntilContextCancel(ctx, cluster.RetryInterval, true, func(ctx context.Context) (bool, error) {
		err := step(ctx)
		if err == nil || e.dryRun {
			return true, err
		}
		if err.Error() != told && ctx.Err() == nil {
			told = err.Error()
			e.log.Error("cannot start yet; retrying", zap.Error(err))
		}
		return false, nil
	})
}

// start reads what the rules need before any of them runs. Watches last until ctx ends.
func (e *Engine) start(ctx context.Context) error {
	config, client := e.config, e.client
	calls, err := outbound.New(config.Outbound)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, calls.Close)
	if err := e.persist(ctx, func(ctx context.Context) error { return client.Rediscover(ctx, 0) }); err != nil {
		return err
	}
	current, err := settings.Follow(ctx, config.Settings, client, e.log, e.metrics)
	if err != nil {
		return err
	}
	e.catalog = catalog.New(catalog.Config{
		Controllers: config.Controllers, Standalone: config.Standalone, Options: config.Compile,
		Exceptions: config.Exceptions, ExceptionNamespace: config.ExceptionNamespace, Proposed: config.Proposed,
	}, client, e.log)
	reporting := config.Report
	reporting.Client, reporting.Catalog, reporting.Settings, reporting.Silent = client, e.catalog, current, e.dryRun
	reporting.Busy = func() bool { return e.runner.Waiting() }
	e.reporter = report.New(reporting, e.log, e.metrics)
	if !e.dryRun {
		e.statuses = report.NewStatuses(client, e.catalog, config.Standalone, e.log, e.metrics)
	}
	e.runner = work.NewRunner(work.Config{
		Workers: config.Workers, Once: e.dryRun, Client: client, Catalog: e.catalog, Settings: current, Observe: e.reporter.Observe,
	}, e.log, e.metrics)
	lookups := lookup.NewStore(ctx, lookup.Config{
		Client: client, Settings: current, Outbound: calls, Namespace: config.Settings.Namespace, PullSecrets: config.PullSecrets, DryRun: e.dryRun,
		Wake: func(unit work.Unit) { e.runner.Add(unit, queue.Bulk) },
	})
	helpers := work.NewHelpers(ctx, config.Workers, e.log)

	if config.Controllers.Generate || config.Controllers.Mutate {
		if err := e.persist(ctx, e.loadState); err != nil {
			return err
		}
		e.startRules(ctx, current, lookups, helpers)
	}
	if config.Controllers.Cleanup {
		e.ttl = ttl.NewManager(ctx, ttl.ManagerConfig{Client: client, Reporter: e.reporter, Workers: config.Workers, Once: e.dryRun}, e.log, e.metrics)
		e.scheduler = ttl.NewScheduler(ctx, ttl.SchedulerConfig{
			Client: client, Catalog: e.catalog, Settings: current, Lookup: lookups, Helpers: helpers, Reporter: e.reporter,
			Statuses: e.statuses, ProtectManaged: config.ProtectManaged,
		}, e.log, e.metrics)
	}
	if err := e.persist(ctx, e.survey); err != nil {
		return err
	}
	return e.catalog.Start(ctx)
}

func (e *Engine) loadState(ctx context.Context) (err error) {
	if e.state, err = state.Load(ctx, e.client, e.config.Settings.Namespace, e.log); err != nil {
		return err
	}
	if e.resumes = e.state.Standalone; e.dryRun {
		return nil
	}
	return e.state.Claim(ctx, e.config.Standalone)
}

func (e *Engine) startRules(ctx context.Context, current *settings.Store, lookups *lookup.Store, helpers *work.Helpers) {
	config, runner := e.config, e.runner
	runner.Holds, runner.Forget = func(work.Unit) bool { return false }, lookups.Forget
	if config.Controllers.Generate {
		e.generate = generate.New(ctx, generate.Config{
			Client: e.client, Catalog: e.catalog, Lookup: lookups, Runner: runner, Helpers: helpers, Reporter: e.reporter,
			Key: e.state.Key, TagSources: !config.Standalone, DryRun: e.dryRun,
		}, e.log, e.metrics)
		runner.Generate, runner.Holds = e.generate, e.generate.MayHold
	}
	if config.Controllers.Mutate {
		runner.Mutate = mutate.New(ctx, mutate.Config{
			Client: e.client, Catalog: e.catalog, Settings: current, Lookup: lookups, Runner: runner, Helpers: helpers, Reporter: e.reporter,
		})
	}
	e.triggers = trigger.New(ctx, trigger.Config{
		Client: e.client, Catalog: e.catalog, Runner: runner, Reporter: e.reporter, Generate: e.generate, Standalone: config.Standalone, Stored: e.state.Loaded,
		Resumes: e.resumes,
	})
	runner.Cache = e.triggers.Cache
	e.state.From(e.triggers.Record)
	e.state.From(e.recordQueue)
	if e.generate != nil {
		if !config.Standalone {
			e.state.From(e.generate.RecordServed)
		}
		e.state.From(e.generate.Owe)
	}
	e.state.From(e.reporter.Summarize)
}

// Started is whether the engine has read what it needs, and is at work.
func (e *Engine) Started() bool { return e.started.Load() }

// Run works until ctx ends. If handOver then says so, the state is saved for the next leader.
func (e *Engine) Run(ctx context.Context, handOver func() bool) error {
	if err := e.start(ctx); err != nil {
		return fmt.Errorf("starting: %w", err)
	}
	var running sync.WaitGroup
	parts := []func(context.Context){e.reporter.Run, e.statuses.Run, e.keepSurveying}
	if e.ttl != nil {
		parts = append(parts, e.ttl.Run)
	}
	if e.triggers != nil {
		// Requests that an admission controller has left are worked off in either way to run.
		intake := requests.New(requests.Config{
			Client: e.client, Catalog: e.catalog, Controllers: e.config.Controllers, Runner: e.runner, Generate: e.generate, State: e.state,
			Namespace: e.config.Settings.Namespace, Workers: e.config.Workers,
			Self: "system:serviceaccount:" + e.config.Settings.Namespace + ":" + e.config.ServiceAccount,
		}, e.log, e.metrics)
		parts = append(parts, e.runner.Run, e.state.Run, intake.Run, e.keepScanning)
	}
	for _, part := range parts {
		running.Go(func() { part(ctx) })
	}
	e.started.Store(true)
	e.log.Info("started", zap.Int("policies", len(e.catalog.Policies())), zap.Bool("standalone", e.config.Standalone))
	running.Wait()
	if e.state == nil || !handOver() {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	if err := e.state.Save(ctx); err != nil {
		e.log.Warn("cannot save the state", zap.Error(err))
	}
	return nil
}
