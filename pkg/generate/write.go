package generate

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/queue"
	"github.com/understudy/understudy/pkg/report"
)

// write creates or updates the target with one call, and files the result.
func (p *placement) write(ctx context.Context, r record, content map[string]any) error {
	busyUntil, err := p.pace()
	if err != nil {
		return err
	}
	p.tagSource(ctx)
	creates := p.known == nil || p.known.gone()
	var uid types.UID
	if !creates {
		uid = p.known.uid
	}
	labels := marks(p.job, p.target)
	wanted := marked(content, labels, p.ledger.encode(p.ref, uid, p.job.Unit, r))
	write := cluster.Write{Resource: p.resource, Object: p.object(wanted), Manager: api.GenerateManager, Cause: p.job.Cause(p.reason(r))}
	write.Cause.Secret = p.reader.SawSecret()
	var stored metav1.Object
	if creates {
		stored, err = p.sendNew(ctx, write)
	} else if stored, err = p.sendUpdate(ctx, write, wanted); p.changesRole(err) {
		write.Object = p.object(marked(content, labels, p.ledger.encode(p.ref, "", p.job.Unit, r)))
		stored, err = p.rebind(ctx, write)
	}
	switch {
	case err == nil:
	case cluster.IsStale(err) || err == errNeedLive: //nolint:errorlint // It is never wrapped.
		return err
	case apierrors.IsInvalid(err):
		return queue.Stuck(fmt.Errorf("writing %s: %w", p.ref, err))
	default:
		return fmt.Errorf("writing %s: %w", p.ref, err)
	}
	e, _ := outline(p.ref, stored)
	e.unit, e.record, e.trust, e.check, e.busyUntil = p.job.Unit, r, own, verified, busyUntil
	// A webhook may have changed the labels. Writing them again would not help.
	e.labels = hashMarks(labels)
	p.ledger.set(p.ref, e)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.changes = append(p.changes, report.Change{Kind: p.resource.GVK(), Ref: p.ref, Created: creates})
	return nil
}

func (p *placement) reason(r record) string {
	switch e := p.known; {
	case e == nil:
		return "called for by " + p.job.Unit.Trigger.String()
	case e.gone():
		return "it was deleted, and is synchronized"
	case r.Adopted && !e.record.Adopted:
		return "adopted: it exists, and the rule is synchronized"
	case e.trust == inherited:
		return "taken over from Kyverno"
	case e.trust == restored:
		return "restored from a backup"
	case e.unit != p.job.Unit:
		return "taken over by " + p.job.Unit.Trigger.String()
	case e.record.Digest != r.Digest:
		return "the rule renders something else now"
	case !e.record.says(r):
		return "the rule's settings have changed"
	}
	return "it was edited, and is synchronized"
}

// cannotApply is whether a plain write may work where an apply has not: the account may not patch, or
// the object has what only an apply refuses: a field that the schema lacks, or a key too long for YAML.
func cannotApply(err error) bool {
	return apierrors.IsForbidden(err) && strings.Contains(err.Error(), "cannot patch") || apierrors.IsUnsupportedMediaType(err) ||
		err != nil && (strings.Contains(err.Error(), "failed to create typed patch object") || strings.Contains(err.Error(), "error converting YAML to JSON"))
}

// tryApply returns done unless a plain write has to be made instead.
func (p *placement) tryApply(ctx context.Context, write cluster.Write) (stored metav1.Object, done bool, err error) {
	if !p.kinds.mayPatch(p.kind) {
		return nil, false, nil
	}
	if stored, err = p.Client.Write(ctx, write); !cannotApply(err) {
		return stored, true, err
	}
	if apierrors.IsForbidden(err) {
		p.refused = true
	}
	return nil, false, nil
}

func (p *placement) sendPlain(ctx context.Context, write cluster.Write) (metav1.Object, error) {
	stored, err := p.Client.Write(ctx, write)
	if err == nil && p.refused {
		p.kinds.patchRefused(p.kind)
	}
	return stored, err
}

func (p *placement) sendNew(ctx context.Context, write cluster.Write) (metav1.Object, error) {
	write.Verb = cluster.ApplyNew
	if stored, done, err := p.tryApply(ctx, write); done {
		return stored, err
	}
	write.Verb = cluster.Create
	return p.sendPlain(ctx, write)
}

