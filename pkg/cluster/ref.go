package cluster

import (
	"cmp"
	"unique"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/resourceversion"
)

// Ref names an object across versions and UIDs. It is small, because it keys every index.
type Ref struct {
	kind      unique.Handle[schema.GroupKind]
	Namespace string
	Name      string
}

// NewRef names an object.
func NewRef(kind schema.GroupKind, namespace, name string) Ref {
	return Ref{kind: unique.Make(kind), Namespace: namespace, Name: name}
}

// RefTo names an object that is at hand.
func RefTo(kind schema.GroupKind, object metav1.Object) Ref {
	return NewRef(kind, object.GetNamespace(), object.GetName())
}

// IsZero is whether the Ref names nothing.
func (r Ref) IsZero() bool { return r == Ref{} }

// Kind is the object's group and kind.
func (r Ref) Kind() schema.GroupKind {
	if r.IsZero() {
		return schema.GroupKind{}
	}
	return r.kind.Value()
}

// Path is "namespace/name", or the name alone.
func (r Ref) Path() string {
	if r.Namespace == "" {
		return r.Name
	}
	return r.Namespace + "/" + r.Name
}

func (r Ref) String() string { return r.Kind().Kind + " " + r.Path() }

// Newer is whether resourceVersion a is known to come after b.
func Newer(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	if err != nil {
		return a != b // An aggregated API may use opaque versions; then what came last is newest.
	}
	return order > 0
}

// Compare orders Refs by kind, namespace and name.
func (r Ref) Compare(other Ref) int {
	return cmp.Or(cmp.Compare(r.Kind().String(), other.Kind().String()), cmp.Compare(r.Namespace, other.Namespace), cmp.Compare(r.Name, other.Name))
}
