package model

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/understudy/understudy/test/harness"
)

// player takes the steps of one history on the cluster, and tells its model.
type player struct {
	history
	stage *stage
	model *model

	// installed and triggers follow the cluster, as Kyverno's admission controller would.
	installed [policyCount]bool
	triggers  [triggerCount]*object
	// untagged counts the creations of each source, less the controller's writes to it.
	untagged [sourceCount]int
	// failed takes a history out of its batch's later rounds.
	failed bool
	taken  int
	diary  []string
}

// errNoTarget is the result of a step on a target that is not there.
var errNoTarget = errors.New("no such target")

// play takes steps, spread over a span of time.
func (p *player) play(ctx context.Context, steps []step, span time.Duration) error {
	weights := 1
	for _, s := range steps {
		weights += s.wait
	}
	for _, s := range steps {
		time.Sleep(span * time.Duration(s.wait) / time.Duration(weights))
		if err := p.take(ctx, s); err != nil {
			return fmt.Errorf("seed %d: %s: %w", p.seed, s, err)
		}
	}
	return nil
}

func (p *player) take(ctx context.Context, s step) error {
	p.stage.gate.RLock()
	defer p.stage.gate.RUnlock()
	p.taken++
	e := event{step: s, value: fmt.Sprint("v", p.taken), from: time.Now()}
	var err error
	switch {
	case s.verb.concerns("policy"):
		err = p.changePolicy(ctx, e)
	case s.verb.concerns("trigger"):
		err = p.changeTrigger(ctx, e)
	case s.verb.concerns("source"):
		err = p.changeSource(ctx, e)
	default:
		err = p.changeTarget(ctx, e)
	}
	if errors.Is(err, errNoTarget) {
		return nil
	}
	p.record(e)
	return err
}

func (p *player) record(e event) {
	e.to = time.Now()
	p.model.apply(e)
	p.diary = append(p.diary, fmt.Sprintf("%s %s %s", clock(e.from), e.value, e.step))
}

func clock(t time.Time) string { return t.UTC().Format("15:04:05.000") }

func (p *player) changePolicy(ctx context.Context, e event) error {
	at := p.policyAt(e.policy)
	policy, err := p.policy(e.policy, e.value)
	if err != nil {
		return err
	}
	p.installed[e.policy] = e.verb != deletePolicy
	switch e.verb {
	case editPolicy:
		_, err = p.stage.patch(ctx, at, fields{"spec": policy.Object["spec"]})
	case annotatePolicy:
		_, err = p.stage.patch(ctx, at, annotation(e.value))
	case deletePolicy, replacePolicy:
		err = p.stage.delete(ctx, at)
	}
	if err == nil && (e.verb == createPolicy || e.verb == replacePolicy) {
		_, err = p.stage.create(ctx, at, policy)
	}
	return err
}

func (p *player) changeTrigger(ctx context.Context, e event) error {
	at, old := p.triggerAt(e.trigger), p.triggers[e.trigger]
	trigger := at.object()
	trigger.SetLabels(p.triggerLabels(e.trigger, e.on, e.value))
	var err error
	switch e.verb {
	case refuseCreate:
		trigger.SetUID(uuid.NewUUID())
		return p.admitTrigger(ctx, harness.Created(trigger))
	case refuseDelete:
		return p.admitTrigger(ctx, harness.Deleted(old))
	case deleteTrigger:
		p.triggers[e.trigger] = nil
		// The request can be ahead of the change that it tells of.
		return errors.Join(p.admitTrigger(ctx, harness.Deleted(old)), p.stage.delete(ctx, at))
	case createTrigger:
		return p.createTrigger(ctx, e.trigger, trigger)
	case editTrigger:
		trigger, err = p.stage.patch(ctx, at, fields{"metadata": fields{"labels": trigger.GetLabels()}})
	default:
		trigger, err = p.stage.patch(ctx, at, annotation(e.value))
	}
	if err != nil {
		return err
	}
	p.triggers[e.trigger] = trigger
	return p.admitTrigger(ctx, harness.Updated(old, trigger))
}

