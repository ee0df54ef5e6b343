package model

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/understudy/understudy/test/harness"
)

const (
	churnBatch  = 6
	churnRounds = 2
	// The slack allows for connections that are kept alive, and for maps and pools that have grown.
	goroutineSlack = 5
	heapSlack      = 3 << 20
	// lingering outlasts the watches that are kept in case a rule needs them again.
	lingering = time.Minute
	// drainLimit outlasts all that the controller remembers for a while on purpose.
	drainLimit = 3 * time.Minute
)

var heapInUse = regexp.MustCompile(`(?m)^# HeapAlloc = (\d+)$`)

// footprint is what a controller holds on to.
type footprint struct {
	goroutines int
	// feeds is its own count of what it follows, and watches the proxy's.
	feeds, watches int
	// policySeries counts the series of its metrics that name a policy.
	policySeries int
	// heap is in bytes, after a collection.
	heap int
}

// TestChurnLeaksNothing plays ever new histories against one process, among the faults that it
// survives. With all their objects gone, it has to hold no more than after the first few.
func TestChurnLeaksNothing(t *testing.T) {
	t.Parallel()
	length := knob(t, "MODEL_CHURN", time.ParseDuration, 5*time.Second, time.Hour)
	seed := knob(t, "MODEL_SEED", strconv.Atoi, 1, 1)
	ways, long := []harness.Mode{harness.BesideKyverno}, length >= time.Minute
	if long {
		ways = modes
	}
	inEachMode(t, ways, func(t *testing.T, mode harness.Mode) {
		ctx, s := t.Context(), newStage(t, mode, 10*time.Second)
		controller, dealer, played, steps := s.controller, newDealer(seed, proxyFaults), 0, 0
		churn := func() {
			var histories []history
			for range churnBatch {
				histories = append(histories, drawHistory(seed+played, churnRounds))
				played++
			}
			b, err := newBatch(s, histories...)
			require.NoError(t, err)
			for round := range churnRounds {
				require.NoError(t, dealer.playRound(ctx, b, round, round))
			}
			for _, p := range b.players {
				steps += p.taken
			}
			require.NoError(t, b.clear(ctx))
		}
		t.Run("a leak is noticed", func(t *testing.T) { testLeakIsNoticed(t, s) })
		churn()
		if long {
			time.Sleep(lingering)
		}
		before, err := s.restingFootprint(ctx)
		require.NoError(t, err)

		for began := time.Now(); time.Since(began) < length; {
			churn()
		}

		var after footprint
		assert.NoError(t, harness.Await(ctx, drainLimit, func(ctx context.Context) (err error) {
			if after, err = s.restingFootprint(ctx); err != nil {
				return err
			}
			// Series outlive their policy until its deletion has been scraped. A short run does not wait.
			if long && after.policySeries > 0 {
				return fmt.Errorf("%d series name policies that have gone", after.policySeries)
			}
			return after.checkWithin(before)
		}))
		require.Same(t, controller, s.controller, "a restart would hide a leak")
		t.Logf("%d histories, %d steps and %d faults\nbefore: %+v\nafter:  %+v", played, steps, dealer.total(), before, after)
	})
}

// testLeakIsNoticed leaves the controller with policies to serve and idle connections to mind.
func testLeakIsNoticed(t *testing.T, s *stage) {
	ctx := t.Context()
	before, err := s.restingFootprint(ctx)
	require.NoError(t, err)
	settled(t, s, everyday(0))
	for range 2 * goroutineSlack {
		transport := &http.Transport{}
		defer transport.CloseIdleConnections()
		reply, err := (&http.Client{Transport: transport}).Head(s.controller.MetricsURL + "/healthz")
		require.NoError(t, err)
		require.NoError(t, reply.Body.Close())
	}

	leaking, err := s.restingFootprint(ctx)

	require.NoError(t, err)
	assert.Positive(t, leaking.policySeries)
	leaking.heap += 2 * heapSlack // Nothing outside the controller can make it hold that much.
	for _, what := range []string{"goroutines", "feeds", "watches", "heap"} {
		assert.ErrorContains(t, leaking.checkWithin(before), what)
	}
}

func (f footprint) checkWithin(before footprint) error {
	var errs []error
	check := func(what string, now, then, slack int) {
		if now > then+slack {
			errs = append(errs, fmt.Errorf("%s grew from %d to %d", what, then, now))
		}
	}
	check("goroutines", f.goroutines, before.goroutines, goroutineSlack)
	check("feeds", f.feeds, before.feeds, 0)
	check("watches", f.watches, before.watches, 0)
	check("heap", f.heap, before.heap, heapSlack)
	return errors.Join(errs...)
}

// restingFootprint takes the greatest of a few looks, because a watch is closed for a moment when it is
// renewed.
func (s *stage) restingFootprint(ctx context.Context) (footprint, error) {
	var f footprint
	for range 5 {
		time.Sleep(100 * time.Millisecond)
		metrics, err := s.controller.Metrics(ctx)
		if err != nil {
			return f, err
		}
		watches, series := 0, map[string]int{}
		s.proxy.eachWatch(func(*watch) { watches++ })
		for _, family := range metrics {
			for _, metric := range family.GetMetric() {
				for _, label := range metric.GetLabel() {
					series[label.GetName()]++
				}
			}
		}
		f.goroutines, f.feeds = max(f.goroutines, int(metrics.Sum("go_goroutines"))), max(f.feeds, int(metrics.Sum("understudy_watches")))
		f.watches, f.policySeries = max(f.watches, watches), series["policy"]+series["policy_name"]
	}
	profile, err := harness.Fetch(ctx, s.controller.ProfileURL+"/debug/pprof/heap?gc=1&debug=1")
	if err != nil {
		return f, err
	}
	match := heapInUse.FindSubmatch(profile)
	if match == nil {
		return f, errors.New("the heap profile has no HeapAlloc")
	}
	f.heap, err = strconv.Atoi(string(match[1]))
	return f, err
}
