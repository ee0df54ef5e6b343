package generate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/lookup"
	"github.com/understudy/understudy/pkg/policy"
	"github.com/understudy/understudy/pkg/queue"
	"github.com/understudy/understudy/pkg/report"
	"github.com/understudy/understudy/pkg/work"
)

// run is one job for a rule and a trigger that both exist: render, place, prune.
type run struct {
	*Reconciler
	job        *work.Job
	rule       *policy.GenerateRule
	reader     *lookup.Reader
	exceptions []policy.Exception
	// reads is what the rule and its exceptions look at.
	reads policy.Reads
	tasks *work.FanOut
	// held are the unit's targets as the run found them.
	held []*entry
	// passes are the renderings, by the key of their request. The firing's is also in fired.
	passes map[string]*pass
	fired  *pass
	wants  map[cluster.Ref]*want
	order  []*want

	mu      sync.Mutex
	changes []report.Change
	// recheck is set if a target's kind cannot be listed, so that only looking shows its changes.
	recheck bool
}

// pass is one rendering of the rule, for one request.
type pass struct {
	policy.Rendering
	request work.Kept
	// complete is false if there may be targets that it does not show.
	complete bool
	// guessed means that the request is not the one that the trigger's targets were made for.
	guessed bool
	replays *replays
}

// want is a target with the pass that calls for it.
type want struct {
	*target
	pass  *pass
	index int
	// probe is the content at another time and with other luck, if the rule reads those.
	probe map[string]any
	once  bool
}

func (g *Reconciler) newRun(job *work.Job) *run {
	rule := job.Rule.Generate
	options := lookup.Options{Namespace: job.Policy.ID.Namespace, Unit: &job.Unit}
	switch firing := job.Firing; {
	case job.Fresh:
		options.NotBefore = time.Now()
	case firing != nil && firing.Occasion == policy.Requested && (!rule.Synchronize || firing.OneOff()):
		options.NotBefore = firing.At // No later repair would make up for a stale answer.
	}
	return &run{
		Reconciler: g, job: job, rule: rule, reader: g.Lookup.Reader(options), tasks: g.Helpers.FanOut(),
		passes: map[string]*pass{}, wants: map[cluster.Ref]*want{},
	}
}

func (r *run) reconcile(ctx context.Context) (err error) {
	job := r.job
	if r.exceptions, err = r.Catalog.Exceptions(job.Policy.ID); err != nil {
		return err
	}
	r.reads = r.rule.ReadsWith(r.exceptions)
	r.reader.Conceal(job.Trigger.Unstructured)
	r.held = r.ledger.of(job.Unit, job.Rule, job.Trigger.GetUID())
	if r.fires() {
		r.renderFiring(ctx)
	}
	repairs := r.rule.Synchronize && !job.Firing.OneOff()
	if repairs {
		r.renderRepairs(ctx)
	}
	for i, w := range r.order {
		r.tasks.Share(i == len(r.order)-1, func() error { return r.reader.Redact(r.place(ctx, w)) })
	}
	if !job.Firing.OneOff() {
		for _, e := range r.held {
			if r.wants[e.ref] == nil && e.unit == job.Unit {
				r.tasks.Go(func() error { return r.unwanted(ctx, e) })
			}
		}
	}
	err = r.tasks.Wait()
	if !errors.Is(err, work.ErrLookAgain) || len(r.changes) > 0 {
		r.conclude(repairs, err)
	}
	return err
}

func (r *run) repairable(e *entry) bool { return e.repairable(r.reads) }

// fires is whether the job's firing has to be rendered. One that stands in for a request does not
// displace the request that synchronized targets were made for.
func (r *run) fires() bool {
	firing := r.job.Firing
	if firing == nil || firing.Look {
		return false
	}
	return !r.rule.Synchronize || !firing.StandsIn() || !slices.ContainsFunc(r.held, r.repairable)
}

func (r *run) renderFiring(ctx context.Context) {
	for _, in := range r.job.Inputs() {
		in.World, in.Exceptions = r.reader, r.exceptions
		if preempted, err := r.job.Preempted(ctx, in); preempted {
			r.tasks.Note(r.reader.Redact(err))
			return
		}
		r.reader.Conceal(in.Request.OldObject)
		p := &pass{request: work.Keep(in.Request, r.reads), guessed: r.job.Firing.StandsIn() && r.reads.Any(policy.RequestFields)}
		if in.Occasion == policy.Repair && r.job.Firing.Served && r.reads.Any(policy.RequestFields&^policy.Operation) {
			continue
		}
		r.fired = p
		r.render(ctx, in, p)
		if p.Verdict == policy.Applies || !p.complete {
			r.passes[p.request.Key(r.reads)] = p
			return
		}
	}
}

