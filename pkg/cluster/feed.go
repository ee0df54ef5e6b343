package cluster

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"go.uber.org/zap"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

const (
	// MinPoll is the shortest pause between polls that are not hurried.
	MinPoll = 2 * time.Second
	// hurryDelay gives a request that admission has just passed the time to be stored.
	hurryDelay = 250 * time.Millisecond
	maxRetry   = 5 * time.Second
	// RetryInterval is a fair pause before asking again for something that start-up needs.
	RetryInterval = 250 * time.Millisecond
)

// Change is how a Feed came by an object.
type Change uint8

// The ways for an object to reach a Sink.
const (
	Listed Change = iota
	Added
	Modified
	Deleted
)

// Sink takes what a Feed finds, from one goroutine. It keeps only what it needs of each object, so
// that memory follows their number and not their size.
type Sink interface {
	Observe(change Change, object metav1.Object)
	// BeginList and EndList bracket a complete list: what was not observed between them is gone. A
	// list that fails has no EndList.
	BeginList()
	EndList()
}

// Feed is an informer without a store. It lists and then watches; without the right to watch, it
// polls; and it recovers by itself when the resource or the right arrives.
type Feed struct {
	client *Client
	query  Query
	sink   Sink
	// fromNow skips the contents of lists. EndList then means that changes may have been missed.
	fromNow bool
	settled chan struct{}
	hurry   chan struct{}

	mu     sync.Mutex
	status feedStatus
	// interrupt ends the current watch.
	interrupt context.CancelFunc
}

type feedStatus struct {
	watching, polling bool
	// provenAt is when the sink was last known to be up to date.
	provenAt time.Time
	listTook time.Duration
	err      error
}

// Follow feeds a sink with the objects that there are and with their changes, until ctx ends.
func (c *Client) Follow(ctx context.Context, query Query, sink Sink) *Feed {
	return c.start(ctx, &Feed{query: query, sink: sink})
}

// FollowChanges is Follow without the objects that there already are.
func (c *Client) FollowChanges(ctx context.Context, query Query, sink Sink) *Feed {
	return c.start(ctx, &Feed{query: query, sink: sink, fromNow: true})
}

func (c *Client) start(ctx context.Context, f *Feed) *Feed {
	f.client, f.settled, f.hurry = c, make(chan struct{}), make(chan struct{}, 1)
	f.status.provenAt, f.interrupt = time.Now(), func() {}
	c.mu.Lock()
	c.feeds.Insert(f)
	c.mu.Unlock()
	go func() {
		f.run(ctx)
		c.mu.Lock()
		c.feeds.Delete(f)
		c.mu.Unlock()
	}()
	return f
}

// Await returns once the first list has ended, well or badly, or ctx has.
func (f *Feed) Await(ctx context.Context) {
	select {
	case <-f.settled:
	case <-ctx.Done():
	}
}

// Kind is what the feed follows.
func (f *Feed) Kind() schema.GroupVersionKind { return f.query.Resource.GVK() }

// Watching is whether changes reach the sink as they happen.
func (f *Feed) Watching() bool { return f.current().watching }

// Err is why the last list or watch failed, if it did.
func (f *Feed) Err() error { return f.current().err }

// Relist makes the feed list again soon.
func (f *Feed) Relist() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.interrupt()
	f.nudge()
}

// Hurry brings forward the next list of every feed that polls, because something is said to have
// changed.
func (c *Client) Hurry() {
	for _, f := range c.allFeeds() {
		if f.current().polling {
			f.nudge()
		}
	}
}

func (f *Feed) nudge() {
	select {
	case f.hurry <- struct{}{}:
	default:
	}
}

func (f *Feed) current() feedStatus {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.status
}

func (f *Feed) update(change func(*feedStatus)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change(&f.status)
}

func (f *Feed) run(ctx context.Context) {
	settle := sync.OnceFunc(func() { close(f.settled) })
	defer settle()
	log := f.client.log.With(zap.Stringer("resource", f.query.Resource))
	backoff := wait.Backoff{Duration: 100 * time.Millisecond, Factor: 2, Jitter: 0.2, Steps: 6, Cap: maxRetry}
	retries := backoff
	var lastProblem string
	for ctx.Err() == nil {
		round, interrupt := context.WithCancel(ctx)
		f.mu.Lock()
		f.interrupt = interrupt
		f.mu.Unlock()
		source := &source{feed: f, ctx: round, listed: settle}
		began := time.Now()
		err := cache.NewReflectorWithOptions(source, nil, source, cache.ReflectorOptions{Name: f.query.Resource.String(), TypeDescription: f.query.Resource.String(), Backoff: &backoff}).ListAndWatchWithContext(round)
		interrupt()
		source.finish()

		polling := errors.Is(err, errCannotWatch)
		if polling || errors.Is(err, context.Canceled) {
			err = nil
		}
		f.update(func(s *feedStatus) { s.watching, s.polling, s.err = false, polling, err })
		if err != nil {
			settle()
			if err.Error() != lastProblem && !IsUnserved(err) {
				log.Warn("cannot follow a resource; retrying", zap.Error(err))
			}
			lastProblem = err.Error()
		}
		if time.Since(began) > maxRetry && err == nil {
			retries = backoff
		}
		took, pause := f.current().listTook, retries.Step()
		if polling {
			pause = PollPause(took)
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		case <-f.hurry:
			if polling {
				_ = Sleep(ctx, max(hurryDelay, 4*took))
			}
		}
	}
}

