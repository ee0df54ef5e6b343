package plan

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"go.uber.org/zap"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/catalog"
	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/engine"
	"github.com/understudy/understudy/pkg/installation"
	"github.com/understudy/understudy/pkg/manifest"
	"github.com/understudy/understudy/pkg/metrics"
	"github.com/understudy/understudy/pkg/policy"
	"github.com/understudy/understudy/pkg/report"
	"github.com/understudy/understudy/pkg/world"
)

// Config says what to plan.
type Config struct {
	Engine     engine.Config
	Client     cluster.Config
	Controller installation.Controller
	// Files has the policies to plan for. With none, the plan is for the installed ones and the TTLs.
	Files manifest.Set
	// Namespace, if set, leaves out the objects that are elsewhere.
	Namespace string
}

// Planner makes one plan.
type Planner struct {
	config   Config
	client   *cluster.Client
	engine   *engine.Engine
	scope    engine.Scope
	recorder *recorder
	notes    *notes
}

// New compiles the files' policies. It sends nothing yet.
func New(base *rest.Config, config Config) (*Planner, error) {
	p := &Planner{config: config, notes: &notes{texts: sets.New[string](), withTTLs: len(config.Files.Policies) == 0}}
	if err := p.propose(); err != nil {
		return nil, err
	}
	config.Client.Writer = func(client *cluster.Client) cluster.Writer {
		p.recorder = newRecorder(client, p.scope)
		return p.recorder
	}
	log, m := zap.New(p.notes), metrics.New("")
	var err error
	if p.client, err = cluster.New(base, config.Client, log, m); err != nil {
		return nil, err
	}
	p.engine = engine.New(p.config.Engine, p.client, log, m)
	return p, nil
}

// propose puts in scope the files' policies, and those that the files' exceptions name.
func (p *Planner) propose() error {
	if len(p.config.Files.Policies) == 0 {
		return nil
	}
	config := &p.config.Engine
	proposed := sets.New[catalog.ID]()
	var exceptions []policy.Exception
	var faults []error
	scheduled := false
	for _, file := range p.config.Files.Policies {
		config.Proposed = append(config.Proposed, file.Object)
		var err error
		if file.Kind.Name == api.PolicyExceptionKind.Name {
			var exception policy.Exception
			exception, err = catalog.CompileException(file.Kind, file.Object, zap.NewNop())
			exceptions = append(exceptions, exception)
		} else {
			_, err = catalog.Compile(file.Kind, file.Object, config.Compile, zap.NewNop())
			proposed.Insert(catalog.ID{Kind: file.Kind.Name, Namespace: file.Object.GetNamespace(), Name: file.Object.GetName()})
		}
		if err != nil {
			faults = append(faults, fmt.Errorf("%s: %s: %w", file.Place, file, err))
		}
		p.noteIgnored(file)
		scheduled = scheduled || slices.Contains(catalog.Controllers{Cleanup: true}.PolicyKinds(), file.Kind)
	}
	if !scheduled && len(exceptions) == 0 {
		config.Controllers.Cleanup = false // That spares the search of every kind for TTLs.
	}
	p.scope = func(id catalog.ID) bool {
		return proposed.Has(id) || slices.ContainsFunc(exceptions, func(e policy.Exception) bool { return e.Covers(id.Kind, id.Namespace, id.Name) })
	}
	return errors.Join(faults...)
}

// Progress counts the writes so far. It may be called while Run runs.
func (p *Planner) Progress() int64 { return p.recorder.writes.Load() }

// Run makes the plan.
func (p *Planner) Run(ctx context.Context) (*Plan, error) {
	if err := p.checkPolicies(ctx); err != nil {
		return nil, err
	}
	run, err := p.engine.DryRun(ctx, p.scope)
	if err != nil {
		return nil, err
	}
	plan := &Plan{Controller: p.config.Controller, Problems: []Problem{}}
	p.collectDrafts(ctx, plan)
	p.collectProblems(run, plan)
	plan.finish()
	p.noteRules(run.Policies)
	p.noteBlindSpots(ctx, plan)
	p.noteMissingRights(ctx, plan)
	plan.Notes = append(sets.List(p.notes.all()), p.config.Files.Skipped...)
	return plan, ctx.Err()
}

// checkPolicies keeps policies that cannot be read from passing for none. The controller would wait.
func (p *Planner) checkPolicies(ctx context.Context) error {
	for _, kind := range p.config.Engine.Controllers.PolicyKinds() {
		_, err := p.client.Position(ctx, cluster.Query{Resource: cluster.ResourceOf(kind)})
		// With files, the catalog's own warning becomes a note.
		if err != nil && !cluster.IsUnserved(err) && (p.scope == nil || !apierrors.IsForbidden(err)) {
			return fmt.Errorf("reading the installed policies: %w", err)
		}
	}
	return nil
}

func (p *Planner) shows(ref cluster.Ref) bool {
	wanted := p.config.Namespace
	return wanted == "" || ref.Namespace == wanted || ref.Kind() == world.Namespaces.GroupKind() && ref.Name == wanted
}

func (p *Planner) collectDrafts(ctx context.Context, plan *Plan) {
	for key, d := range p.recorder.drafts {
		if d.action == "" || !p.shows(key.ref) {
			continue
		}
		if namespace := key.ref.Namespace; d.action == Create && namespace != "" {
			if _, planned := p.recorder.drafts[keyOf(world.Namespaces, "", namespace)]; !planned && p.recorder.server.lacksNamespace(ctx, namespace) {
				cause := apierrors.NewNotFound(world.Namespaces.GVR().GroupResource(), namespace)
				plan.Problems = append(plan.Problems, Problem{Rule: ruleOf(d.causes[0]), Message: fmt.Sprintf("writing %s: %s", key.ref, cause)})
				continue
			}
		}
		plan.drafts = append(plan.drafts, namedDraft{key, d})
	}
}

func (p *Planner) collectProblems(run *engine.DryRun, plan *Plan) {
	shows := func(id catalog.ID) bool {
		return p.config.Namespace == "" || id.Namespace == "" || id.Namespace == p.config.Namespace
	}
	for _, installed := range run.Policies {
		if installed.Err != nil && shows(installed.ID) {
			plan.Problems = append(plan.Problems, Problem{Rule: ruleNamed(catalog.RuleName{Policy: installed.ID}), Message: "the policy is invalid: " + report.Brief(installed.Err)})
		}
	}
	for _, problem := range run.Problems {
		name, trigger := problem.Rule.Value(), ""
		if !problem.Trigger.IsZero() {
			trigger = problem.Trigger.String()
		}
		if shows(name.Policy) && (trigger == "" || p.shows(problem.Trigger)) {
			plan.Problems = append(plan.Problems, Problem{ruleNamed(name), trigger, problem.Message()})
		}
	}
}
