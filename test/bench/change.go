package main

import (
	"context"
	"fmt"
	"net/http"
	"reflect"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/pager"
)

// verb is how the floor makes a change.
type verb string

const (
	apply  verb = http.MethodPatch
	create verb = http.MethodPost
	update verb = http.MethodPut
	remove verb = http.MethodDelete
)

// change is what must become of some objects of one kind and set. It is at once what the floor
// writes, what the clock waits for and what the results are checked against.
type change struct {
	verb    verb
	objects []*object
}

func keyOf(o metav1.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: o.GetNamespace(), Name: o.GetName()}
}

// selection has the objects that are to go, or those that have reached the wanted revision.
func (c change) selection() selection {
	first := c.objects[0]
	resource, _ := meta.UnsafeGuessKindToResource(first.GroupVersionKind())
	selected := selection{resource: resource}
	if set, found := first.GetLabels()[setLabel]; found {
		selected.labels, selected.fields = setLabel+"="+set, "metadata.namespace!="+homeNamespace
		if c.verb != remove {
			selected.labels += "," + revisionLabel + "=" + first.GetLabels()[revisionLabel]
		}
	}
	return selected
}

// verify reads the objects back.
func (s *stage) verify(ctx context.Context, changes ...change) error {
	for _, c := range changes {
		selected, check := c.selection(), newChecker(c)
		pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return s.Dynamic.Resource(selected.resource).List(ctx, options)
		})
		err := pages.EachListItem(ctx, selected.options(), func(item runtime.Object) error {
			stored, ok := item.(*object)
			if !ok {
				return fmt.Errorf("the list holds a %T", item)
			}
			return check.found(stored)
		})
		if err == nil {
			err = check.complete()
		}
		if err != nil {
			return fmt.Errorf("checking %s: %w", selected.resource.Resource, err)
		}
	}
	return nil
}

// checker compares stored objects with a change.
type checker struct {
	verb   verb
	unseen map[types.NamespacedName]*object
}

func newChecker(c change) checker {
	unseen := make(map[types.NamespacedName]*object, len(c.objects))
	for _, o := range c.objects {
		unseen[keyOf(o)] = o
	}
	return checker{verb: c.verb, unseen: unseen}
}

func (c checker) found(stored *object) error {
	key := keyOf(stored)
	wanted := c.unseen[key]
	switch {
	case c.verb == remove:
		return fmt.Errorf("%s is still there", key)
	case wanted == nil:
		return fmt.Errorf("%s should not exist", key)
	case !reflect.DeepEqual(stored.Object["data"], wanted.Object["data"]):
		return fmt.Errorf("%s has the wrong data", key)
	}
	labels := stored.GetLabels()
	for label, value := range wanted.GetLabels() {
		if got, found := labels[label]; !found || got != value {
			return fmt.Errorf("%s lacks the label %s=%s", key, label, value)
		}
	}
	delete(c.unseen, key)
	return nil
}

func (c checker) complete() error {
	if c.verb != remove && len(c.unseen) > 0 {
		return fmt.Errorf("%d are missing", len(c.unseen))
	}
	return nil
}
