package generate

import (
	"errors"
	"slices"
	"time"

	"github.com/understudy/understudy/pkg/policy"
	"github.com/understudy/understudy/pkg/queue"
	"github.com/understudy/understudy/pkg/report"
	"github.com/understudy/understudy/pkg/work"
)

// blindRecheck is how often a target is read if its kind cannot be listed.
const blindRecheck = 10 * time.Second

// conclude reports the run, and arranges for the next.
func (r *run) conclude(repairs bool, err error) {
	job, unit := r.job, r.job.Unit
	failed := err != nil && !work.IsNotice(err) && !errors.As(err, new(queue.Later)) && !errors.Is(err, work.ErrLookAgain)
	shown := r.fired
	for _, p := range r.passes {
		if shown == nil || shown.Verdict != policy.Applies {
			shown = p
		}
	}
	if shown != nil {
		r.Reporter.Ran(report.Run{Job: job, Began: r.reader.Now(), Outcome: shown.Outcome, Changes: r.changes, Failed: failed})
	}
	// A vacant target does not count: it can go at any moment, and its owner is not told.
	serves := slices.ContainsFunc(r.ledger.of(unit, nil, ""), func(e *entry) bool { return r.repairable(e) && !e.vacant })
	if job.Firing.OneOff() {
		if _, stands := r.stand(unit); !failed && !serves && !stands {
			r.Lookup.Forget(unit)
		}
		return
	}
	var next *standing
	if repairs && !serves && shown != nil && r.stands(shown) {
		next = r.standingFor(shown)
	}
	r.setStanding(unit, next)
	// What the rule has read may yet make it render an object that has only labels.
	waits := slices.ContainsFunc(r.held, func(e *entry) bool { return e.trust == inherited && !e.gone() })
	if !failed && (!repairs || !serves && !waits && next == nil) {
		r.Lookup.Forget(unit)
		return
	}
	r.reader.Commit()
	if expires := r.reader.Expires(); !expires.IsZero() {
		r.Runner.AddAfter(unit, time.Until(expires))
	}
	if r.recheck {
		r.Runner.AddAfter(unit, blindRecheck)
	}
}

// stands is whether a pass that has left the unit without targets may call for some later.
func (r *run) stands(p *pass) bool {
	_, stood := r.stand(r.job.Unit)
	switch {
	case p.request.Lacks(r.reads), slices.ContainsFunc(r.order, func(w *want) bool { return w.once }):
		return false
	case p != r.fired && !stood && !slices.ContainsFunc(r.held, r.repairable):
		return false // Only labels spoke for it.
	case !p.complete:
		return p != r.fired || p.Verdict == policy.Applies && len(p.Targets) > 0
	case p.Verdict == policy.Unmatched:
		return p != r.fired && r.reader.Depends()
	case p.Verdict == policy.Unmet:
		return r.reader.Depends()
	}
	return true
}
