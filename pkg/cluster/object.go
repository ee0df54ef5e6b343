package cluster

import (
	"bytes"
	"encoding/json"
	"hash/fnv"
	"maps"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/understudy/understudy/pkg/world"
)

// Object is an immutable, shrunken copy of an object: its metadata without managedFields, and perhaps
// the rest as JSON, which takes a fraction of the memory of maps.
type Object struct {
	metav1.ObjectMeta
	Changed Moment
	// Digest covers what users write: everything but status and the server's own metadata.
	Digest uint64
	body   []byte
	// trimmed is set if the metadata is incomplete too.
	trimmed bool
}

// Shrink makes an Object, with the body if asked.
func Shrink(full *unstructured.Unstructured, body bool) *Object {
	object, stripped := &Object{Digest: Digest(full.Object)}, WithOwnMetadata(full)
	metadata := stripped.Object["metadata"].(map[string]any)
	managedFields, _ := metadata["managedFields"].([]any)
	delete(metadata, "managedFields")
	// The API server has validated the metadata, so it converts.
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(metadata, &object.ObjectMeta)
	object.Changed = changedAt(&object.ObjectMeta, managedFields)
	if body {
		for _, key := range []string{"apiVersion", "kind", "metadata"} {
			delete(stripped.Object, key)
		}
		object.body, _ = json.Marshal(stripped.Object) // It was decoded from JSON.
	}
	return object
}

// trim drops what can be large. Readers then have to ask the API server.
func (o *Object) trim() {
	o.body = nil
	if _, found := o.Annotations[corev1.LastAppliedConfigAnnotation]; found {
		o.Annotations[corev1.LastAppliedConfigAnnotation], o.trimmed = "", true
	}
}

func (o *Object) weight() int {
	if o == nil {
		return 0
	}
	return len(o.body) + len(o.Annotations[corev1.LastAppliedConfigAnnotation])
}

// Has is whether the copy holds the whole metadata and, if asked, the body.
func (o *Object) Has(body bool) bool { return !o.trimmed && (!body || o.body != nil) }

// Expand returns the object as JSON maps, with the body if asked and if it is there.
func (o *Object) Expand(resource world.Resource, body bool) *unstructured.Unstructured {
	full := &unstructured.Unstructured{Object: make(map[string]any, 5)}
	if body && o.body != nil {
		_ = utiljson.Unmarshal(o.body, &full.Object) // Shrink wrote it.
	}
	full.Object["metadata"], _ = runtime.DefaultUnstructuredConverter.ToUnstructured(&o.ObjectMeta) // ObjectMeta always converts.
	full.SetGroupVersionKind(resource.GVK())
	return full
}

// Digest hashes what users write of an object.
func Digest(object map[string]any) uint64 {
	content := maps.Clone(object)
	delete(content, "status")
	metadata, _ := object["metadata"].(map[string]any)
	content["metadata"] = []any{metadata["labels"], metadata["annotations"], metadata["finalizers"], metadata["ownerReferences"]}
	hash := fnv.New64a()
	_ = json.NewEncoder(hash).Encode(content) // It was decoded from JSON.
	return hash.Sum64()
}

// WithOwnMetadata copies an object just deeply enough for its top-level and metadata fields to be replaced.
func WithOwnMetadata(object *unstructured.Unstructured) *unstructured.Unstructured {
	content := maps.Clone(object.Object)
	metadata, _ := content["metadata"].(map[string]any)
	own := make(map[string]any, len(metadata)+2)
	maps.Copy(own, metadata)
	content["metadata"] = own
	return &unstructured.Unstructured{Object: content}
}

// SameJSON is whether two decoded values encode to the same JSON, so that 1 equals 1.0.
func SameJSON(a, b any) bool {
	first, _ := json.Marshal(a) // Both hold only JSON's types.
	second, _ := json.Marshal(b)
	return bytes.Equal(first, second)
}
