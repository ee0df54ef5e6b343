package queue

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/understudy/understudy/pkg/metrics"
)

var errBroken = errors.New("broken")

// Keys are "group/name". The clock is synctest's, so no test waits for real.
func newQueue(workers int, handle func(context.Context, string) error) *Queue[string] {
	group := func(key string) string { return strings.Split(key, "/")[0] }
	return New(Config[string]{Name: "test", Workers: workers, Spare: 16, Group: group, Handle: handle}, zap.NewNop(), metrics.New(""))
}

func start(t *testing.T, q *Queue[string]) {
	t.Helper()
	var running sync.WaitGroup
	running.Go(func() { q.Run(t.Context()) })
	t.Cleanup(running.Wait)
}

func fill(q *Queue[string], group string, count int) {
	for i := range count {
		q.Add(fmt.Sprintf("%s/%d", group, i), Bulk)
	}
}

func TestLiveWorkAndOtherGroupsOvertakeABacklog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var done sync.Map
		q := newQueue(8, func(_ context.Context, key string) error {
			time.Sleep(time.Second)
			done.Store(key, true)
			return nil
		})
		fill(q, "big", 1000)
		start(t, q)
		time.Sleep(1500 * time.Millisecond)
		q.Add("big/999", Live)
		q.Add("small/0", Bulk)
		time.Sleep(2 * time.Second)
		for key, want := range map[string]bool{"big/999": true, "small/0": true, "big/100": false} {
			_, handled := done.Load(key)
			assert.Equal(t, want, handled, key)
		}
	})
}

func TestAGroupThatHangsOrPanicsHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var healthy atomic.Int64
		q := newQueue(8, func(ctx context.Context, key string) error {
			switch key[0] {
			case 'h':
				<-ctx.Done()
			case 'p':
				panic("a secret")
			default:
				healthy.Add(1)
			}
			return nil
		})
		fill(q, "hangs", 100)
		fill(q, "panics", 3)
		start(t, q)
		synctest.Wait()
		fill(q, "well", 100)
		synctest.Wait()
		assert.EqualValues(t, 100, healthy.Load())
		assert.Equal(t, 3, q.Failing())
	})
}

func TestAPanicsValueIsNotRepeated(t *testing.T) {
	err := Guard(zap.NewNop(), func() error { panic("a secret") })
	require.Error(t, err)
	assert.NotContains(t, err.Error(), "secret")
}

func TestAGroupRecoversWithinSecondsHoweverLongItHasFailed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mended atomic.Bool
		var tries atomic.Int64
		q := newQueue(4, func(context.Context, string) error {
			if tries.Add(1); mended.Load() {
				return nil
			}
			return errBroken
		})
		fill(q, "rule", 200)
		start(t, q)
		time.Sleep(30 * time.Minute)
		before := tries.Load()
		time.Sleep(time.Minute)
		assert.Less(t, tries.Load()-before, int64(270), "retries have backed off to one probe a second and one try for each key")
		require.Equal(t, 200, q.Failing())

		mended.Store(true)
		time.Sleep(3 * time.Second)
		assert.Zero(t, q.Failing())
	})
}

func TestLaterIsNoFailureAndStuckIsNotProbed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var later, stuck atomic.Int64
		q := newQueue(2, func(_ context.Context, key string) error {
			if key == "stuck/0" {
				stuck.Add(1)
				return Stuck(errBroken)
			}
			if later.Add(1) == 1 {
				return Later(5 * time.Second)
			}
			return nil
		})
		fill(q, "later", 1)
		fill(q, "stuck", 1)
		start(t, q)
		time.Sleep(4 * time.Second)
		idle, _ := q.Idle()
		assert.False(t, idle)
		assert.Equal(t, 1, q.Failing())
		time.Sleep(20 * time.Second)
		assert.EqualValues(t, 2, later.Load())
		assert.EqualValues(t, 1, stuck.Load())
		time.Sleep(stuckRetry)
		assert.EqualValues(t, 2, stuck.Load())
	})
}

func TestEveryAddIsFollowedByARunAndNoKeyRunsTwiceAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const keys = 40
		var added, seen, running [keys]atomic.Int64
		q := newQueue(6, func(_ context.Context, key string) error {
			var group, i int
			_, err := fmt.Sscanf(key, "%d/%d", &group, &i)
			assert.EqualValues(t, 1, running[i].Add(1))
			seen[i].Store(added[i].Load())
			time.Sleep(time.Duration(i) * time.Millisecond)
			running[i].Add(-1)
			return err
		})
		start(t, q)
		var adders sync.WaitGroup
		for seed := range uint64(4) {
			adders.Go(func() {
				random := rand.New(rand.NewPCG(seed, 0))
				for range 500 {
					i := random.IntN(keys)
					added[i].Add(1)
					q.Add(fmt.Sprintf("%d/%d", i%3, i), []Priority{Bulk, Live}[random.IntN(2)])
					time.Sleep(time.Duration(random.IntN(3)) * time.Millisecond)
				}
			})
		}
		adders.Wait()
		time.Sleep(time.Minute)
		for i := range keys {
			assert.Equal(t, added[i].Load(), seen[i].Load(), "key %d", i)
		}
	})
}

func BenchmarkQueue(b *testing.B) {
	var done sync.WaitGroup
	q := newQueue(32, func(context.Context, string) error { done.Done(); return nil })
	go q.Run(b.Context())
	for b.Loop() {
		done.Add(1000)
		fill(q, "rule", 1000)
		done.Wait()
	}
}

func TestALongBacklogIsCountedMergedAndWorkedOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const count = 10 * laneWindow
		var mu sync.Mutex
		runs := map[string]int{}
		q := newQueue(8, func(_ context.Context, key string) error {
			time.Sleep(time.Second)
			mu.Lock()
			defer mu.Unlock()
			runs[key]++
			return nil
		})
		began := time.Now()
		fill(q, "big", count)
		fill(q, "big", count)
		// This empties the lane that the held keys are waiting behind.
		for i := range laneWindow + 1 {
			q.Add(fmt.Sprint("big/", i), Live)
		}
		start(t, q)
		time.Sleep(time.Minute + time.Second/2)

		mu.Lock()
		_, _, running := q.lanes.backlog()
		assert.Equal(t, count-len(runs)-running, q.Backlogs()["big"].Waiting)
		mu.Unlock()
		assert.WithinDuration(t, began, q.Backlogs()["big"].Oldest, 0)
		time.Sleep(time.Hour)
		idle, _ := q.Idle()
		assert.True(t, idle)
		assert.Len(t, runs, count)
		for key, times := range runs {
			require.Equal(t, 1, times, key)
		}
	})
}
