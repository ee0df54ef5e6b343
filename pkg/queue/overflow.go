package queue

import (
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
)

// laneWindow is how many Bulk keys of one group the workqueue holds.
const laneWindow = 512

// overflow holds a group's other Bulk keys at a fraction of the workqueue's cost in memory.
// The order within a batch is lost; the first batch is used up before the second.
type overflow[K comparable] [2]batch[K]

type batch[K comparable] struct {
	keys  sets.Set[K]
	most  int
	since time.Time
}

func (o *overflow[K]) add(key K) {
	if o[0].keys.Has(key) {
		return
	}
	if o[1].keys == nil {
		o[1] = batch[K]{keys: sets.New[K](), since: time.Now()}
	}
	o[1].keys.Insert(key)
}

func (o *overflow[K]) remove(key K) {
	o[0].keys.Delete(key)
	o[1].keys.Delete(key)
}

func (o *overflow[K]) len() int { return o[0].keys.Len() + o[1].keys.Len() }

// take removes up to so many keys, and at least one if there is any.
func (o *overflow[K]) take(count int) (keys []K) {
	if o[0].keys.Len() == 0 {
		o[0], o[1] = o[1], batch[K]{}
	}
	for key := range o[0].keys {
		o[0].keys.Delete(key)
		if keys = append(keys, key); len(keys) == count {
			break
		}
	}
	o[0].keys = Shrink(o[0].keys, &o[0].most)
	return keys
}

// hold keeps a Bulk key out of the workqueue, if that has enough of its group.
func (l *lanes[K]) hold(key K) (held bool) {
	group := l.group(key)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.waiting[key] != nil || l.overflows[group] == nil && l.bulk(group) < laneWindow {
		return false
	}
	if l.overflows[group] == nil {
		l.overflows[group] = &overflow[K]{}
	}
	l.overflows[group].add(key)
	return true
}

// release returns the held keys for which the workqueue has room again. It is called for each key that
// a worker takes, so a group that holds keys always has one on its way to a worker.
func (l *lanes[K]) release(group string) []K {
	l.mu.Lock()
	defer l.mu.Unlock()
	held := l.overflows[group]
	if held == nil || l.bulk(group) > laneWindow/2 {
		return nil
	}
	keys := held.take(laneWindow / 2)
	if held.len() == 0 {
		delete(l.overflows, group)
	}
	return keys
}

func (l *lanes[K]) bulk(group string) int {
	if found := l.lanes[laneKey{group, Bulk}]; found != nil {
		return found.waiting.Len()
	}
	return 0
}
