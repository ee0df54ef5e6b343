package model

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/understudy/understudy/pkg/api"
)

// This file sets up orders of events that random histories hit only once in hundreds.

// testFailedLook changes a source during a gap in its watch, and fails the read that would show that.
func testFailedLook(t *testing.T, b *batch) {
	ctx, p := t.Context(), b.players[0]
	b.begin("round 2", true)
	closeGap, err := expireWatches(ctx, b, aim{kind: secrets})
	require.NoError(t, err)
	require.NoError(t, p.play(ctx, []step{{verb: editSource}}, 0))
	require.NoError(t, closeGap(ctx))
	heal, _ := b.stage.proxy.interfere(func(c call) bool { return c.place() == p.sourceAt(0).place() }, false, func(c call) {
		b.stage.proxy.refuse(c, http.StatusInternalServerError, metav1.StatusReasonInternalError)
	})

	require.NoError(t, heal(ctx))

	require.NoError(t, b.finish(ctx))
}

// testPolicyOvertakes has the controller learn of policies before older changes to namespaces. Those are
// existing triggers to them, and no requests.
func testPolicyOvertakes(t *testing.T, s *stage, seed int) {
	plain := rule{method: data, targetKind: configMaps}
	forExisting := plain
	forExisting.existing = true
	ctx, b := t.Context(), settled(t, s, history{seed: seed, triggerKind: namespaces, rules: [policyCount]rule{forExisting, plain}, rounds: [][]step{
		{{verb: createTrigger, trigger: 1, on: true}}, {{verb: createTrigger, on: true}, {verb: annotateTrigger, trigger: 1}},
		{{verb: createPolicy, policy: 0}, {verb: createPolicy, policy: 1}},
	}})
	b.begin("round 2", true)
	heal, err := stallWatches(ctx, b, aim{kind: namespaces})
	require.NoError(t, err)

	require.NoError(t, b.play(ctx, 1, 0))
	time.Sleep(time.Second) // Within one second, the model allows either order.
	require.NoError(t, b.play(ctx, 2, 0))
	require.NoError(t, heal(ctx))

	require.NoError(t, b.finish(ctx))
}

// testUnansweredDeletion has the controller learn only from its watch that it has deleted the copies of a
// source. Their triggers still count as served when the source returns.
func testUnansweredDeletion(t *testing.T, b *batch) {
	ctx, p := t.Context(), b.players[0]
	b.begin("round 2", true)
	b.stage.proxy.eachWatch(func(w *watch) { w.stalled.Store(w.r.URL.Query().Get("labelSelector") == api.PolicyNameLabel) })
	heal, err := loseReplies(ctx, b, aim{kind: secrets, spare: true, verbs: []string{"delete"}})
	require.NoError(t, err)
	require.NoError(t, p.play(ctx, []step{{verb: deleteSource}}, 0))
	require.NoError(t, b.await(ctx, b.checkIdle))
	require.NoError(t, heal(ctx))

	require.NoError(t, p.play(ctx, []step{{verb: createSource}}, 0))

	require.NoError(t, b.finish(ctx))
}
