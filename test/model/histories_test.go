package model

import (
	"errors"
	"maps"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/understudy/understudy/test/harness"
)

var soak = os.Getenv("SOAK") == "1"

// knob reads one of the variables that the package's comment lists.
func knob[T any](t *testing.T, name string, parse func(string) (T, error), quick, long T) T {
	t.Helper()
	if text := os.Getenv(name); text != "" {
		value, err := parse(text)
		require.NoError(t, err, name)
		return value
	}
	if soak {
		return long
	}
	return quick
}

// run is the share of the histories that one stage plays.
type run struct {
	histories, faults, batchSize, rounds int
	nextSeed                             int
	dealer                               *dealer
	played, steps                        int
}

func TestHistories(t *testing.T) {
	t.Parallel()
	seed := knob(t, "MODEL_SEED", strconv.Atoi, 1, 1)
	histories := knob(t, "MODEL_HISTORIES", strconv.Atoi, 16, 500)
	faults := knob(t, "MODEL_FAULTS", strconv.Atoi, 24, 1000)
	batchSize := knob(t, "MODEL_BATCH", strconv.Atoi, 8, 25)
	rounds := knob(t, "MODEL_ROUNDS", strconv.Atoi, 4, 6)
	clusters := knob(t, "MODEL_CLUSTERS", strconv.Atoi, 1, 2)
	require.Positive(t, min(histories, batchSize, clusters, rounds-1), "a run needs a history, a batch, a cluster and two rounds")
	lanes := slices.Repeat(modes, clusters)

	var mu sync.Mutex
	began, played, steps, dealt := time.Now(), 0, 0, map[string]int{}
	var taken [2]atomic.Int32
	inEachMode(t, lanes, func(t *testing.T, mode harness.Mode) {
		way := slices.Index(modes, mode)
		lane := way*clusters + int(taken[way].Add(1)) - 1
		r := &run{
			histories: ceiling(histories, len(lanes)), faults: ceiling(faults, len(lanes)), batchSize: batchSize, rounds: rounds,
			nextSeed: seed + lane*(histories/len(lanes)), dealer: newDealer(seed+lane, allFaults),
		}
		s := newStage(t, mode, time.Second)
		// A fault that hits nothing does not count, so the faults can call for more histories.
		for r.played < r.histories || r.dealer.total() < r.faults {
			r.playBatch(t, s)
			t.Logf("%d histories and %d faults after %s", r.played, r.dealer.total(), time.Since(began).Round(time.Second))
		}
		mu.Lock()
		defer mu.Unlock()
		played, steps = played+r.played, steps+r.steps
		for name, count := range r.dealer.dealt {
			dealt[name] += count
		}
	})

	total := 0
	for _, name := range slices.Sorted(maps.Keys(dealt)) {
		t.Logf("%6d  %s", dealt[name], name)
		total += dealt[name]
	}
	t.Logf("%d histories of %d steps in all, among %d faults, in %s", played, steps, total, time.Since(began).Round(time.Second))
	if soak && faults >= 100 && !t.Failed() {
		assert.Len(t, dealt, len(allFaults)+1, "a long run has every kind of fault")
	}
}

// playBatch plays the next histories. One of their rounds is calm, a backup is restored before the
// last, and at the end a restart has to change nothing.
func (r *run) playBatch(t *testing.T, s *stage) {
	ctx := t.Context()
	judge := func(err error) {
		if !assert.NoError(t, err) && !errors.Is(err, errBroken) {
			t.FailNow()
		}
	}
	size, batchesLeft := min(r.batchSize, r.histories), 1
	if left := r.histories - r.played; left > 0 {
		size, batchesLeft = min(size, left), ceiling(left, size)
	}
	var histories []history
	for range size {
		histories = append(histories, drawHistory(r.nextSeed, r.rounds))
		r.nextSeed++
	}
	b, err := newBatch(s, histories...)
	require.NoError(t, err)
	goal := r.dealer.total() + ceiling(r.faults-r.dealer.total(), batchesLeft)
	calm, stormsLeft, restoresLeft := r.dealer.random.IntN(r.rounds-1), r.rounds-1, min(r.faults, 1)
	for round := range r.rounds {
		if round == r.rounds-1 && restoresLeft > 0 {
			judge(b.restore(ctx, shuffled(r.dealer.random, restoreRoles)))
			r.dealer.dealt[restoreName]++
			restoresLeft--
		}
		faults := 0
		if round != calm {
			faults = ceiling(max(0, goal-r.dealer.total()-restoresLeft), stormsLeft)
			stormsLeft--
		}
		judge(r.dealer.playRound(ctx, b, round, faults))
	}
	b.begin("restart", true)
	require.NoError(t, errors.Join(s.controller.Stop(), s.start(ctx)))
	judge(b.finish(ctx))
	for _, p := range b.players {
		r.played, r.steps = r.played+1, r.steps+p.taken
	}
	require.NoError(t, b.clear(ctx))
}

func ceiling(a, b int) int { return (a + b - 1) / b }
