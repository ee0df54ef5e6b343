package model

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/understudy/understudy/test/controlplane"
	"github.com/understudy/understudy/test/harness"
)

// errBroken is the failure of single histories, which the rest of a batch can outlive.
var errBroken = errors.New("the model does not allow what the controller did")

// lookPause keeps the checks, which parse all of the controller's metrics, from starving it of CPU.
const lookPause = 200 * time.Millisecond

// batch is some histories that are played on one stage in the same rounds.
type batch struct {
	stage   *stage
	players []*player
	// mark is where the part of the audit log that has not been judged begins.
	mark controlplane.Mark
	// twoLeaders is whether a replica that had lost the Lease ran in this round.
	twoLeaders bool

	// mu guards the diary, which has the rounds and the faults.
	mu    sync.Mutex
	diary []string
}

func newBatch(s *stage, histories ...history) (*batch, error) {
	b := &batch{stage: s}
	for _, h := range histories {
		b.players = append(b.players, &player{history: h, stage: s, model: newModel(h.rules, s.mode != harness.Standalone)})
	}
	s.proxy.takeNotes()
	var err error
	b.mark, err = s.AuditMark()
	return b, err
}

func (b *batch) note(format string, args ...any) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.diary = append(b.diary, clock(time.Now())+" -- "+fmt.Sprintf(format, args...))
}

// begin starts a round.
func (b *batch) begin(name string, disturbed bool) {
	b.note("%s", name)
	b.twoLeaders = false
	for _, p := range b.players {
		p.model.begin(disturbed)
	}
}

// play takes each history's steps of one round, spread over a span of time.
func (b *batch) play(ctx context.Context, round int, span time.Duration) error {
	var group errgroup.Group
	for _, p := range b.players {
		if !p.failed {
			group.Go(func() error { return p.play(ctx, p.rounds[round], span) })
		}
	}
	return group.Wait()
}

// finish waits for the controller to be done with a round, and judges what it did.
func (b *batch) finish(ctx context.Context) error {
	var objects map[address]*object
	unsettled := b.await(ctx, func(ctx context.Context) (err error) {
		if err := b.checkDone(ctx); err != nil {
			return err
		}
		if objects, err = b.targets(ctx); err != nil {
			return err
		}
		if len(b.judgeTargets(objects)) > 0 {
			return errBroken
		}
		return b.stage.proxy.checkStill()
	})
	var err error
	if unsettled != nil {
		if objects, err = b.targets(ctx); err != nil {
			return errors.Join(unsettled, err)
		}
	}
	findings, err := b.judgeWrites()
	err = errors.Join(unsettled, err, b.report(append(b.judgeTargets(objects), findings...)))
	for _, p := range b.players {
		p.model.eachUnit(func(policy, t int, _ *unit) { p.model.settle(policy, t, p.contents(policy, t, objects)) })
	}
	return err
}

// await repeats a check while it keeps the controller running. The silence that the check may ask for
// is counted from now.
func (b *batch) await(ctx context.Context, check func(context.Context) error) error {
	b.stage.proxy.stir("the wait has just begun")
	var crash error
	err := harness.Await(ctx, patience, func(ctx context.Context) error {
		time.Sleep(lookPause)
		if crash = b.stage.supervise(ctx); crash != nil {
			return nil
		}
		return check(ctx)
	})
	return errors.Join(crash, err)
}

// checkIdle returns an error unless the controller has been well, and silent, for a while.
func (b *batch) checkIdle(ctx context.Context) error {
	if err := b.stage.checkWell(ctx); err != nil {
		b.stage.proxy.stir(err.Error())
		return err
	}
	return b.stage.proxy.checkStill()
}