// sendUpdate applies, unless fields have to go that an apply would leave: those that others have added,
// and those that were set by an update and are no longer wanted.
func (p *placement) sendUpdate(ctx context.Context, write cluster.Write, wanted map[string]any) (metav1.Object, error) {
	shares := sharesOf(p.known.fields)
	if !p.refused && shares.updated.within(wanted) && (p.rule.ServerSideApply || shares.strays.within(wanted)) {
		apply := write
		apply.Verb, apply.Object = cluster.Apply, cluster.WithOwnMetadata(write.Object)
		apply.Object.SetUID(p.known.uid)
		apply.Object.SetResourceVersion(p.known.version)
		if stored, done, err := p.tryApply(ctx, apply); done {
			return stored, err
		}
	}
	if !p.read {
		return nil, errNeedLive
	}
	next := shares.ours.prune(p.live.Object, wanted)
	if !p.rule.ServerSideApply {
		next = shares.strays.prune(next, wanted)
	}
	write.Verb, write.Object = cluster.Update, p.object(shares.all.merge(next, wanted).(map[string]any))
	return p.sendPlain(ctx, write)
}

// changesRole is whether a binding that this controller made was refused for its roleRef, which only a
// new object can change.
func (p *placement) changesRole(err error) bool {
	status, isStatus := err.(*apierrors.StatusError) //nolint:errorlint // It comes straight from the client.
	if !isStatus || !apierrors.IsInvalid(err) || status.ErrStatus.Details == nil || p.resource.Group != rbacv1.GroupName {
		return false
	}
	return p.known.trust == own && !p.known.record.Adopted &&
		slices.ContainsFunc(status.ErrStatus.Details.Causes, func(cause metav1.StatusCause) bool { return cause.Field == "roleRef" })
}

func (p *placement) rebind(ctx context.Context, write cluster.Write) (metav1.Object, error) {
	// The name is found to be taken only after validation, admission and the escalation check.
	trial := write
	trial.Verb, trial.DryRun = cluster.Create, true
	if _, err := p.Client.Write(ctx, trial); err != nil && !apierrors.IsAlreadyExists(err) {
		return nil, err
	}
	if err := p.confirm(ctx, p.job); err != nil {
		return nil, err
	}
	if err := p.Client.Delete(ctx, deletionOf(p.known, p.resource, p.job.Cause("its roleRef has changed, and only a new binding can have another"))); err != nil {
		return nil, err
	}
	p.known = p.known.with(func(e *entry) { e.goneAt = 1 })
	p.ledger.set(p.ref, p.known)
	return p.sendNew(ctx, write)
}

// tagSource tries once for each version of a source. Watches do not need the tag, so failing is no error.
func (p *placement) tagSource(ctx context.Context) {
	source := p.source
	if source == nil || !p.TagSources || !p.job.Policy.Classic() {
		return
	}
	labels := source.GetLabels()
	_, tagged := labels[api.CloneSourceLabel]
	if _, generated := labels[api.PolicyNameLabel]; tagged || generated {
		return
	}
	key := string(source.GetUID()) + source.GetResourceVersion()
	p.memory.Lock()
	_, tried := p.tagged.Get(key)
	if !tried {
		p.tagged.Set(key, true, time.Hour)
	}
	p.memory.Unlock()
	if tried {
		return
	}
	object := cluster.WithOwnMetadata(source)
	object.SetLabels(withEntry(labels, api.CloneSourceLabel, ""))
	resource, err := p.Client.ForKind(ctx, source.GroupVersionKind())
	if err == nil {
		_, err = p.Client.Write(ctx, cluster.Write{
			Verb: cluster.Update, Resource: resource, Object: object, Manager: api.Manager, Cause: p.job.Cause("labelled as a source, for Kyverno's admission controller"),
		})
	}
	if err != nil && !cluster.IsStale(err) {
		p.log.Info("cannot label a source", zap.Stringer("source", cluster.RefTo(resource.GroupKind(), source)), zap.Error(p.reader.Redact(err)))
	}
}

func withEntry(entries map[string]string, key, value string) map[string]string {
	if entries == nil {
		entries = map[string]string{}
	}
	entries[key] = value
	return entries
}
