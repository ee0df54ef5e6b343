package main

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
)

// care is what any controller has to do for some work besides the writes. The careful floor does the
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

var allNamespaces = reading{selection: selection{resource: corev1.SchemeGroupVersion.WithResource("namespaces")}}

func (r reading) open(ctx context.Context, client bareClient, query url.Values) (io.ReadCloser, error) {
	accept := runtime.ContentTypeJSON
	if !r.bodies && query.Has("watch") {
		accept = terseReply
	} else if !r.bodies {
		accept = terseList
	}
	query.Set("labelSelector", r.labels)
	return client.open(ctx, call{verb: http.MethodGet, path: collectionPath(r.resource, "") + "?" + query.Encode()}, accept)
}

// takeCare opens the watches, which last as long as the context, and returns what is left to do on the clock.
func (t *trial) takeCare(ctx context.Context, client bareClient, owed care) (func(context.Context) error, error) {
	for _, watched := range owed.watches {
		now, err := t.metadata.Resource(watched.resource).List(ctx, metav1.ListOptions{Limit: 1})
		if err != nil {
			return nil, err
		}
		events, err := watched.open(ctx, client, url.Values{"watch": {"true"}, "resourceVersion": {now.ResourceVersion}})
		if err != nil {
			return nil, err
		}
		go func() { _ = drain(events) }() // It ends with the context.
	}
	return func(ctx context.Context) error {
		for _, listed := range owed.lists {
			list, err := listed.open(ctx, client, url.Values{})
			if err != nil {
				return err
			}
			if err := drain(list); err != nil {
				return err
			}
		}
		return pause(ctx, owed.wait)
	}, nil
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
		return call{verb: remove, path: pathOf(remove, o), body: body}
	}), nil
}
