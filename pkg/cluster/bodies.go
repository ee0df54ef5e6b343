package cluster

import (
	"context"
	"encoding/json/jsontext"
	jsonv2 "encoding/json/v2"
	"errors"
	"io"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
)

// The calls in this file are the dynamic client's, without its cost: that parses each list and event
// three times.

func (c *Client) collection(query Query, options metav1.ListOptions) *rest.Request {
	options = query.narrow(options)
	return Address(c.rest.Get(), query.Resource, query.Namespace, "").SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion)
}

func (c *Client) listBodies(ctx context.Context, query Query, options metav1.ListOptions) (page, error) {
	result := c.collection(query, options).Do(ctx)
	if err := result.Error(); err != nil {
		return page{}, err
	}
	text, _ := result.Raw()
	var list struct {
		Metadata metav1.ListMeta  `json:"metadata"`
		Items    []jsontext.Value `json:"items"`
	}
	if err := jsonv2.Unmarshal(text, &list, asStored); err != nil {
		return page{}, err
	}
	return page{ListMeta: list.Metadata, count: len(list.Items), bytes: len(text), item: func(i int) (metav1.Object, error) {
		object, err := decodeBody(list.Items[i], query.encoded)
		object.GetObjectKind().SetGroupVersionKind(query.Resource.GVK()) // The items of built-in kinds lack it.
		return object.(metav1.Object), err
	}}, nil
}

func decodeBody(text jsontext.Value, leaveEncoded bool) (runtime.Object, error) {
	if leaveEncoded {
		object := &encoded{}
		return object, jsonv2.Unmarshal(text, object, asStored)
	}
	object := &unstructured.Unstructured{}
	return object, utiljson.Unmarshal(text, &object.Object)
}

func (c *Client) watchBodies(ctx context.Context, query Query, options metav1.ListOptions) (watch.Interface, error) {
	options.Watch = true
	stream, err := c.collection(query, options).Stream(ctx)
	if err != nil {
		return nil, err
	}
	return watch.NewStreamWatcher(eventDecoder{stream, jsontext.NewDecoder(stream, asStored), query.encoded}, apierrors.NewClientErrorReporter(http.StatusInternalServerError, http.MethodGet, "ClientWatchDecoding")), nil
}

type eventDecoder struct {
	stream  io.Closer
	decoder *jsontext.Decoder
	encoded bool
}

func (d eventDecoder) Decode() (watch.EventType, runtime.Object, error) {
	var event struct {
		Type   watch.EventType `json:"type"`
		Object jsontext.Value  `json:"object"`
	}
	if err := jsonv2.UnmarshalDecode(d.decoder, &event); errors.Is(err, io.ErrUnexpectedEOF) {
		return "", nil, io.ErrUnexpectedEOF // Only the bare error has the watch resumed without a new list.
	} else if err != nil {
		return "", nil, err
	}
	object, err := decodeBody(event.Object, event.Type == watch.Deleted || d.encoded && event.Type != watch.Error)
	return event.Type, object, err
}

func (d eventDecoder) Close() { _ = d.stream.Close() }