// checkDone is checkIdle, with no work waiting to be tried again either.
func (b *batch) checkDone(ctx context.Context) error {
	if err := b.checkIdle(ctx); err != nil {
		return err
	}
	metrics, err := b.stage.controller.Metrics(ctx)
	if err != nil {
		return err
	}
	for _, p := range b.players {
		for i := range p.rules {
			name := p.policyAt(i).name
			if metrics.Sum("understudy_rule_failing", "policy="+name) > 0 && !p.model.awaitsSource(i) && !p.failed {
				return fmt.Errorf("%s is still failing\n%s", name, b.story(p))
			}
		}
	}
	return b.checkRequests(ctx)
}

// targets reads all that is in the targets' namespaces.
func (b *batch) targets(ctx context.Context) (map[address]*object, error) {
	objects, err := b.stage.list(ctx, configMaps, secrets, gadgets)
	maps.DeleteFunc(objects, func(at address, _ *object) bool { return roleOf(at) != targetRole })
	return objects, err
}

// clear deletes all that the histories made, and waits until the controller has nothing left to do.
func (b *batch) clear(ctx context.Context) error {
	for _, r := range []role{policyRole, triggerRole, sourceRole} {
		if err := b.remove(ctx, r); err != nil {
			return err
		}
	}
	b.players = nil
	return errors.Join(b.await(ctx, b.checkDone), b.remove(ctx, targetRole))
}

func (b *batch) remove(ctx context.Context, r role) error {
	objects, err := b.stage.list(ctx, r.kinds()...)
	for at := range objects {
		if roleOf(at) != r {
			continue
		}
		if err := b.stage.delete(ctx, at); err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	return err
}

// report turns findings into an error that tells the story of each history that has any. Those
// histories have failed.
func (b *batch) report(findings []finding) error {
	var errs []error
	for _, p := range append([]*player{nil}, b.players...) {
		var lines []string
		for _, f := range findings {
			if f.player == p {
				lines = append(lines, f.String())
			}
		}
		if len(lines) == 0 {
			continue
		}
		errs = append(errs, fmt.Errorf("%w:\n%s\n%s", errBroken, strings.Join(lines, "\n"), b.story(p)))
		if p != nil {
			p.failed = true
		}
	}
	return errors.Join(errs...)
}

// story is a history's steps among the faults and the controller's writes to its objects.
func (b *batch) story(p *player) string {
	if p == nil {
		return ""
	}
	b.mu.Lock()
	lines := slices.Concat(b.diary, p.diary)
	b.mu.Unlock()
	slices.Sort(lines)
	return fmt.Sprintf("seed %d, %s, %s triggers; p0 is %s; p1 is %s\n  %s\n",
		p.seed, b.stage.mode, p.triggerKind.name, p.rules[0], p.rules[1], strings.Join(lines, "\n  "))
}

// role is the part that an object has in a history.
type role string

const (
	policyRole  role = "policies"
	triggerRole role = "triggers"
	sourceRole  role = "sources"
	targetRole  role = "targets"
	// stateRole is that of the ConfigMap that the controller keeps.
	stateRole role = "state"
)

func (r role) kinds() []kind {
	return map[role][]kind{
		policyRole: {classicPolicies, celPolicies}, triggerRole: {namespaces, configMaps, widgets},
		sourceRole: {secrets}, targetRole: {configMaps, secrets, gadgets}, stateRole: {configMaps},
	}[r]
}

var (
	triggerName      = regexp.MustCompile(`^h\d+-t\d$`)
	targetsNamespace = regexp.MustCompile(`^p\d-t\d$`)
)

// roleOf is empty for an object that is no part of any history.
func roleOf(at address) role {
	switch {
	case slices.Contains(policyRole.kinds(), at.kind):
		return policyRole
	case triggerName.MatchString(at.name):
		return triggerRole
	case at.namespace == sourceNamespace:
		return sourceRole
	case targetsNamespace.MatchString(at.namespace):
		return targetRole
	case at == address{configMaps, harness.Namespace, "understudy-state"}:
		return stateRole
	}
	return ""
}
