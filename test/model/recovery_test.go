package model

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/understudy/understudy/test/harness"
)

// everyday is a history that needs a create, an update and a delete of each kind of rule in its second
// round.
func everyday(seed int) history {
	return history{
		seed: seed, triggerKind: widgets,
		rules: [policyCount]rule{
			{method: data, targetKind: gadgets, sync: true},
			{method: clone, targetKind: secrets, sync: true, cel: true},
		},
		rounds: [][]step{{
			{verb: createSource}, {verb: createPolicy, policy: 0}, {verb: createPolicy, policy: 1},
			{verb: createTrigger, trigger: 0, on: true}, {verb: createTrigger, trigger: 1, on: true},
		}, {
			{verb: editTrigger, trigger: 0, on: true}, {verb: deleteTrigger, trigger: 1},
			{verb: createTrigger, trigger: 2, on: true}, {verb: editSource},
		}},
	}
}

// settled plays the first round of some histories with no faults.
func settled(t *testing.T, s *stage, histories ...history) *batch {
	t.Helper()
	b, err := newBatch(s, histories...)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, b.clear(context.WithoutCancel(t.Context()))) })
	b.begin("round 1", false)
	require.NoError(t, b.play(t.Context(), 0, 0))
	require.NoError(t, b.finish(t.Context()))
	return b
}

// symptom returns an error until a controller shows it. before is a scrape from before the fault.
type symptom func(ctx context.Context, controller *harness.Controller, before harness.Metrics) error

func rises(name string, labels ...string) symptom { return moves(1, name, labels...) }

func falls(name string) symptom { return moves(-1, name) }

func moves(direction float64, name string, labels ...string) symptom {
	return func(ctx context.Context, controller *harness.Controller, before harness.Metrics) error {
		now, err := controller.Metrics(ctx)
		if err == nil && direction*(now.Sum(name, labels...)-before.Sum(name, labels...)) <= 0 {
			return fmt.Errorf("%s%v went from %v to %v", name, labels, before.Sum(name, labels...), now.Sum(name, labels...))
		}
		return err
	}
}

func probe(path string, passes bool) symptom {
	return func(ctx context.Context, controller *harness.Controller, _ harness.Metrics) error {
		ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
		defer cancel()
		_, err := harness.Fetch(ctx, controller.MetricsURL+path)
		switch {
		case passes:
			return err
		case err == nil:
			return errors.New(path + " passes")
		}
		return nil
	}
}

