package work

import (
	"sync"

	"github.com/understudy/understudy/pkg/cluster"
)

// Locks lets one unit at a time work on an object. Objects never share a lock, so a write that hangs
// holds up no other. The zero value is ready to use.
type Locks struct {
	mu   sync.Mutex
	held map[cluster.Ref]*objectLock
}

type objectLock struct {
	sync.Mutex
	users int
}

// Lock waits for the object, and says whether another unit had it.
func (l *Locks) Lock(ref cluster.Ref) (unlock func(), contended bool) {
	l.mu.Lock()
	if l.held == nil {
		l.held = map[cluster.Ref]*objectLock{}
	}
	lock, contended := l.held[ref]
	if !contended {
		lock = &objectLock{}
		l.held[ref] = lock
	}
	lock.users++
	l.mu.Unlock()

	lock.Lock()
	return func() {
		lock.Unlock()
		l.mu.Lock()
		defer l.mu.Unlock()
		if lock.users--; lock.users == 0 {
			delete(l.held, ref)
		}
	}, contended
}
