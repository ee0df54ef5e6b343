package engine

import (
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/understudy/understudy/pkg/catalog"
	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/policy"
	"github.com/understudy/understudy/pkg/state"
	"github.com/understudy/understudy/pkg/work"
)

const (
	// tick is how often rules are checked against discovery, which is asked again only while one of
	// them waits for a kind.
	tick = time.Second
	// longWait is how old a backlog has to be to show in the state. A restart's own is gone by then.
	longWait = 30 * time.Second
)

// survey finds the kinds that have targets or TTLs, among those that the account may read now.
func (e *Engine) survey(ctx context.Context) error {
	if err := e.client.Rediscover(ctx, tick); err != nil {
		return err
	}
	rights, err := e.client.Rights(ctx)
	if err != nil {
		return err
	}
	if e.ttl != nil {
		for _, feed := range e.ttl.Survey(ctx, rights) {
			if e.dryRun {
				feed.Await(ctx)
			}
		}
	}
	if e.generate != nil {
		e.generate.Survey(ctx, rights)
	}
	return nil
}

func (e *Engine) keepSurveying(ctx context.Context) {
	surveyedAt := time.Now()
	for cluster.Sleep(ctx, min(tick, e.config.SurveyInterval)) == nil {
		var err error
		if time.Since(surveyedAt) >= e.config.SurveyInterval {
			surveyedAt, err = time.Now(), e.survey(ctx)
		}
		if e.triggers != nil && e.triggers.Refresh(ctx) && err == nil {
			err = e.client.Rediscover(ctx, 2*tick)
		}
		if err != nil && ctx.Err() == nil {
			e.log.Warn("cannot look for new kinds and rights", zap.Error(err))
		}
	}
}

func (e *Engine) keepScanning(ctx context.Context) {
	for cluster.Sleep(ctx, e.config.ScanInterval) == nil {
		e.triggers.Rescan()
		if e.generate != nil {
			e.generate.Rescan()
		}
	}
}

// recordQueue adds to the state the firings that a restart would lose, and the backlogs.
func (e *Engine) recordQueue(snapshot *state.Snapshot) {
	needs := map[catalog.RuleID]policy.Reads{}
	e.runner.Debts(func(unit work.Unit, firing *work.Firing) {
		if firing.Look {
			return
		}
		if firing.OneOff() {
			snapshot.Rule(unit.Rule.Value()).Unstored++
			return
		}
		var kept work.Kept
		if firing.Request != nil {
			reads, known := needs[unit.Rule]
			if _, rule := e.catalog.Rule(unit.Rule); !known && rule != nil {
				reads = e.catalog.Needs(rule)
				needs[unit.Rule] = reads
			}
			kept = work.Keep(*firing.Request, reads)
		}
		// Admission makes a request for a classic rule only if it matches.
		classic := unit.Rule.Value().Rule != ""
		snapshot.Owe(unit, kept, firing.Occasion == policy.Repair || firing.Served || firing.Claim != nil && classic)
	})
	backlogs := e.runner.Backlogs()
	for _, p := range e.catalog.Policies() {
		for _, rule := range p.Rules {
			if backlog := backlogs[rule.ID.Value().String()]; backlog.Waiting > 0 && time.Since(backlog.Oldest) > longWait {
				health := &snapshot.Rule(rule.ID.Value()).Health
				health.Waiting = backlog.Waiting
				health.Began(backlog.Oldest)
			}
		}
	}
}
