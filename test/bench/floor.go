package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"path"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/test/harness"
)

const (
	fewestWorkers = 8
	mostWorkers   = 128
	searchSize    = 1000
	// terseReply spares the API server the encoding of a whole object.
	terseReply = runtime.ContentTypeProtobuf + ";as=PartialObjectMetadata;g=meta.k8s.io;v=v1," + runtime.ContentTypeJSON
	terseList  = runtime.ContentTypeProtobuf + ";as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
)

// call is ready to send. It accepts a terse reply unless it says otherwise.
type call struct {
	Verb         verb
	Path, Accept string
	Body         []byte
}

func encode(changes ...change) ([]call, error) {
	var calls []call
	for _, c := range changes {
		for _, o := range c.objects {
			next := call{Verb: c.verb, Path: pathOf(c.verb, o)}
			if c.verb != remove {
				var err error
				if next.Body, err = json.Marshal(o.Object); err != nil {
					return nil, err
				}
			}
			calls = append(calls, next)
		}
	}
	return calls, nil
}

func collectionPath(resource schema.GroupVersionResource, namespace string) string {
	prefix := "/apis"
	if resource.Group == "" {
		prefix = "/api"
	}
	prefix = path.Join(prefix, resource.Group, resource.Version)
	if namespace != "" {
		prefix = path.Join(prefix, "namespaces", namespace)
	}
	return path.Join(prefix, resource.Resource)
}

func pathOf(v verb, o *object) string {
	resource, _ := meta.UnsafeGuessKindToResource(o.GroupVersionKind())
	// The name is empty where the API server is to choose it.
	address := path.Join(collectionPath(resource, o.GetNamespace()), o.GetName())
	if v != remove {
		address += "?fieldValidation=Ignore" // As the controller does: it saves the API server work.
	}
	if v == apply {
		address += "&force=true&fieldManager=" + api.GenerateManager
	}
	return address
}

// bareClient sends calls and decodes nothing.
type bareClient struct {
	http *http.Client
	host string
}

// newBareClient returns a client that is already connected.
func newBareClient(ctx context.Context, config *rest.Config) (bareClient, error) {
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return bareClient{}, err
	}
	bare := bareClient{http: client, host: config.Host}
	return bare, bare.send(ctx, call{Verb: http.MethodGet, Path: "/version"})
}

func (b bareClient) send(ctx context.Context, c call) error {
	body, err := b.open(ctx, c)
	if err != nil {
		return err
	}
	return drain(body)
}

func drain(body io.ReadCloser) error {
	defer body.Close()
	_, err := io.Copy(io.Discard, body)
	return err
}

func (b bareClient) open(ctx context.Context, c call) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, string(c.Verb), b.host+c.Path, bytes.NewReader(c.Body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", cmp.Or(c.Accept, terseReply))
	request.Header.Set("Content-Type", runtime.ContentTypeJSON)
	if c.Verb == apply {
		request.Header.Set("Content-Type", string(types.ApplyYAMLPatchType))
	}
	reply, err := b.http.Do(request)
	if err != nil {
		return nil, err
	}
	if reply.StatusCode >= http.StatusMultipleChoices {
		defer reply.Body.Close()
		body, _ := io.ReadAll(reply.Body) // The status says enough without it.
		return nil, fmt.Errorf("%s %s: %s: %q", c.Verb, c.Path, reply.Status, body)
	}
	return reply.Body, nil
}

func (b bareClient) sendAll(ctx context.Context, workers int, calls []call) error {
	return harness.Parallel(ctx, workers, len(calls), func(ctx context.Context, i int) error { return b.send(ctx, calls[i]) })
}

// shape is what the best number of workers depends on.
type shape struct {
	verb    verb
	distant bool
}

// floorRun prepares the floor's run of some changes.
func (t *trial) floorRun(ctx context.Context, changes []change, owed care) (run func(context.Context) error, workers int, err error) {
	client, err := newBareClient(ctx, t.account)
	if err != nil {
		return nil, 0, err
	}
	wanted := shape{verb: changes[0].verb, distant: t.account != t.controllerConfig}
	if t.workers[wanted] == 0 {
		if err := t.searchWorkers(ctx, client, wanted.distant); err != nil {
			return nil, 0, fmt.Errorf("searching for the floor's best number of workers: %w", err)
		}
	}
	workers = t.workers[wanted]
	if t.side == careful {
		run, err = t.carefulRun(ctx, changes, owed, workers)
		return run, workers, err
	}
	calls, err := encode(changes...)
	return func(ctx context.Context) error { return client.sendAll(ctx, workers, calls) }, workers, err
}

// searchWorkers applies, updates and deletes a ConfigMap per namespace with each number of workers.
func (b *bench) searchWorkers(ctx context.Context, client bareClient, distant bool) error {
	const set = "search"
	namespaces := b.tenants[:min(searchSize, len(b.tenants))]
	first, second := seededIn(namespaces, set, 1), seededIn(namespaces, set, 2)
	// The first round also warms the API server up, so its number gets a second one.
	rounds := []int{mostWorkers}
	for workers := fewestWorkers; workers <= mostWorkers; workers *= 2 {
		rounds = append(rounds, workers)
	}
	best := map[verb]time.Duration{}
	for _, workers := range rounds {
		var times []string
		for _, c := range []change{{apply, first}, {update, second}, {remove, second}} {
			calls, err := encode(c)
			if err != nil {
				return err
			}
			if err := b.level(ctx); err != nil {
				return err
			}
			began := time.Now()
			if err := client.sendAll(ctx, workers, calls); err != nil {
				return err
			}
			took := time.Since(began)
			if best[c.verb] == 0 || took < best[c.verb] {
				best[c.verb], b.workers[shape{c.verb, distant}] = took, workers
			}
			times = append(times, fmt.Sprintf("%s %.2f s", c.verb, took.Seconds()))
		}
		log.Printf("floor with %d workers: %s", workers, strings.Join(times, ", "))
	}
	return nil
}
