package generate

import (
	"context"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/catalog"
	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/report"
)

// recordFor is the record that the target should have.
func (p *placement) recordFor(ctx context.Context, adopted bool) record {
	r := fate(p.job.Rule, p.orphan, p.job.Firing.OneOff())
	r.Adopted, r.Once, r.Request, r.Lineage = adopted, p.once, p.pass.request, p.lineage()
	e, replays := p.known, p.pass.replays
	switch {
	case replays == nil || p.once:
		r.Digest = p.ledger.digest(p.content)
	case e != nil && !e.gone() && e.record.At != 0 && replays.inputs(ctx, p.want, e.record.At) == e.record.Digest:
		r.Digest, r.At = e.record.Digest, e.record.At
	default:
		r.At = p.reader.Now().Unix()
		r.Digest = replays.inputs(ctx, p.want, r.At)
	}
	return r
}

// fate is the part of a record that follows from the rule.
func fate(rule *catalog.Rule, orphan, oneOff bool) record {
	g := rule.Generate
	r := record{WithTrigger: g.Synchronize && !g.OutlivesTrigger && !oneOff, WithPolicy: g.Synchronize && !g.Orphan && !orphan}
	if g.Naming != "" {
		r.Naming = sealer{}.digest(g.Naming)
	}
	return r
}

// update brings an existing object into line, if it is not.
func (p *placement) update(ctx context.Context, adopted bool) (report.Outcome, error) {
	e, job := p.known, p.job
	r := p.recordFor(ctx, adopted)
	sameInputs := e.trust >= restored && e.record.Digest == r.Digest
	if !p.rule.Synchronize {
		// A user's edit lasts until the trigger's next request, or until the rule renders something else.
		if outdated := e.trust >= restored && !sameInputs && !p.pass.guessed; !p.rule.Refresh || job.Firing.StandsIn() && !outdated {
			return report.Unchanged, p.restate(ctx, job, e, r)
		}
	}
	labels := marks(job, p.target)
	settled := e.trust == own && e.unit == job.Unit && e.record.says(r) && e.labels == hashMarks(labels)
	if settled && p.intact(marked(p.content, labels, "")) {
		if e.vacant {
			p.ledger.set(p.ref, e.with(func(e *entry) { e.vacant = false }))
		}
		return report.Unchanged, nil
	}
	if sameInputs && !e.record.Request.Lacks(p.reads) {
		r.Request = e.record.Request
	}
	content := p.content
	keepsRolled := p.probe != nil && (sameInputs || e.trust == inherited)
	guessed := p.pass.guessed && e.trust == inherited
	if (settled || keepsRolled || guessed) && !p.read {
		return "", errNeedLive
	}
	shares := sharesOf(e.fields)
	if keepsRolled {
		if e.trust != own {
			shares.ours = nil
		}
		content = keepRolled(content, p.probe, p.live.Object, shares.ours).(map[string]any)
	}
	if guessed && !cluster.SameJSON(p.live.Object, shares.all.merge(p.live.Object, content)) {
		return report.Skipped, nil
	}
	if settled {
		if holds, err := p.holds(ctx, marked(content, labels, p.live.GetAnnotations()[api.RecordAnnotation])); err != nil {
			return "", err
		} else if holds {
			p.ledger.set(p.ref, e.with(func(e *entry) { e.check, e.vacant = verified, false }))
			return report.Unchanged, nil
		}
	}
	err := p.write(ctx, r, content)
	if err == nil && adopted && !e.record.Adopted {
		p.Reporter.Adopted(job, p.resource.GVK(), p.ref)
	}
	return report.Updated, err
}

// intact is whether the metadata shows that nobody has changed the content since it was written.
func (p *placement) intact(wanted map[string]any) bool {
	if p.known.check != byOwnership {
		return p.known.check == verified
	}
	if p.known.fields.Value().doubted != "" {
		return false
	}
	shares := sharesOf(p.known.fields)
	// Kubernetes' own kinds have schemas, and many have atomic selectors that are not worth a read.
	if group := p.resource.Group; strings.Contains(group, ".") && !strings.HasSuffix(group, ".k8s.io") && shares.ours.hollow(wanted) {
		return false
	}
	return !shares.ours.atomic() && shares.strays[stringData] == nil && shares.ours.covers(wanted) && (p.rule.ServerSideApply || shares.strays.within(wanted))
}

// holds is whether the live object has the wanted content, and a record that is in order.
func (p *placement) holds(ctx context.Context, wanted map[string]any) (bool, error) {
	if stored := p.ledger.describe(p.ref, p.live); stored.trust != own {
		return false, nil
	}
	shares := sharesOf(p.known.fields)
	if !cluster.SameJSON(p.live.Object, shares.all.merge(p.live.Object, wanted)) {
		return false, nil
	}
	if p.rule.ServerSideApply {
		return true, nil
	}
	pruned := shares.all.merge(shares.strays.prune(p.live.Object, wanted), wanted).(map[string]any)
	if cluster.SameJSON(p.live.Object, pruned) {
		return true, nil
	}
	return p.defaults(ctx, pruned)
}

// defaults is whether the API server would put back all that has been pruned from the live object.
// Whoever creates an object comes to own its defaults, and they then look like fields that were added.
func (p *placement) defaults(ctx context.Context, pruned map[string]any) (bool, error) {
	if p.DryRun {
		return false, nil // The account may not write, even as a trial.
	}
	trial := cluster.Write{Verb: cluster.Update, Resource: p.resource, Object: p.object(pruned), Manager: api.GenerateManager, DryRun: true}
	stored, err := p.Client.Write(ctx, trial)
	if apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) {
		return false, nil // A webhook may refuse all dry runs. If the object is at fault, the write says so.
	}
	if err != nil {
		return false, fmt.Errorf("trying a write to %s: %w", p.ref, err)
	}
	after, _ := outline(p.ref, stored)
	return after.fields == p.known.fields, nil
}
