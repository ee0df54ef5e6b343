// Package generate makes a trigger's targets equal to what its rule renders.
package generate

import (
	"context"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/understudy/understudy/pkg/catalog"
	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/lookup"
	"github.com/understudy/understudy/pkg/metrics"
	"github.com/understudy/understudy/pkg/queue"
	"github.com/understudy/understudy/pkg/report"
	"github.com/understudy/understudy/pkg/work"
)

// Config connects a Reconciler.
type Config struct {
	Client   *cluster.Client
	Catalog  *catalog.Catalog
	Lookup   *lookup.Store
	Runner   *work.Runner
	Helpers  *work.Helpers
	Reporter *report.Reporter
	// Key seals records.
	Key string
	// TagSources labels the sources of classic clones, so that Kyverno's admission controller reports
	// their changes.
	TagSources bool
	// DryRun means that the account may have no right to write at all.
	DryRun bool
}

// Reconciler is the one reconciler of generate rules, of whatever policy kind.
type Reconciler struct {
	Config
	log    *zap.Logger
	ledger *ledger
	kinds  *kinds
	// tagged remembers the sources that have been tagged, or tried.
	tagged *cache.Expiring
	// removed has the rules that have gone while this process watched.
	removed *cache.Expiring

	// memory guards standing, and makes a look at tagged one step with the mark that follows.
	memory   sync.Mutex
	standing map[work.Unit]standing
}

// New makes a Reconciler whose watches run until ctx ends. The catalog must not have started yet.
func New(ctx context.Context, config Config, log *zap.Logger, m *metrics.Metrics) *Reconciler {
	g := &Reconciler{Config: config, log: log, tagged: cache.NewExpiring(), removed: cache.NewExpiring(), standing: map[work.Unit]standing{}}
	g.ledger = newLedger(sealer{[]byte(config.Key)}, config.Runner.Add)
	g.kinds = &kinds{ctx: ctx, client: config.Client, ledger: g.ledger, followed: map[schema.GroupKind]*kindFeed{}, surveyed: sets.New[schema.GroupKind]()}
	config.Catalog.Listen(catalog.Listener{Policy: g.policyChanged, Exceptions: func(p *catalog.Policy) { g.Revisit(p.ID) }})
	m.Targets.From(func(emit metrics.Emit) { emit(float64(g.ledger.targets.Load())) })
	m.Leftovers.From(func(emit metrics.Emit) { emit(float64(g.ledger.leftovers.Load())) })
	return g
}

// Survey finds the targets in kinds that have become readable, and stops watching those that have none.
func (g *Reconciler) Survey(ctx context.Context, rights *cluster.Rights) {
	verbs, patience := []string{"update", "delete"}, surveyPatience
	if g.DryRun {
		verbs, patience = []string{"list"}, time.Minute // No later survey makes up for this one.
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	g.kinds.survey(ctx, rights, verbs)
	wanted := sets.New[schema.GroupKind]()
	for _, p := range g.Catalog.Policies() {
		for _, rule := range p.Compiled.Generate {
			for _, kind := range rule.Kinds {
				wanted.Insert(kind.GroupKind())
			}
		}
	}
	g.kinds.tidy(wanted)
}

// Rescan looks at every target again, for changes that no watch shows, such as a service's replies.
func (g *Reconciler) Rescan() {
	g.kinds.resurvey()
	for _, p := range g.Catalog.Policies() {
		g.Revisit(p.ID)
	}
}

// Prepare returns once the targets of the kinds that a rule names are known.
func (g *Reconciler) Prepare(ctx context.Context, rule *catalog.Rule) {
	for _, kind := range rule.Generate.Kinds {
		if resource, served := g.Client.Served().ForKind(kind); served {
			g.kinds.follow(resource).feed.Await(ctx)
		}
	}
}

// Holds is whether a unit has anything to repair. The trigger's UID finds the objects that Kyverno made.
func (g *Reconciler) Holds(unit work.Unit, trigger types.UID) bool {
	_, rule := g.Catalog.Rule(unit.Rule)
	_, stands := g.stand(unit)
	return stands || len(g.ledger.of(unit, rule, trigger)) > 0
}

// Repairs is whether a unit has a target from whose record it can be rendered again.
func (g *Reconciler) Repairs(unit work.Unit, rule *catalog.Rule) bool {
	return slices.ContainsFunc(g.ledger.of(unit, nil, ""), func(e *entry) bool { return e.repairable(rule.Reads) })
}

// MayHold is Holds for a trigger that has not been read yet.
func (g *Reconciler) MayHold(unit work.Unit) bool {
	var uid types.UID
	if cache := g.Runner.Cache(unit); cache != nil {
		if object := cache.Get(unit.Trigger.Namespace, unit.Trigger.Name); object != nil {
			uid = object.UID
		}
	}
	return g.Holds(unit, uid)
}

// Inherits is whether the trigger has objects that Kyverno made for the rule.
func (g *Reconciler) Inherits(rule *catalog.Rule, trigger types.UID) bool {
	return len(g.ledger.of(work.Unit{}, rule, trigger)) > 0
}

// Served finds by its UID a trigger for which an object was generated. Kyverno names a trigger that way
// when one of its targets or sources changes.
func (g *Reconciler) Served(rule catalog.RuleID, trigger types.UID) (cluster.Ref, bool) {
	return g.ledger.triggerOf(rule, trigger)
}

// Revisit queues every unit of a policy that has something to repair.
func (g *Reconciler) Revisit(id catalog.ID) {
	g.revisit(func(rule catalog.RuleID) bool { return rule.Value().Policy == id })
}

// RevisitRule is Revisit for one rule.
func (g *Reconciler) RevisitRule(id catalog.RuleID) {
	g.revisit(func(rule catalog.RuleID) bool { return rule == id })
}

func (g *Reconciler) revisit(chosen func(catalog.RuleID) bool) {
	g.ledger.wakeAll(chosen)
	for _, unit := range g.standingUnits(chosen) {
		g.Runner.Add(unit, queue.Bulk)
	}
}

// removal is a rule as it last stood.
type removal struct {
	at time.Time
	// keeps is set if the rule would not have deleted its targets, whatever their records say yet.
	keeps bool
}

// removalMemory is long enough for the targets of a removed rule to have been seen to.
const removalMemory = 24 * time.Hour

func (g *Reconciler) policyChanged(before, after *catalog.Policy) {
	if before == nil {
		g.Revisit(after.ID)
		return
	}
	for _, rule := range before.Rules {
		if rule.Generate != nil && (after == nil || after.Rule(rule.Name) == nil) {
			g.removed.Set(rule.ID, removal{time.Now(), before.Paused || !rule.Generate.Synchronize || rule.Generate.Orphan}, removalMemory)
		}
	}
	if after != nil {
		g.Revisit(after.ID)
		return
	}
	// The catalog still has the policy while its listeners are told.
	time.AfterFunc(RemovalGrace, func() { g.Revisit(before.ID) })
}

// Reconcile implements work.Reconciler.
func (g *Reconciler) Reconcile(ctx context.Context, job *work.Job) error {
	if job.Rule == nil {
		return g.retire(ctx, job)
	}
	if job.Trigger == nil {
		return g.abandon(ctx, job)
	}
	return g.newRun(job).reconcile(ctx)
}
