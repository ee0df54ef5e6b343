package catalog

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/cluster"
)

func (c *Catalog) proposed(kind api.Kind) []*unstructured.Unstructured {
	var objects []*unstructured.Unstructured
	for _, object := range c.config.Proposed {
		if object.GroupVersionKind().GroupKind() == kind.GVK().GroupKind() {
			objects = append(objects, object)
		}
	}
	return objects
}

// propose enters a policy with the metadata that it would have if it were applied now.
func (c *Catalog) propose(ctx context.Context, kind api.Kind, object *unstructured.Unstructured) {
	object = cluster.WithOwnMetadata(object)
	now := metav1.NewTime(time.Now().Add(time.Second))
	object.SetUID(uuid.NewUUID())
	object.SetGeneration(1)
	object.SetCreationTimestamp(now)
	object.SetManagedFields(nil)
	// If the installed one cannot be read, the proposal is taken as new.
	if installed, _ := c.client.Get(ctx, cluster.ResourceOf(kind), object.GetNamespace(), object.GetName()); installed != nil {
		object.SetUID(installed.GetUID())
		object.SetCreationTimestamp(installed.GetCreationTimestamp())
		object.SetGeneration(installed.GetGeneration())
		if !equality.Semantic.DeepEqual(installed.Object["spec"], object.Object["spec"]) {
			object.SetGeneration(installed.GetGeneration() + 1)
		}
	}
	p := c.compile(kind, object)
	p.Proposed, p.Changed = true, cluster.Moment{Second: now.Unix()}
	c.replace(p.ID, nil, p, object)
}
