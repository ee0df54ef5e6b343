package model

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// calmSpan is how long the steps of a round without faults take.
	calmSpan = 2 * time.Second
	// strikeTries allows for a fault that hits nothing because another has stopped the controller.
	strikeTries = 4
)

// dealer deals faults from a shuffled deck, and counts those that took effect. The first deck has one
// of each kind.
type dealer struct {
	random *rand.Rand
	kinds  []fault
	deck   []fault
	// dealt counts by name. One injection is one fault, however many histories it hits.
	dealt map[string]int
}

// blow is one planned injection.
type blow struct {
	fault
	aim          aim
	after, lasts time.Duration
}

func newDealer(seed int, kinds []fault) *dealer {
	d := &dealer{random: rand.New(rand.NewPCG(uint64(seed), 0)), kinds: kinds, dealt: map[string]int{}}
	d.deck = shuffled(d.random, kinds)
	return d
}

func (d *dealer) total() int {
	total := 0
	for count := range maps.Values(d.dealt) {
		total += count
	}
	return total
}

func (d *dealer) draw() blow {
	if len(d.deck) == 0 {
		for _, f := range d.kinds {
			d.deck = append(d.deck, slices.Repeat([]fault{f}, f.weight)...)
		}
		d.deck = shuffled(d.random, d.deck)
	}
	b := blow{
		fault: d.deck[0], aim: aim{spare: d.random.IntN(2) == 0},
		after: time.Duration(d.random.IntN(600)) * time.Millisecond, lasts: time.Duration(100+d.random.IntN(1400)) * time.Millisecond,
	}
	d.deck = d.deck[1:]
	switch b.name {
	case rightsRevoked.name:
		b.aim.kind = oneOf(d.random, grantedKinds...)
		b.aim.verbs = oneOf(d.random, allVerbs, allVerbs[:3], allVerbs[3:], []string{"watch"}, []string{"patch"}, []string{"delete"})
	case groupDown.name:
		b.aim.kind = oneOf(d.random, gadgets, gadgets, classicPolicies, celPolicies)
	case watchExpired.name, watchStalled.name, throttled.name, serverErrors.name, repliesLost.name:
		if d.random.IntN(2) == 0 {
			b.aim.kind = oneOf(d.random, namespaces, configMaps, secrets, widgets, gadgets, classicPolicies, celPolicies)
		}
	}
	return b
}

// playRound plays one round of a batch among so many faults, and judges it.
func (d *dealer) playRound(ctx context.Context, b *batch, round, faults int) error {
	lanes, spans := map[bool][]blow{}, map[bool]time.Duration{}
	for range faults {
		blow := d.draw()
		lanes[blow.inProxy] = append(lanes[blow.inProxy], blow)
		spans[blow.inProxy] += blow.after + blow.lasts + blow.overhead
	}
	b.begin(fmt.Sprint("round ", round+1), faults > 0)
	var group errgroup.Group
	landed := make(chan string, faults)
	group.Go(func() error { return b.play(ctx, round, max(calmSpan, spans[false], spans[true])) })
	for _, lane := range lanes {
		group.Go(func() error {
			for _, blow := range lane {
				err := b.strike(ctx, blow)
				for try := 1; try < strikeTries && errors.Is(err, errMissed); try++ {
					err = b.strike(ctx, blow)
				}
				if err == nil {
					landed <- blow.name
				} else if !errors.Is(err, errMissed) {
					return fmt.Errorf("%s: %w", blow.name, err)
				}
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	close(landed)
	for name := range landed {
		d.dealt[name]++
	}
	return b.finish(ctx)
}

// strike injects a fault and heals it.
func (b *batch) strike(ctx context.Context, blow blow) error {
	time.Sleep(blow.after)
	if blow.inProxy {
		blow.aim.kind = b.stage.proxy.inUse(blow)
	} else if err := b.stage.supervise(ctx); err != nil {
		return err
	}
	heal, err := blow.inject(ctx, b, blow.aim)
	if err != nil {
		return err
	}
	b.note("%s begins %s %s", blow.name, blow.aim.kind.plural, blow.aim.verbs)
	time.Sleep(blow.lasts)
	defer b.note("%s ends", blow.name)
	return heal(ctx)
}

// inUse is the kind that a blow aims at if the controller watches it, and otherwise one that it always
// watches.
func (p *proxy) inUse(blow blow) kind {
	chosen := classicPolicies
	p.eachWatch(func(w *watch) {
		if blow.aim.covers(w.call) {
			chosen = blow.aim.kind
		}
	})
	return chosen
}

func oneOf[T any](random *rand.Rand, options ...T) T { return options[random.IntN(len(options))] }

func shuffled[T any](random *rand.Rand, items []T) []T {
	items = slices.Clone(items)
	random.Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
	return items
}
