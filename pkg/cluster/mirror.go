package cluster

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

// Mirror is a Sink for a Query with Bodies. It calls back once for each new version of an object, and
// with nil when the object goes.
type Mirror struct {
	changed  func(types.NamespacedName, *unstructured.Unstructured)
	versions map[types.NamespacedName]string
	unseen   sets.Set[types.NamespacedName]
}

// NewMirror makes a Mirror.
func NewMirror(changed func(types.NamespacedName, *unstructured.Unstructured)) *Mirror {
	return &Mirror{changed: changed, versions: map[types.NamespacedName]string{}}
}

// Observe implements Sink.
func (m *Mirror) Observe(change Change, object metav1.Object) {
	key := types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}
	m.unseen.Delete(key)
	switch {
	case change == Deleted:
		delete(m.versions, key)
		m.changed(key, nil)
	case m.versions[key] != object.GetResourceVersion():
		m.versions[key] = object.GetResourceVersion()
		m.changed(key, object.(*unstructured.Unstructured))
	}
}

// BeginList implements Sink.
func (m *Mirror) BeginList() { m.unseen = sets.KeySet(m.versions) }

// EndList implements Sink.
func (m *Mirror) EndList() {
	for key := range m.unseen {
		delete(m.versions, key)
		m.changed(key, nil)
	}
}
