package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/metadata/metadatainformer"
	"k8s.io/client-go/tools/cache"
)

// checkInterval is how often the observers' memory is looked at. No figure depends on it, as each
// event is timed when it arrives.
const checkInterval = 20 * time.Millisecond

var errStalled = errors.New("no progress")

// observer notes when objects enter a selection, or leave it, with one watch of metadata.
type observer struct {
	resource string
	// awaited is nil if any object counts.
	awaited sets.Set[types.NamespacedName]

	mu   sync.Mutex
	seen map[types.NamespacedName]time.Time
	// times are in order.
	times []time.Time
}

// observe returns once the watch is in place. It lasts as long as the context.
func (s *stage) observe(ctx context.Context, selected selection, leaving bool, awaited sets.Set[types.NamespacedName]) (*observer, error) {
	o := &observer{resource: selected.resource.Resource, awaited: awaited, seen: map[types.NamespacedName]time.Time{}}
	informer := metadatainformer.NewFilteredMetadataInformer(s.metadata, selected.resource, metav1.NamespaceAll, 0, nil, selected.narrow).Informer()
	handler := cache.ResourceEventHandlerFuncs{AddFunc: o.note}
	if leaving {
		handler = cache.ResourceEventHandlerFuncs{DeleteFunc: o.note}
	}
	if _, err := informer.AddEventHandler(handler); err != nil {
		return nil, err
	}
	go informer.RunWithContext(ctx)
	return o, wait.PollUntilContextCancel(ctx, checkInterval, true, func(context.Context) (bool, error) { return informer.HasSynced(), nil })
}

func (s *stage) observeChange(ctx context.Context, c change) (*observer, error) {
	keys := mapped(c.objects, func(o *object) types.NamespacedName { return keyOf(o) })
	return s.observe(ctx, c.selection(), c.verb == remove, sets.New(keys...))
}

func (o *observer) note(item any) {
	name, err := cache.DeletionHandlingObjectToName(item)
	if err != nil {
		return
	}
	key := name.AsNamespacedName()
	o.mu.Lock()
	defer o.mu.Unlock()
	if _, again := o.seen[key]; !again && (o.awaited == nil || o.awaited.Has(key)) {
		o.seen[key] = time.Now()
		o.times = append(o.times, o.seen[key])
	}
}

// progress is the times of the events so far.
func (o *observer) progress() []time.Time {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.times
}

func (o *observer) seenAt(key types.NamespacedName) time.Time {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.seen[key]
}

// await waits for so many events, and returns the times of those that came.
func (o *observer) await(ctx context.Context, count int, stall time.Duration) ([]time.Time, error) {
	since := time.Now()
	for {
		times := o.progress()
		if len(times) >= count {
			return times[:count], nil
		}
		if len(times) > 0 && times[len(times)-1].After(since) {
			since = times[len(times)-1]
		}
		err := pause(ctx, checkInterval)
		if err == nil && time.Since(since) > stall {
			err = fmt.Errorf("%w for %s", errStalled, stall)
		}
		if err != nil {
			return times, fmt.Errorf("%d of %d %s: %w", len(times), count, o.resource, err)
		}
	}
}

func pause(ctx context.Context, duration time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(duration):
		return nil
	}
}
