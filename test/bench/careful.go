package main

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
)

// care is what our controller has to do for some work besides the writes. The careful floor does the
// same, with preconditions on its updates and deletions, and decodes nothing.
type care struct {
	// wait comes before the first write, and so do the lists, each in one call.
	wait           time.Duration
	lists, watches []reading
}

// reading is a list or a watch, of metadata unless bodies are needed.
type reading struct {
	selection
	bodies bool
}

func metadataOf(objects []*object) []reading {
	return []reading{{selection: change{remove, objects}.selection()}}
}

func bodiesOf(objects []*object) []reading {
	return []reading{{selection: change{remove, objects}.selection(), bodies: true}}
}

var allNamespaces = reading{resource: corev1.SchemeGroupVersion.WithResource("namespaces")}

// call is a list or, from a version, a watch.
func (r reading) call(version string) call {
	query, accept := url.Values{"labelSelector": {r.labels}}, terseList
	if version != "" {
		query["watch"], query["resourceVersion"], accept = []string{"true"}, []string{version}, terseReply
	}
	if r.bodies {
		accept = runtime.ContentTypeJSON
	}
	return call{Verb: http.MethodGet, Path: collectionPath(r.resource, "") + "?" + query.Encode(), Accept: accept}
}

// carefulRun prepares the careful floor's run of some changes.
func (t *trial) carefulRun(ctx context.Context, changes []change, owed care, workers int) (func(context.Context) error, error) {
	e := errand{Workers: workers, Wait: owed.wait, Lists: mapped(owed.lists, func(r reading) call { return r.call("") })}
	for _, watched := range owed.watches {
		now, err := t.metadata.Resource(watched.resource).List(ctx, metav1.ListOptions{Limit: 1})
		if err != nil {
			return nil, err
		}
		e.Watches = append(e.Watches, watched.call(now.ResourceVersion))
	}
	for _, c := range changes {
		calls, err := t.encodeCarefully(ctx, c)
		if err != nil {
			return nil, err
		}
		e.Writes = append(e.Writes, calls...)
	}
	return t.dispatch(ctx, e)
}

// encodeCarefully makes each update and deletion hold for only the version that is stored now.
func (s *stage) encodeCarefully(ctx context.Context, c change) ([]call, error) {
	if c.verb != update && c.verb != remove {
		return encode(c)
	}
	selected := change{remove, c.objects}.selection()
	list, err := s.metadata.Resource(selected.resource).List(ctx, selected.options())
	if err != nil {
		return nil, err
	}
	stored := map[types.NamespacedName]metav1.ObjectMeta{}
	for _, item := range list.Items {
		stored[keyOf(&item)] = item.ObjectMeta
	}
	if c.verb == update {
		return encode(change{update, mapped(c.objects, func(o *object) *object {
			o = o.DeepCopy()
			o.SetResourceVersion(stored[keyOf(o)].ResourceVersion)
			return o
		})})
	}
	return mapped(c.objects, func(o *object) call {
		now := stored[keyOf(o)]
		body, _ := json.Marshal(metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &now.UID, ResourceVersion: &now.ResourceVersion}}) // Strings always encode.
		return call{Verb: remove, Path: pathOf(remove, o), Body: body}
	}), nil
}