func (p *player) createTrigger(ctx context.Context, t int, trigger *object) (err error) {
	if p.triggers[t], err = p.stage.create(ctx, p.triggerAt(t), trigger); err != nil {
		return err
	}
	return p.admitTrigger(ctx, harness.Created(p.triggers[t]))
}

func (p *player) changeSource(ctx context.Context, e event) error {
	at, content := p.sourceAt(e.source), fields{valueKey: encode(secrets, e.value)}
	if e.verb == createSource {
		source := at.object()
		source.SetLabels(p.sourceLabels(e.on))
		source.Object["data"] = content
		p.untagged[e.source]++
		_, err := p.stage.create(ctx, at, source)
		return err
	}
	old, err := p.stage.get(ctx, at)
	if err != nil {
		return err
	}
	if err := p.admitSource(ctx, old, e.verb == deleteSource); err != nil {
		return err
	}
	if e.verb == deleteSource {
		return p.stage.delete(ctx, at)
	}
	_, err = p.stage.patch(ctx, at, fields{"metadata": fields{"labels": p.sourceLabels(e.on)}, "data": content})
	return err
}

func (p *player) changeTarget(ctx context.Context, e event) error {
	at := p.targetAt(e.policy, e.trigger, e.source)
	old, err := p.stage.get(ctx, at)
	switch {
	case err != nil:
	case e.verb == deleteTarget:
		err = p.stage.delete(ctx, at)
	case e.verb == editTarget:
		_, err = p.stage.patch(ctx, at, fields{"data": fields{valueKey: encode(at.kind, e.value), strayKey: nil}})
	default:
		_, err = p.stage.patch(ctx, at, fields{"data": fields{strayKey: encode(at.kind, e.value), valueKey: nil}})
	}
	if apierrors.IsNotFound(err) {
		return errNoTarget
	} else if err != nil {
		return err
	}
	return p.admitTarget(ctx, e.policy, old, false)
}

type fields = map[string]any

func annotation(value string) fields {
	return fields{"metadata": fields{"annotations": fields{"note": value}}}
}

// user is the field manager of the players' writes.
const user = "user"

func (s *stage) get(ctx context.Context, at address) (*object, error) {
	return s.Dynamic.Resource(at.kind.resource()).Namespace(at.namespace).Get(ctx, at.name, metav1.GetOptions{})
}

func (s *stage) create(ctx context.Context, at address, o *object) (*object, error) {
	return s.Dynamic.Resource(at.kind.resource()).Namespace(at.namespace).Create(ctx, o, metav1.CreateOptions{FieldManager: user})
}

func (s *stage) patch(ctx context.Context, at address, change fields) (*object, error) {
	body, err := json.Marshal(change)
	if err != nil {
		return nil, err
	}
	return s.Dynamic.Resource(at.kind.resource()).Namespace(at.namespace).
		Patch(ctx, at.name, types.MergePatchType, body, metav1.PatchOptions{FieldManager: user})
}

// delete also finalizes a namespace. Those that serve as triggers are empty, and the namespace
// controller would take five seconds over each.
func (s *stage) delete(ctx context.Context, at address) error {
	err := s.Dynamic.Resource(at.kind.resource()).Namespace(at.namespace).Delete(ctx, at.name, metav1.DeleteOptions{})
	if err != nil || at.kind != namespaces {
		return err
	}
	namespace, err := s.Client.CoreV1().Namespaces().Get(ctx, at.name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	namespace.Spec.Finalizers = nil
	_, err = s.Client.CoreV1().Namespaces().Finalize(ctx, namespace, metav1.UpdateOptions{})
	return err
}

// list reads every object of some kinds. A kind that is not served has none.
func (s *stage) list(ctx context.Context, kinds ...kind) (map[address]*object, error) {
	objects := map[address]*object{}
	for _, k := range kinds {
		list, err := s.Dynamic.Resource(k.resource()).List(ctx, metav1.ListOptions{})
		if apierrors.IsNotFound(err) {
			continue
		} else if err != nil {
			return nil, err
		}
		for _, o := range list.Items {
			objects[address{k, o.GetNamespace(), o.GetName()}] = &o
		}
	}
	return objects, nil
}
