package main

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
)

// policyGrace is how long the controller waits for a deleted policy to return.
const policyGrace = 150 * time.Millisecond

// care is what a controller owes to some deletions besides their preconditions. The careful floor does
// the same, and decodes nothing.
type care struct {
	// wait comes before the first deletion.
	wait time.Duration
	// watch follows the objects' metadata, and list reads their bodies first.
	watch, list bool
}

// carefulDeletions are those of a change, each with the UID and the resourceVersion of its object.
func (s *stage) carefulDeletions(ctx context.Context, c change) ([]call, error) {
	selected := c.selection()
	stored, err := s.metadata.Resource(selected.resource).List(ctx, selected.options())
	if err != nil {
		return nil, err
	}
	bodies := map[types.NamespacedName][]byte{}
	for _, item := range stored.Items {
		options := metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &item.UID, ResourceVersion: &item.ResourceVersion}}
		bodies[keyOf(&item)], _ = json.Marshal(options) // Strings always encode.
	}
	return mapped(c.objects, func(o *object) call { return call{verb: remove, path: pathOf(remove, o), body: bodies[keyOf(o)]} }), nil
}

// takeCare opens the watch, which lasts as long as the context, and returns what is left to do on the clock.
func (t *trial) takeCare(ctx context.Context, client bareClient, owed care, selected selection) (func(context.Context) error, error) {
	collection := "/api/v1/" + selected.resource.Resource + "?labelSelector=" + url.QueryEscape(selected.labels)
	if owed.watch {
		now, err := t.metadata.Resource(selected.resource).List(ctx, metav1.ListOptions{Limit: 1})
		if err != nil {
			return nil, err
		}
		events, err := client.open(ctx, call{verb: http.MethodGet, path: collection + "&watch=true&resourceVersion=" + now.ResourceVersion}, terseReply)
		if err != nil {
			return nil, err
		}
		go func() { _, _ = io.Copy(io.Discard, events) }()
	}
	return func(ctx context.Context) error {
		if owed.list {
			if err := client.read(ctx, call{verb: http.MethodGet, path: collection}, runtime.ContentTypeJSON); err != nil {
				return err
			}
		}
		return pause(ctx, owed.wait)
	}, nil
}
