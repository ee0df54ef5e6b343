package cluster

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/cache"

	"github.com/understudy/understudy/pkg/world"
)

// Verb is how a Write is sent.
type Verb uint8

// The verbs of a Write.
const (
	// ApplyNew is a server-side apply that creates and never overwrites.
	ApplyNew Verb = iota
	// Apply is a forced server-side apply. With the object's UID in it, it never creates.
	Apply
	Create
	Update
)

// impossibleVersion is a resourceVersion that no stored object has. The API server ignores it when an
// apply creates, and answers 409 when the object exists.
const impossibleVersion = "1"

// Cause says on whose behalf, and why, something is written or deleted.
type Cause struct {
	// Kind and Policy are the policy's kind and key. They are empty for a TTL.
	Kind   string
	Policy string
	Rule   string
	Reason string
	// Release marks the write that lets a target go.
	Release bool
	// Secret means that the object may hold values read from a Secret.
	Secret bool
}

// Write is one change to one object.
type Write struct {
	Verb     Verb
	Resource world.Resource
	Object   *unstructured.Unstructured
	Manager  string
	DryRun   bool
	Cause    Cause
}

// Deletion removes one version of one object.
type Deletion struct {
	Resource  world.Resource
	Namespace string
	Name      string
	UID       types.UID
	Version   string
	// Kept is whether that version has the keep mark.
	Kept        bool
	Propagation *metav1.DeletionPropagation
	Cause       Cause
}

// ErrKept is the answer to a Deletion of an object with the keep mark.
var ErrKept = errors.New("the object is marked understudy/keep")

// Writer makes every change that a policy or a TTL calls for.
type Writer interface {
	// Write returns the stored object's metadata.
	Write(ctx context.Context, write Write) (metav1.Object, error)
	Delete(ctx context.Context, deletion Deletion) error
}

// Previewer is a Writer that only records. Get shows objects as its writes would have left them.
type Previewer interface {
	// Preview returns nil and true for an object that would have been deleted.
	Preview(resource world.Resource, namespace, name string) (object *unstructured.Unstructured, written bool)
}

// Write changes an object, and returns its stored metadata.
func (c *Client) Write(ctx context.Context, write Write) (metav1.Object, error) {
	end := c.own.begin(RefTo(write.Resource.GroupKind(), write.Object))
	stored, err := c.writer.Write(ctx, write)
	if err != nil || write.DryRun {
		end(ownWrite{})
		return stored, err
	}
	end(ownWrite{stored.GetUID(), stored.GetResourceVersion()})
	return stored, nil
}

// Delete is the one path by which anything that users own is deleted. It always sends both
// preconditions, honours the keep mark and logs the reason.
func (c *Client) Delete(ctx context.Context, deletion Deletion) error {
	ref := NewRef(deletion.Resource.GroupKind(), deletion.Namespace, deletion.Name)
	if deletion.Kept {
		return ErrKept
	}
	if deletion.UID == "" || deletion.Version == "" {
		return fmt.Errorf("%s has no UID or resourceVersion to delete it by", ref)
	}
	end := c.own.begin(ref)
	if err := c.writer.Delete(ctx, deletion); err != nil {
		end(ownWrite{})
		return err
	}
	end(ownWrite{uid: deletion.UID})
	c.log.Info("deleted", zap.Stringer("object", ref), zap.String("uid", string(deletion.UID)),
		zap.String("reason", deletion.Cause.Reason), zap.String("policy", deletion.Cause.Policy), zap.String("rule", deletion.Cause.Rule))
	return nil
}

type liveWriter struct{ client *Client }

func (w liveWriter) Write(ctx context.Context, write Write) (metav1.Object, error) {
	return w.client.send(ctx, write)
}

func (w liveWriter) Delete(ctx context.Context, d Deletion) error {
	return w.client.sendDeletion(ctx, d.Resource, d.Namespace, d.Name, metav1.DeleteOptions{
		Preconditions:     &metav1.Preconditions{UID: &d.UID, ResourceVersion: &d.Version},
		PropagationPolicy: d.Propagation,
	})
}

// ownWrites tells this controller's writes from other people's, which a watch does not.
type ownWrites struct {
	mu sync.Mutex
	// watched counts the subscribers that ask, by kind. Writes to other kinds are not remembered.
	watched  map[Ref]int
	inFlight map[Ref]*sync.WaitGroup
	pending  map[Ref]int
	recent   *cache.Expiring
}

// ownWrite has no version if it was a deletion.
type ownWrite struct {
	uid     types.UID
	version string
}

func (o *ownWrites) watch(kind Ref, delta int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.watched == nil {
		o.watched, o.inFlight, o.pending, o.recent = map[Ref]int{}, map[Ref]*sync.WaitGroup{}, map[Ref]int{}, cache.NewExpiring()
	}
	o.watched[kind] += delta
}

func (o *ownWrites) begin(ref Ref) (end func(ownWrite)) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.watched[Ref{kind: ref.kind}] == 0 {
		return func(ownWrite) {}
	}
	if o.pending[ref]++; o.pending[ref] == 1 {
		o.inFlight[ref] = &sync.WaitGroup{}
		o.inFlight[ref].Add(1)
	}
	return func(write ownWrite) {
		o.mu.Lock()
		defer o.mu.Unlock()
		if write.uid != "" {
			o.recent.Set(write, true, 2*time.Minute)
		}
		if o.pending[ref]--; o.pending[ref] == 0 {
			o.inFlight[ref].Done()
			delete(o.inFlight, ref)
			delete(o.pending, ref)
		}
	}
}

// WhoWrote calls back with whether this controller caused an event. The event can overtake the reply
// to the write, so the call comes later, from another goroutine, if a write to the object is in flight.
func (c *Client) WhoWrote(ref Ref, event Event, callback func(ours bool)) {
	write := ownWrite{event.Object.UID, event.Object.ResourceVersion}
	if event.Change == Deleted {
		write.version = ""
	}
	answer := func() {
		_, ours := c.own.recent.Get(write)
		callback(ours)
	}
	c.own.mu.Lock()
	inFlight := c.own.inFlight[ref]
	c.own.mu.Unlock()
	if inFlight == nil {
		answer()
		return
	}
	go func() {
		inFlight.Wait()
		answer()
	}()
}
