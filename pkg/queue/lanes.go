package queue

import (
	"container/list"
	"sync"
	"time"
)

// Priority orders keys that are ready.
type Priority uint8

// Live work answers something that has just happened. Bulk work is a backlog, a pass over existing
// objects, or a retry.
const (
	Bulk Priority = iota
	Live
)

// reserved is how many workers a lane gets even when others have taken the whole allowance. It is
// what keeps healthy work moving past a policy whose every write hangs.
const reserved = 4

type laneKey struct {
	group    string
	priority Priority
}

type lane struct {
	key     laneKey
	waiting list.List
	running int
	// turn is when the lane was last served, counted in keys.
	turn uint64
}

type waiter[K comparable] struct {
	key  K
	lane *lane
	// since is in Unix milliseconds, which saves a size class on each of many keys.
	since int64
}

// lanes is the workqueue.Queue behind a Queue: one first-in, first-out lane for each group and
// priority. Len counts only keys that may start now, which is how workers are shared out; a worker
// that finishes always asks again, so none that becomes eligible is overlooked.
type lanes[K comparable] struct {
	group   func(K) string
	workers int

	mu      sync.Mutex
	lanes   map[laneKey]*lane
	waiting map[K]*list.Element
	running map[K]*lane
	// promoted has the keys that were added as Live and have not been placed yet.
	promoted  map[K]struct{}
	overflows map[string]*overflow[K]
	turn      uint64
}

func newLanes[K comparable](group func(K) string, workers int) *lanes[K] {
	return &lanes[K]{
		group: group, workers: workers, overflows: map[string]*overflow[K]{},
		lanes: map[laneKey]*lane{}, waiting: map[K]*list.Element{}, running: map[K]*lane{}, promoted: map[K]struct{}{},
	}
}

// promote makes the key's next placing Live, and moves it if it is waiting.
func (l *lanes[K]) promote(key K) (moved bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	element := l.waiting[key]
	if element == nil {
		if held := l.overflows[l.group(key)]; held != nil {
			held.remove(key)
		}
		l.promoted[key] = struct{}{}
		return false
	}
	w := element.Value.(waiter[K])
	if w.lane.key.priority == Live {
		return false
	}
	w.lane.waiting.Remove(element)
	l.tidy(w.lane)
	l.place(key, Live, w.since)
	return true
}

func (l *lanes[K]) place(key K, priority Priority, since int64) {
	name := laneKey{l.group(key), priority}
	target := l.lanes[name]
	if target == nil {
		target = &lane{key: name}
		l.lanes[name] = target
	}
	l.waiting[key] = target.waiting.PushBack(waiter[K]{key, target, since})
}

func (l *lanes[K]) tidy(idle *lane) {
	if idle.running == 0 && idle.waiting.Len() == 0 {
		delete(l.lanes, idle.key)
	}
}

func (*lanes[K]) Touch(K) {}

func (l *lanes[K]) Push(key K) {
	l.mu.Lock()
	defer l.mu.Unlock()
	priority := Bulk
	if _, found := l.promoted[key]; found {
		priority = Live
		delete(l.promoted, key)
	}
	l.place(key, priority, time.Now().UnixMilli())
}

// Len is 1 if a key may start, and 0 otherwise.
func (l *lanes[K]) Len() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.next(true) == nil {
		return 0
	}
	return 1
}

// next picks Live over Bulk, then the lane with the fewest workers, then the one served longest ago.
// A Bulk lane with no worker at all ranks as Live, so that it always drains.
func (l *lanes[K]) next(eligibleOnly bool) *lane {
	var best *lane
	urgent := func(c *lane) bool {
		return c.key.priority == Live || c.running == 0 && l.turn-c.turn > uint64(l.workers)
	}
	for _, c := range l.lanes {
		if c.waiting.Len() == 0 || eligibleOnly && len(l.running) >= l.workers && c.running >= reserved {
			continue
		}
		switch {
		case best == nil:
			best = c
		case urgent(c) != urgent(best):
			if urgent(c) {
				best = c
			}
		case c.running < best.running, c.running == best.running && c.turn < best.turn:
			best = c
		}
	}
	return best
}

func (l *lanes[K]) Pop() K {
	l.mu.Lock()
	defer l.mu.Unlock()
	chosen := l.next(true)
	if chosen == nil { // A promotion since Len has moved the eligible key into a full lane.
		chosen = l.next(false)
	}
	key := chosen.waiting.Remove(chosen.waiting.Front()).(waiter[K]).key
	delete(l.waiting, key)
	l.turn++
	chosen.running, chosen.turn, l.running[key] = chosen.running+1, l.turn, chosen
	return key
}

func (l *lanes[K]) done(key K) {
	l.mu.Lock()
	defer l.mu.Unlock()
	finished := l.running[key]
	delete(l.running, key)
	finished.running--
	l.tidy(finished)
}

// Backlog is what is waiting for a worker.
type Backlog struct {
	Waiting int
	// Oldest is zero if nothing is waiting.
	Oldest time.Time
}

func (b *Backlog) add(waiting int, since time.Time) {
	b.Waiting += waiting
	if b.Oldest.IsZero() || since.Before(b.Oldest) {
		b.Oldest = since
	}
}

func (l *lanes[K]) backlog() (total Backlog, groups map[string]Backlog, running int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	groups = map[string]Backlog{}
	count := func(name string, waiting int, since time.Time) {
		group := groups[name]
		total.add(waiting, since)
		group.add(waiting, since)
		groups[name] = group
	}
	for name, c := range l.lanes {
		if front := c.waiting.Front(); front != nil {
			count(name.group, c.waiting.Len(), time.UnixMilli(front.Value.(waiter[K]).since))
		}
	}
	for name, held := range l.overflows {
		for _, b := range held {
			if b.keys.Len() > 0 {
				count(name, b.keys.Len(), b.since)
			}
		}
	}
	return total, groups, len(l.running)
}
