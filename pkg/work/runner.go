package work

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"
	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/apimachinery/pkg/util/cache"

	"github.com/understudy/understudy/pkg/catalog"
	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/metrics"
	"github.com/understudy/understudy/pkg/policy"
	"github.com/understudy/understudy/pkg/queue"
	"github.com/understudy/understudy/pkg/settings"
)

const (
	// oneOffTimeout is how long a mutation or a CONNECT is retried.
	oneOffTimeout = time.Hour
	// maxFirings bounds what one failing unit holds of firings that no UpdateRequest stands behind.
	maxFirings = 100
	// maxChain is how many Own firings of one unit may follow each other within chainPause.
	maxChain   = 10
	chainPause = 10 * time.Second
	// spareWorkers keep healthy rules moving while the writes of up to sixteen others hang.
	spareWorkers = 64
	// cacheLag is a pause long enough for a watch to catch up with the API server.
	cacheLag = 250 * time.Millisecond
)

// Reconciler does the work of one type of rule.
type Reconciler interface {
	Reconcile(ctx context.Context, job *Job) error
}

// Observer hears how each run of a unit ended. Nil means that the unit is well.
type Observer func(unit Unit, err error)

// Config connects a Runner.
type Config struct {
	Workers int
	// Once turns retries off, for a dry run.
	Once     bool
	Client   *cluster.Client
	Catalog  *catalog.Catalog
	Settings *settings.Store
	Observe  Observer
}

// Runner queues units, establishes each one's trigger and hands it to a Reconciler.
type Runner struct {
	*queue.Queue[Unit]
	// Generate also gets the units of rules that have gone. Either is nil if its controller is off.
	Generate, Mutate Reconciler
	// Cache finds the watch of a rule's triggers, or nil.
	Cache func(Unit) *cluster.Subscription
	// Holds is whether a unit may have anything to repair.
	Holds func(Unit) bool
	// Forget is told of a unit that has neither a firing nor anything to repair.
	Forget func(Unit)

	config Config
	log    *zap.Logger

	chains *cache.Expiring

	mu      sync.Mutex
	firings map[Unit][]*Firing
	// mostFirings is the size that the map has grown to.
	mostFirings int
}

// NewRunner makes a Runner. Its exported fields have to be set before it runs.
func NewRunner(config Config, log *zap.Logger, m *metrics.Metrics) *Runner {
	r := &Runner{config: config, log: log, chains: cache.NewExpiring(), firings: map[Unit][]*Firing{}}
	r.Queue = queue.New(queue.Config[Unit]{
		Name: "work", Workers: config.Workers, Spare: spareWorkers, Once: config.Once, Handle: r.handle,
		Group: func(unit Unit) string { return unit.Rule.Value().String() },
	}, log, m)
	return r
}

// handle runs each of a unit's firings in order or, if none gets to run, repairs the unit.
func (r *Runner) handle(ctx context.Context, unit Unit) error {
	r.mu.Lock()
	firings := slices.Clone(r.firings[unit])
	for _, firing := range firings {
		if firing.running = true; firing.Done == nil {
			firing.Done = &sync.Map{}
		}
	}
	r.mu.Unlock()
	defer func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		for _, firing := range firings {
			firing.running = false
		}
	}()

	var failure error
	var pause queue.Later
	repaired := false
	note := func(err error) (later bool) {
		var wanted queue.Later
		if later = errors.As(err, &wanted); later && (pause == 0 || wanted < pause) {
			pause = wanted
		} else if !later && err != nil && (failure == nil || IsNotice(failure)) {
			failure = err
		}
		return later
	}
	for _, firing := range firings {
		ran, err := r.run(ctx, unit, firing)
		if ctx.Err() != nil {
			return nil
		}
		repaired = repaired || ran && !firing.OneOff()
		if !note(err) {
			r.conclude(unit, firing, err)
		}
	}
	if !repaired && r.Holds(unit) {
		_, err := r.run(ctx, unit, nil)
		note(err)
	} else if len(firings) == 0 {
		r.Forget(unit)
	}
	if ctx.Err() != nil {
		return nil
	}
	if failure != nil || pause == 0 {
		r.config.Observe(unit, failure)
	}
	if failure != nil && !IsNotice(failure) {
		if pause != 0 && !r.config.Once {
			r.AddAfter(unit, time.Duration(pause))
		}
		return failure
	}
	if pause != 0 {
		return pause
	}
	return nil
}

