package plan

import (
	"context"
	"fmt"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/generate"
	"github.com/understudy/understudy/pkg/world"
)

// listFrom is how many names of one kind are looked up singly before the whole kind is listed.
const listFrom = 16

// server works out from reads alone what the API server would make of a write.
type server struct {
	client *cluster.Client

	mu      sync.Mutex
	indexes map[schema.GroupKind]*index
}

// index has the names that are taken in one kind, each with whether its object is being deleted.
type index struct {
	mu    sync.Mutex
	asked int
	// names is nil until the kind is listed, and stays so if it cannot be.
	names map[types.NamespacedName]bool
}

// lookup says whether the cluster has an object, and whether that is being deleted.
func (s *server) lookup(ctx context.Context, resource world.Resource, name types.NamespacedName) (found, terminating bool, err error) {
	if names := s.names(ctx, resource); names != nil {
		terminating, found = names[name]
		return found, terminating, nil
	}
	object, err := s.client.GetMetadata(ctx, resource, name.Namespace, name.Name)
	return object != nil && err == nil, object != nil && object.DeletionTimestamp != nil, err
}

func (s *server) names(ctx context.Context, resource world.Resource) map[types.NamespacedName]bool {
	s.mu.Lock()
	if s.indexes[resource.GroupKind()] == nil {
		s.indexes[resource.GroupKind()] = &index{}
	}
	i := s.indexes[resource.GroupKind()]
	s.mu.Unlock()
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.asked++; i.asked != listFrom {
		return i.names
	}
	names := map[types.NamespacedName]bool{}
	if _, err := s.client.List(ctx, cluster.Query{Resource: resource}, func(object metav1.Object) error {
		names[types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}] = object.GetDeletionTimestamp() != nil
		return nil
	}); err == nil {
		i.names = names
	}
	return i.names
}

func (s *server) has(ctx context.Context, resource world.Resource, object metav1.Object) (bool, error) {
	found, _, err := s.lookup(ctx, resource, types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()})
	return found, err
}

// lacksNamespace is false if the user may not know.
func (s *server) lacksNamespace(ctx context.Context, name string) bool {
	found, _, err := s.lookup(ctx, world.Namespaces, types.NamespacedName{Name: name})
	return !found && err == nil
}

// admitNew lets an object into a namespace that is missing, since another rule may yet create that. The
// controller would retry until then; a plan looks once all rules have run.
func (s *server) admitNew(ctx context.Context, resource world.Resource, object *unstructured.Unstructured) error {
	if namespace := object.GetNamespace(); namespace != "" {
		if _, terminating, _ := s.lookup(ctx, world.Namespaces, types.NamespacedName{Name: namespace}); terminating {
			err := apierrors.NewForbidden(resource.GVR().GroupResource(), object.GetName(), fmt.Errorf("namespace %s is being deleted", namespace))
			err.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: corev1.NamespaceTerminatingCause}}
			return err
		}
	}
	return validate(resource, nil, object)
}

// change returns what an Apply or an Update makes of an object.
func (s *server) change(ctx context.Context, write cluster.Write, current *unstructured.Unstructured) (next *unstructured.Unstructured, err error) {
	next = cluster.WithOwnMetadata(write.Object)
	switch {
	case write.Resource.Subresource == "status":
		next = cluster.WithOwnMetadata(current)
		copyField(next, write.Object, "status")
	case write.Verb == cluster.Apply:
		if next, err = s.apply(ctx, write, current); err != nil {
			return nil, err
		}
	default:
		if fields, found, _ := unstructured.NestedFieldNoCopy(current.Object, "metadata", "managedFields"); found {
			next.Object["metadata"].(map[string]any)["managedFields"] = fields
		}
	}
	if write.Resource.Subresource == "" && !cluster.SameJSON(next.Object["status"], current.Object["status"]) && s.hasStatus(write.Resource) {
		copyField(next, current, "status")
	}
	if isSecret(write.Resource) {
		generate.FoldStringData(next.Object)
	}
	return next, validate(write.Resource, current, next)
}

func (s *server) hasStatus(resource world.Resource) bool {
	return slices.ContainsFunc(s.client.Served().Resources, func(r world.Resource) bool { return r.GVR() == resource.GVR() && r.Subresource == "status" })
}

func copyField(to, from *unstructured.Unstructured, name string) {
	if to.Object[name] = from.Object[name]; to.Object[name] == nil {
		delete(to.Object, name)
	}
}

func isSecret(resource world.Resource) bool {
	return resource.GroupKind() == cluster.Secrets.GroupKind()
}

// validate makes the checks that rules most often fail: labels, annotations, and the immutable fields of
// bindings, Secrets and ConfigMaps. current is nil for a new object.
func validate(resource world.Resource, current, next *unstructured.Unstructured) error {
	metadata := field.NewPath("metadata")
	faults := metavalidation.ValidateLabels(next.GetLabels(), metadata.Child("labels"))
	faults = append(faults, apivalidation.ValidateAnnotations(next.GetAnnotations(), metadata.Child("annotations"))...)
	if current != nil {
		for _, path := range immutable(resource, current) {
			was, _, _ := unstructured.NestedFieldNoCopy(current.Object, path...)
			is, _, _ := unstructured.NestedFieldNoCopy(next.Object, path...)
			// A Secret's type is defaulted.
			if !cluster.SameJSON(was, is) && (is != nil || path[0] != "type" || was != string(corev1.SecretTypeOpaque)) {
				faults = append(faults, field.Forbidden(field.NewPath(path[0]), apivalidation.FieldImmutableErrorMsg))
			}
		}
	}
	if len(faults) > 0 {
		return apierrors.NewInvalid(resource.GroupKind(), next.GetName(), faults)
	}
	return nil
}

func immutable(resource world.Resource, current *unstructured.Unstructured) (paths [][]string) {
	if resource.Group == rbacv1.GroupName {
		return [][]string{{"roleRef", "kind"}, {"roleRef", "name"}}
	}
	if isSecret(resource) {
		paths = append(paths, []string{"type"})
	}
	if resource.Group == "" && current.Object["immutable"] == true {
		paths = append(paths, []string{"data"}, []string{"binaryData"}, []string{"immutable"})
	}
	return paths
}
