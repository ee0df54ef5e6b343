package model

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/dynamic"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/test/harness"
)

// TestChecksCatchABadController gives each history of a batch a controller with one defect. The proxy
// turns some of the real one's writes into dry runs, and the test adds others under its account.
func TestChecksCatchABadController(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), newStage(t, harness.Standalone, 2*time.Second)
	impostor := dynamic.NewForConfigOrDie(s.identity)
	remove := func(at address, guarded bool) error {
		o, err := s.get(ctx, at)
		if err != nil {
			return err
		}
		var options metav1.DeleteOptions
		if guarded {
			options.Preconditions = metav1.NewUIDPreconditions(string(o.GetUID()))
		}
		return impostor.Resource(at.kind.resource()).Namespace(at.namespace).Delete(ctx, at.name, options)
	}
	write := func(at address, patch string) error {
		_, err := impostor.Resource(at.kind.resource()).Namespace(at.namespace).Patch(ctx, at.name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
		return err
	}
	// In the second round of everyday, t0 is edited, t1 is deleted and t2 is created.
	defects := []struct {
		name string
		// drops is the namespace in which the controller's writes to the history's targets do nothing.
		drops string
		// adds is done before the second round. A history that has it takes no steps in that round.
		adds func(h history) error
		want []offence
	}{
		{name: "none"},
		{name: "never updates", drops: targetNamespace(0, 0), want: []offence{stale}},
		{name: "never deletes", drops: targetNamespace(0, 1), want: []offence{surplus}},
		{name: "never creates", drops: targetNamespace(0, 2), want: []offence{missing}},
		{name: "deletes a target and makes it again", want: []offence{wrongDelete, needlessWrite},
			adds: func(h history) error { return remove(h.targetAt(0, 0, 0), true) }},
		{name: "deletes by name", want: []offence{wrongDelete, needlessWrite, unguardedDelete},
			adds: func(h history) error { return remove(h.targetAt(0, 0, 0), false) }},
		{name: "rewrites a target", want: []offence{needlessWrite},
			adds: func(h history) error { return write(h.targetAt(0, 0, 0), "{}") }},
		{name: "writes to a trigger", want: []offence{needlessWrite},
			adds: func(h history) error { return write(h.triggerAt(0), "{}") }},
		{name: "mislabels a target", drops: targetNamespace(0, 0), want: []offence{mislabelled},
			adds: func(h history) error {
				_, err := s.patch(ctx, h.targetAt(0, 0, 0), fields{"metadata": fields{"labels": fields{api.TriggerUIDLabel: "another"}}})
				return err
			}},
	}
	var histories []history
	want := map[string]sets.Set[offence]{}
	for i, d := range defects {
		histories = append(histories, everyday(i))
		if want[d.name] = sets.New(d.want...); d.adds != nil {
			histories[i].rounds[1] = nil
		}
	}
	b := settled(t, s, histories...)

	s.proxy.meddle(func(c call) bool {
		for i, d := range defects {
			if c.writes() && d.drops != "" && c.Namespace == d.drops && strings.HasPrefix(c.Name, histories[i].id()+"-") {
				pretend(c)
			}
		}
		return false
	})
	defer s.proxy.meddle(nil)
	b.begin("round 2", false)
	for i, d := range defects {
		if d.adds != nil {
			require.NoError(t, d.adds(histories[i]), d.name)
		}
	}
	require.NoError(t, b.play(ctx, 1, 0))

	var got map[string]sets.Set[offence]
	mark, notes := b.mark, notes{}
	err := harness.Await(ctx, patience, func(ctx context.Context) error {
		objects, err := b.targets(ctx)
		require.NoError(t, err)
		notes.unguarded = append(notes.unguarded, s.proxy.takeNotes().unguarded...)
		requests, err := s.Requests(harness.User, mark)
		require.NoError(t, err)
		findings := append(b.judgeTargets(objects), b.judgeRequests(requests, notes)...)
		got = map[string]sets.Set[offence]{}
		for i, d := range defects {
			got[d.name] = sets.New[offence]()
			for _, f := range findings {
				if f.player == b.players[i] {
					got[d.name].Insert(f.offence)
				}
			}
		}
		if !maps.EqualFunc(want, got, sets.Set[offence].Equal) {
			return fmt.Errorf("the findings are %v", findings)
		}
		return nil
	})
	assert.NoError(t, err)
	assert.Equal(t, want, got)
}

// pretend makes a write a dry run, which is answered as if it had been stored.
func pretend(c call) {
	c.r.URL.RawQuery = strings.TrimPrefix(c.r.URL.RawQuery+"&dryRun=All", "&")
	if c.Verb == "delete" {
		// The options in a delete's body would win over those in its URL.
		c.r.ContentLength = 0
	}
}