func TestRecovery(t *testing.T) {
	t.Parallel()
	var (
		alive, dead    = probe("/healthz", true), probe("/healthz", false)
		ready, unready = probe("/readyz", true), probe("/readyz", false)
		staleWatch     = rises("understudy_watch_stale_seconds")
		failingRule    = rises("understudy_rule_failing")
	)
	answered := func(code string) symptom { return rises("understudy_api_requests_total", "code="+code) }
	cases := []struct {
		fault fault
		aim   aim
		// during has to show while the fault lasts, and after once it is over.
		during, after []symptom
	}{
		{fault: killed, during: []symptom{dead}},
		{fault: watchExpired, during: []symptom{unready, staleWatch, alive}, after: []symptom{
			rises("understudy_api_requests_total", "verb=list", "resource=namespaces"),
		}},
		{fault: watchStalled, during: []symptom{unready, staleWatch, alive}},
		{fault: throttled, aim: aim{kind: gadgets}, during: []symptom{answered("429"), falls("understudy_api_inflight_limit"), ready}},
		{fault: serverErrors, aim: aim{kind: gadgets}, during: []symptom{answered("500"), failingRule, staleWatch, ready}},
		{fault: repliesLost, aim: aim{kind: gadgets, spare: true}, during: []symptom{answered("error"), ready}},
		{fault: rightsRevoked, aim: aim{kind: gadgets, verbs: allVerbs}, during: []symptom{answered("403"), failingRule, ready}},
		{fault: kindRemoved, during: []symptom{failingRule, ready}},
		{fault: groupDown, aim: aim{kind: gadgets}, during: []symptom{answered("503"), staleWatch, ready}},
		{fault: leaderPaused, during: []symptom{dead}},
		{fault: serverRestart, during: []symptom{unready, staleWatch, alive}},
	}
	require.Len(t, cases, len(allFaults))

	ways := []harness.Mode{harness.Standalone}
	if soak {
		ways = modes
	}
	inEachMode(t, ways, func(t *testing.T, mode harness.Mode) {
		s := newStage(t, mode, 2*time.Second)
		for i, c := range cases {
			t.Run(c.fault.name, func(t *testing.T) {
				ctx, b, controller := t.Context(), settled(t, s, everyday(i)), s.controller
				before, err := controller.Metrics(ctx)
				require.NoError(t, err)
				show := func(symptoms []symptom) {
					for _, symptom := range symptoms {
						assert.NoError(t, harness.Await(ctx, patience, func(ctx context.Context) error { return symptom(ctx, controller, before) }))
					}
				}

				b.begin("round 2", true)
				heal, err := c.fault.inject(ctx, b, c.aim)
				require.NoError(t, err)
				played := make(chan error, 1)
				go func() { played <- b.play(ctx, 1, 0) }()
				// No step can be taken until the API server is back.
				if c.fault.name != serverRestart.name {
					assert.NoError(t, <-played)
					played <- nil
				}
				show(c.during)
				require.NoError(t, errors.Join(heal(ctx), <-played))

				require.NoError(t, b.finish(ctx))
				show(c.after)
			})
		}
		t.Run("targets tampered with while it is down", func(t *testing.T) { testTampering(t, settled(t, s, everyday(len(cases)+2))) })
		t.Run("the look after a gap fails", func(t *testing.T) { testFailedLook(t, settled(t, s, everyday(len(cases)+3))) })
		t.Run("a policy overtakes its trigger", func(t *testing.T) { testPolicyOvertakes(t, s, len(cases)+4) })
		t.Run("a deletion is never answered", func(t *testing.T) { testUnansweredDeletion(t, settled(t, s, everyday(len(cases)+5))) })
		t.Run(restoreName, func(t *testing.T) { testRestore(t, settled(t, s, everyday(len(cases)))) })
		t.Run("CRD of the triggers removed", func(t *testing.T) { testTriggerKindRemoved(t, settled(t, s, everyday(len(cases)+1))) })
	})
}

// testTampering changes targets alone, so that nothing but looking at them shows the need for repair.
func testTampering(t *testing.T, b *batch) {
	ctx := t.Context()
	b.begin("round 2", true)
	b.stage.controller.Kill()

	require.NoError(t, b.players[0].play(ctx, []step{
		{verb: editTarget, policy: 0, trigger: 0}, {verb: deleteTarget, policy: 0, trigger: 1},
		{verb: editTarget, policy: 1, trigger: 0}, {verb: rekeyTarget, policy: 1, trigger: 1},
	}, 0))
	require.NoError(t, b.stage.start(ctx))

	require.NoError(t, b.finish(ctx))
}

// testRestore brings the targets back first, when each of them looks abandoned. Later changes show
// that the new policies and triggers have inherited them.
func testRestore(t *testing.T, b *batch) {
	ctx := t.Context()

	require.NoError(t, b.restore(ctx, []role{stateRole, targetRole, controllerRole, policyRole, triggerRole, sourceRole}))

	b.begin("round 2", false)
	require.NoError(t, b.play(ctx, 1, 0))
	require.NoError(t, b.finish(ctx))
}

// testTriggerKindRemoved loses the triggers along with their kind, which is no reason to delete targets.
func testTriggerKindRemoved(t *testing.T, b *batch) {
	ctx, p := t.Context(), b.players[0]
	b.begin("without the kind", true)

	require.NoError(t, b.stage.undefine(ctx, widgets))

	assert.NoError(t, b.await(ctx, b.checkIdle))
	findings, err := b.judgeWrites()
	require.NoError(t, err)
	assert.NoError(t, b.report(findings))

	// Once the kind is back, the triggers are plainly gone until they are made again.
	for i := range 2 {
		p.record(event{verb: deleteTrigger, trigger: i, from: time.Now()})
	}
	require.NoError(t, b.stage.define(ctx, widgets))
	require.NoError(t, p.play(ctx, p.rounds[0][3:], 0))
	require.NoError(t, b.finish(ctx))
}
