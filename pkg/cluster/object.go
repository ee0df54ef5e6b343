package cluster

import (
	"bytes"
	jsonv2 "encoding/json/v2"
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
	// content and status are the body, if hasBody. Either may be empty.
	content, status string
	hasBody         bool
	// trimmed is set if the metadata is incomplete too.
	trimmed bool
}

// Shrink makes an Object, with the body if asked.
func Shrink(full *unstructured.Unstructured, body bool) *Object {
	return encode(full.Object).shrink(body)
}

func (e *encoded) shrink(body bool) *Object {
	object := &Object{ObjectMeta: e.ObjectMeta, Changed: changedAt(&e.ObjectMeta), Digest: e.digest(), hasBody: body}
	object.ManagedFields = nil
	if body {
		object.content, object.status = string(e.Content), string(e.Status)
	}
	return object
}

// trim drops what can be large. Readers then have to ask the API server.
func (o *Object) trim() {
	o.content, o.status, o.hasBody = "", "", false
	if _, found := o.Annotations[corev1.LastAppliedConfigAnnotation]; found {
		o.Annotations[corev1.LastAppliedConfigAnnotation], o.trimmed = "", true
	}
}

func (o *Object) weight() int {
	if o == nil {
		return 0
	}
	return len(o.content) + len(o.status) + len(o.Annotations[corev1.LastAppliedConfigAnnotation])
}

// Has is whether the copy holds the whole metadata and, if asked, the body.
func (o *Object) Has(body bool) bool { return !o.trimmed && (!body || o.hasBody) }

// Expand returns the object as JSON maps, with the body if asked and if it is there.
func (o *Object) Expand(resource world.Resource, body bool) *unstructured.Unstructured {
	full := &unstructured.Unstructured{Object: make(map[string]any, 5)}
	// Both have been checked to be JSON.
	if body && o.content != "" {
		_ = utiljson.Unmarshal([]byte(o.content), &full.Object)
	}
	if body && o.status != "" {
		var status any
		_ = utiljson.Unmarshal([]byte(o.status), &status)
		full.Object["status"] = status
	}
	full.Object["metadata"], _ = runtime.DefaultUnstructuredConverter.ToUnstructured(&o.ObjectMeta) // ObjectMeta always converts.
	full.SetGroupVersionKind(resource.GVK())
	return full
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

// CanonicalJSON encodes a decoded value, and equal ones alike.
func CanonicalJSON(value any) []byte {
	text, _ := jsonv2.Marshal(value, canonical) // It holds only JSON's types.
	return text
}

// SameJSON is whether two decoded values encode to the same JSON, so that 1 equals 1.0.
func SameJSON(a, b any) bool { return bytes.Equal(CanonicalJSON(a), CanonicalJSON(b)) }