// PollPause is how long to wait after a poll that took some time. Polling gets a twentieth of the time,
// or up to a quarter where that would mean minutes of blindness after one slow call.
func PollPause(took time.Duration) time.Duration {
	return max(MinPoll, min(20*took, 15*time.Second), 3*took)
}

// Sleep waits for the duration, or returns ctx's error if that ends first.
func Sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(duration):
		return nil
	}
}

var errCannotWatch = errors.New("the resource cannot be watched")

// source is both ends of one reflector: it passes lists straight to the sink, so that the reflector
// never holds one whole.
type source struct {
	feed   *Feed
	ctx    context.Context
	listed func()
	// listing is held while the reflector's list goroutine, which can outlive it, uses the sink.
	listing sync.Mutex
}

func (s *source) finish() {
	s.listing.Lock()
	defer s.listing.Unlock()
	s.listed = nil
}

func (s *source) List(metav1.ListOptions) (runtime.Object, error) {
	s.listing.Lock()
	defer s.listing.Unlock()
	if err := s.ctx.Err(); err != nil {
		return nil, err
	}
	f, began := s.feed, time.Now()
	f.sink.BeginList()
	var position Position
	var err error
	if f.fromNow {
		position, err = f.client.Position(s.ctx, f.query)
	} else {
		position.Version, err = f.client.List(s.ctx, f.query, func(object metav1.Object) error {
			f.sink.Observe(Listed, object)
			return nil
		})
	}
	if err != nil {
		return nil, err
	}
	f.sink.EndList()
	f.update(func(s *feedStatus) { s.provenAt, s.listTook, s.err = time.Now(), time.Since(began), nil })
	s.listed()
	return &metav1.List{ResourceVersion: position.Version}, nil
}

// Watch asks the API server to end the watch soon, and gives up on it a little later. A watch that
// stalls without closing is thus replaced.
func (s *source) Watch(options metav1.ListOptions) (watch.Interface, error) {
	f := s.feed
	timeout := f.client.config.WatchTimeout
	seconds := max(1, int64((timeout - rand.N(timeout/4+1)).Seconds()))
	options.TimeoutSeconds = &seconds
	ctx, cancel := context.WithTimeout(s.ctx, time.Duration(seconds)*time.Second+f.grace())
	watcher, err := f.client.watch(ctx, f.query, options)
	if err != nil {
		cancel()
		if apierrors.IsForbidden(err) || apierrors.IsMethodNotSupported(err) {
			return nil, errCannotWatch
		}
		f.update(func(s *feedStatus) { s.watching, s.err = false, err })
		return nil, err
	}
	f.update(func(s *feedStatus) { s.watching, s.polling, s.err = true, false, nil })
	return &timedWatch{Interface: watcher, stopped: func() {
		if deadline, _ := ctx.Deadline(); ctx.Err() == nil && time.Until(deadline) < 2*f.grace() {
			f.prove() // The API server ended it on time, so it was alive.
		}
		cancel()
	}}, nil
}

func (f *Feed) grace() time.Duration { return max(time.Second, f.client.config.WatchTimeout/6) }

func (f *Feed) prove() { f.update(func(s *feedStatus) { s.provenAt = time.Now() }) }

// IsWatchListSemanticsUnSupported keeps the reflector from collecting a streamed list in a store.
func (*source) IsWatchListSemanticsUnSupported() bool { return true }

func (s *source) pass(change Change, object any) error {
	s.feed.prove()
	s.feed.sink.Observe(change, object.(metav1.Object))
	return nil
}

func (s *source) Add(object any) error      { return s.pass(Added, object) }
func (s *source) Update(object any) error   { return s.pass(Modified, object) }
func (s *source) Delete(object any) error   { return s.pass(Deleted, object) }
func (*source) Replace([]any, string) error { return nil }
func (*source) Resync() error               { return nil }

type timedWatch struct {
	watch.Interface
	stopped func()
}

func (w *timedWatch) Stop() {
	w.stopped()
	w.Interface.Stop()
}