// conclude settles a firing, or leaves it for the next try.
func (r *Runner) conclude(unit Unit, firing *Firing, err error) {
	_, rule := r.config.Catalog.Rule(unit.Rule)
	oneOff := firing.Operation() == admissionv1.Connect || rule != nil && rule.Mutate != nil
	final := err == nil || IsNotice(err) || r.config.Once || firing.Look && queue.IsStuck(err)
	if !final && oneOff && time.Since(firing.At) > oneOffTimeout && !errors.Is(err, catalog.ErrPaused) {
		final, err = true, fmt.Errorf("gave up after %s: %w", oneOffTimeout, err)
		r.config.Observe(unit, Notice(err))
	}
	if !final || r.Withdraw(unit, firing) {
		firing.report(Result{Err: err, Final: final})
	}
}

// run does one job, and says whether it reached a Reconciler.
func (r *Runner) run(ctx context.Context, unit Unit, firing *Firing) (ran bool, err error) {
	job := &Job{Unit: unit, Firing: firing}
	job.Policy, job.Rule = r.config.Catalog.Rule(unit.Rule)
	reconciler := r.Generate
	switch {
	case job.Policy != nil && job.Policy.Err != nil:
		return false, idle(firing, fmt.Errorf("the policy is invalid: %w", job.Policy.Err))
	case job.Rule == nil && firing != nil:
		// The request may be ahead of the watch that would have brought its rule.
		current, err := r.config.Catalog.Confirm(ctx, unit.Rule.Value().Policy, job.Policy)
		if err == nil && !current {
			err = queue.Later(cacheLag)
		}
		return false, err
	case job.Rule == nil:
	case job.Rule.Idle != nil:
		return false, idle(firing, job.Rule.Idle)
	case job.Rule.Mutate != nil:
		reconciler = r.Mutate
	}
	if firing != nil && firing.Served && job.Rule.Reads.Any(policy.RequestFields&^policy.Operation) && !job.Rule.OnExisting {
		if r.Holds(unit) {
			return false, nil
		}
		return false, ErrRequestLost
	}
	if firing != nil && r.loops(unit, firing) {
		return false, Notice(fmt.Errorf("stopped a loop: this controller's own writes fired the rule %d times in a row", maxChain))
	}
	if reconciler == nil {
		return false, nil
	}
	err = queue.Guard(r.log, func() error {
		for {
			if job.Rule != nil {
				if moot, err := r.establish(ctx, job); moot || err != nil {
					return err
				}
			}
			ran = true
			err := reconciler.Reconcile(ctx, job)
			if !errors.Is(err, ErrLookAgain) {
				return err
			}
			if job.Fresh {
				return queue.Later(cacheLag)
			}
			job.Fresh = true
		}
	})
	return ran, err
}

// loops counts the firings of a unit that follow from this controller's writes with no pause and no
// one else's request in between.
func (r *Runner) loops(unit Unit, firing *Firing) bool {
	if !firing.Own {
		if !firing.StandsIn() {
			r.chains.Delete(unit)
		}
		return false
	}
	if firing.link == 0 {
		previous, _ := r.chains.Get(unit)
		length, _ := previous.(int32)
		firing.link = length + 1
		r.chains.Set(unit, firing.link, chainPause)
	}
	return firing.link > maxChain
}

// idle keeps a firing for when its rule can run again. A repair is queued anew at that time.
func idle(firing *Firing, why error) error {
	if firing == nil {
		return nil
	}
	return queue.Stuck(why)
}
