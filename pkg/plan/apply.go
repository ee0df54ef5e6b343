package plan

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"

	"github.com/understudy/understudy/pkg/cluster"
)

// apply runs the API server's own field manager, on the schema that the API server publishes.
func (s *server) apply(ctx context.Context, write cluster.Write, current *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	if isPlanned(current) && len(current.GetManagedFields()) == 0 { // The plan has created it, so it has one writer.
		next := cluster.WithOwnMetadata(write.Object)
		next.SetCreationTimestamp(current.GetCreationTimestamp())
		return next, nil
	}
	kind := write.Resource.GVK()
	types, err := s.client.Schema(ctx, kind)
	if err != nil {
		return nil, err
	}
	manager, err := managedfields.NewDefaultCRDFieldManager(types, unversioned{}, unversioned{}, unversioned{}, kind, kind.GroupVersion(), "", nil)
	if err != nil {
		return nil, err
	}
	applied, err := manager.Apply(current.DeepCopy(), write.Object, write.Manager, true)
	if err != nil {
		return nil, err
	}
	next, ok := applied.(*unstructured.Unstructured)
	if !ok {
		return nil, fmt.Errorf("applying gave a %T", applied)
	}
	return next, nil
}

// isPlanned is whether a version of an object exists only in the plan.
func isPlanned(object *unstructured.Unstructured) bool {
	return cluster.Newer(object.GetResourceVersion(), fmt.Sprint(firstVersion))
}

// unversioned is a scheme in which every version of a kind has the same fields, and none has a default.
type unversioned struct{ runtime.ObjectConvertor }

func (unversioned) ConvertToVersion(object runtime.Object, _ runtime.GroupVersioner) (runtime.Object, error) {
	return object, nil
}

func (unversioned) Default(runtime.Object) {}

func (unversioned) New(kind schema.GroupVersionKind) (runtime.Object, error) {
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(kind)
	return object, nil
}
