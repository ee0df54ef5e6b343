package plan

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/understudy/understudy/pkg/catalog"
	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/engine"
	"github.com/understudy/understudy/pkg/work"
	"github.com/understudy/understudy/pkg/world"
)

// firstVersion is later than any resourceVersion that a real API server has given out.
const firstVersion = 1 << 62

var errModified = errors.New("the object has been modified")

// recorder is a cluster.Writer that sends nothing, and answers as the API server would. The engine reads
// back what it has written, so that several writes to one object add up.
type recorder struct {
	server *server
	scope  engine.Scope
	locks  work.Locks
	bodies store
	// writes counts the drafts that have been filed, and numbers their versions.
	writes atomic.Int64

	mu     sync.Mutex
	drafts map[draftKey]draft
}

// draftKey has a subresource only if that is not a view of the whole object.
type draftKey struct {
	ref         cluster.Ref
	subresource string
}

// draft is what has become of one object.
type draft struct {
	resource world.Resource
	// action is empty as long as only policies that are out of scope have touched the object.
	action Action
	causes []cluster.Cause
	// before is the object as the first write in scope found it.
	before, after body
	gone          bool
}

func newRecorder(client *cluster.Client, scope engine.Scope) *recorder {
	return &recorder{
		server: &server{client: client, indexes: map[schema.GroupKind]*index{}}, scope: scope, drafts: map[draftKey]draft{},
		bodies: store{left: bodyBudget, pieces: map[string]string{}},
	}
}

func keyOf(resource world.Resource, namespace, name string) draftKey {
	key := draftKey{ref: cluster.NewRef(resource.GroupKind(), namespace, name)}
	if resource.Subresource == "scale" {
		key.subresource = resource.Subresource
	}
	return key
}

func policyOf(cause cluster.Cause) catalog.ID { return catalog.ParseID(cause.Kind, cause.Policy) }

func (r *recorder) draft(key draftKey) (draft, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	d, found := r.drafts[key]
	return d, found
}

func (r *recorder) file(key draftKey, d draft) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.drafts[key] = d
}

// Preview implements cluster.Previewer.
func (r *recorder) Preview(resource world.Resource, namespace, name string) (*unstructured.Unstructured, bool) {
	d, _ := r.draft(keyOf(resource, namespace, name))
	if d.after == nil || d.resource.Version != resource.Version {
		return nil, d.gone
	}
	return d.after.unpack(), true
}

// Write implements cluster.Writer.
func (r *recorder) Write(ctx context.Context, write cluster.Write) (metav1.Object, error) {
	key := keyOf(write.Resource, write.Object.GetNamespace(), write.Object.GetName())
	unlock, _ := r.locks.Lock(key.ref)
	defer unlock()
	d, drafted := r.draft(key)
	var current, next *unstructured.Unstructured
	var err error
	if write.Verb == cluster.ApplyNew || write.Verb == cluster.Create {
		next, err = r.create(ctx, write, d, drafted)
	} else {
		current, next, err = r.update(ctx, write, drafted && d.after == nil)
	}
	if err != nil {
		return nil, err
	}
	if write.DryRun || current != nil && cluster.SameJSON(current.Object, next.Object) {
		return next, nil
	}
	next.SetResourceVersion(strconv.FormatInt(firstVersion+r.writes.Add(1), 10))
	if r.scope.Has(policyOf(write.Cause)) {
		r.note(&d, write.Cause, current, next)
	}
	d.resource, d.after, d.gone = write.Resource, r.bodies.pack(next), false
	r.file(key, d)
	return next, nil
}

// note adds a write to what the plan says of an object.
func (r *recorder) note(d *draft, cause cluster.Cause, current, next *unstructured.Unstructured) {
	action := Update
	switch {
	case current == nil && d.action == Delete:
		action, d.causes[0].Secret = Recreate, cause.Secret
	case current == nil:
		action = Create
	case cause.Release:
		action = Release
	case cluster.SameJSON(contents(current, next)):
		action = Mark
	}
	if d.action == "" && current != nil {
		stripped := cluster.WithOwnMetadata(current)
		stripped.SetManagedFields(nil)
		d.before = r.bodies.pack(stripped)
	}
	if action != Recreate && !slices.Contains(d.causes, cause) {
		d.causes = append(d.causes, cause)
	}
	if action == Recreate || d.action == "" || slices.Index(actions, action) < slices.Index(actions, d.action) {
		d.action = action
	}
}

func (r *recorder) create(ctx context.Context, write cluster.Write, d draft, drafted bool) (*unstructured.Unstructured, error) {
	if err := r.server.admitNew(ctx, write.Resource, write.Object); err != nil {
		return nil, err
	}
	taken := !d.gone
	if !drafted {
		var err error
		if taken, err = r.server.has(ctx, write.Resource, write.Object); err != nil {
			return nil, err
		}
	}
	if taken {
		return nil, apierrors.NewAlreadyExists(write.Resource.GVR().GroupResource(), write.Object.GetName())
	}
	next := cluster.WithOwnMetadata(write.Object)
	next.SetUID(uuid.NewUUID())
	next.SetCreationTimestamp(metav1.Now())
	return next, nil
}

// update does not check the version of an object whose draft is lost, as the engine may have either.
func (r *recorder) update(ctx context.Context, write cluster.Write, lost bool) (current, next *unstructured.Unstructured, err error) {
	object, read := write.Object, write.Resource
	if read.Subresource != "scale" {
		read.Subresource = ""
	}
	current, err = r.server.client.Get(ctx, read, object.GetNamespace(), object.GetName())
	switch {
	case err != nil:
		return nil, nil, err
	case current == nil:
		return nil, nil, apierrors.NewNotFound(read.GVR().GroupResource(), object.GetName())
	case !lost && object.GetResourceVersion() != current.GetResourceVersion():
		return nil, nil, apierrors.NewConflict(read.GVR().GroupResource(), object.GetName(), errModified)
	}
	next, err = r.server.change(ctx, write, current)
	return current, next, err
}

// Delete implements cluster.Writer. It checks no version, because lists do not show the drafts'.
func (r *recorder) Delete(_ context.Context, deletion cluster.Deletion) error {
	key := keyOf(deletion.Resource, deletion.Namespace, deletion.Name)
	unlock, _ := r.locks.Lock(key.ref)
	defer unlock()
	d, _ := r.draft(key)
	if d.gone {
		return apierrors.NewNotFound(deletion.Resource.GVR().GroupResource(), deletion.Name)
	}
	next := draft{resource: deletion.Resource, gone: true}
	if d.action != Create && r.scope.Has(policyOf(deletion.Cause)) {
		next.action, next.causes = Delete, []cluster.Cause{deletion.Cause}
	}
	r.writes.Add(1)
	r.file(key, next)
	return nil
}