// requestOf is the request to render a held target for. Kyverno keeps none, and most often had a CREATE.
func requestOf(e *entry) work.Kept {
	if e.trust == inherited {
		return work.Kept{Operation: admissionv1.Create}
	}
	return e.record.Request
}

// renderRepairs renders once for each request that the unit's targets were made for.
func (r *run) renderRepairs(ctx context.Context) {
	repair := func(kept work.Kept, guessed bool) {
		key := kept.Key(r.reads)
		if r.passes[key] != nil || kept.Lacks(r.reads) {
			return
		}
		request, _ := kept.Request()
		in := r.job.Input(policy.Repair, request)
		in.World, in.Exceptions = r.reader, r.exceptions
		r.passes[key] = &pass{request: kept, guessed: guessed && r.reads.Any(policy.RequestFields)}
		r.render(ctx, in, r.passes[key])
	}
	for _, e := range r.held {
		if r.repairable(e) {
			repair(e.record.Request, false)
		}
	}
	if s, stands := r.stand(r.job.Unit); stands && s.served == hashUID(r.job.Trigger.GetUID()) {
		repair(s.request, false)
	}
	// Labels can be forged, so they speak only for the object that has them, and only if the rule
	// renders it. Once that has its record, the next run sees to the rest.
	vouched := len(r.order)
	for _, e := range r.held {
		if e.trust == inherited && !e.record.Once {
			repair(requestOf(e), true)
		}
	}
	r.order = append(r.order[:vouched], slices.DeleteFunc(r.order[vouched:], func(w *want) bool {
		e := r.ledger.get(w.ref)
		return e == nil || !e.labelledFor(r.job.Rule)
	})...)
}

func (r *run) render(ctx context.Context, in policy.Input, p *pass) {
	var err error
	p.Rendering, err = r.rule.Render(ctx, in)
	if p.complete = err == nil; err != nil && r.reader.Failure() == nil && !meta.IsNoMatchError(err) {
		err = queue.Stuck(err)
	}
	r.tasks.Note(r.reader.Redact(err))
	for _, missing := range p.Missing {
		err := fmt.Errorf("the source, %s %s/%s, does not exist", missing.Kind, missing.Namespace, missing.Name)
		if p == r.fired && !r.job.Firing.StandsIn() || !r.rule.Synchronize {
			r.tasks.Note(queue.Stuck(r.reader.Redact(err)))
		} else {
			r.tasks.Note(work.Notice(r.reader.Redact(err)))
		}
	}
	if len(p.Targets) > 0 && slices.Contains(r.lineage(), r.ruleDigest()) {
		p.complete = false
		r.tasks.Note(work.Notice(fmt.Errorf("stopped a loop: %s descends from this rule's own targets, so nothing is generated for it", r.job.Unit.Trigger)))
		return
	}
	if r.reads.Any(policy.Chance) {
		p.replays = &replays{run: r, in: in, at: map[int64][]*target{}}
	}
	for i, rendered := range p.Targets {
		t, err := r.prepare(ctx, rendered)
		if err != nil {
			p.complete = false
			r.tasks.Note(r.reader.Redact(err))
			continue
		}
		// No repair can stand in for a request on a subresource.
		w := &want{target: t, pass: p, index: i, once: p == r.fired && (r.job.Firing.OneOff() || r.job.Firing.Subresource != "")}
		if p.replays != nil {
			if probe := p.replays.probe(ctx, i, len(p.Targets)); probe != nil && probe.ref == t.ref {
				w.probe = probe.content
			} else {
				w.once = true
			}
		}
		// A name that is new on every run is made once for each request, and not for a stand-in.
		again := w.once && (p != r.fired || r.job.Firing.StandsIn() && len(r.held) > 0 || r.made(i))
		itself := t.source != nil && cluster.RefTo(t.source.GroupVersionKind().GroupKind(), t.source) == t.ref
		if !again && !itself && r.wants[t.ref] == nil {
			r.wants[t.ref], r.order = w, append(r.order, w)
		}
	}
}

// made is whether an earlier try of the firing has created its i-th target.
func (r *run) made(i int) bool {
	_, done := r.job.Firing.Done.Load(i)
	return done
}

func (r *run) ruleDigest() digest { return r.ledger.digest(r.job.Unit.Rule.Value().String()) }

// lineage lists the rules whose targets have led to the trigger.
func (r *run) lineage() []digest {
	annotation, _, _ := unstructured.NestedString(r.job.Trigger.Object, "metadata", "annotations", api.RecordAnnotation)
	if annotation == "" {
		return nil
	}
	stored, sealed := r.ledger.decode(r.job.Unit.Trigger, annotation)
	if !sealed {
		return nil
	}
	return append(stored.Lineage, r.ledger.digest(stored.unit().Rule.Value().String()))
}
