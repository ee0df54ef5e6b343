package lookup

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/expr/jmes"
	"github.com/understudy/understudy/pkg/world"
)

const (
	defaultRefresh = 10 * time.Minute
	// failedRefresh is how long a failed call stands before it is made again.
	failedRefresh = time.Second
)

// globals holds the data of GlobalContextEntries, each fetched when a rule first asks for it.
type globals struct {
	mu      sync.Mutex
	entries map[string]*global
}

// global is one generation of one entry, as one namespace or the whole cluster sees it.
type global struct {
	spec api.GlobalContextEntrySpec
	// keepUntil is guarded by the lock of globals.
	keepUntil time.Time

	mu sync.Mutex
	// objects are the list that data was made from, and expires is when a call is due again.
	objects []*unstructured.Unstructured
	expires time.Time
	data    any
	err     error
	views   map[string]any
	secrets secrets
}

func (g *globals) find(object *unstructured.Unstructured, namespace string) (*global, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	key := fmt.Sprint(object.GetUID(), "/", object.GetGeneration(), "/", namespace)
	found := g.entries[key]
	if found == nil {
		var entry api.GlobalContextEntry
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(map[string]any{"spec": object.Object["spec"]}, &entry); err != nil {
			return nil, err
		}
		found = &global{spec: entry.Spec}
		g.entries[key] = found
	}
	found.keepUntil = time.Now().Add(idleAfter + found.interval())
	return found, nil
}

func (g *globals) sweep() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for key, entry := range g.entries {
		if time.Now().After(entry.keepUntil) {
			delete(g.entries, key)
		}
	}
}

func (g *global) interval() time.Duration {
	switch call := g.spec.APICall; {
	case call == nil:
		return 0
	case call.RefreshInterval != nil && call.RefreshInterval.Duration > 0:
		return max(time.Second, call.RefreshInterval.Duration)
	}
	return defaultRefresh
}

// Global implements world.Reader. A namespaced policy gets only what it could have read itself.
func (r *Reader) Global(ctx context.Context, name, projection string) (any, error) {
	return remember(r, callKey{kind: "global", target: name, body: projection}, func() (any, error) {
		object, err := r.get(ctx, cluster.ResourceOf(api.GlobalContextEntryKind), "", name)
		if err != nil {
			return nil, err
		}
		if object == nil {
			return nil, world.ErrNoEntry
		}
		entry, err := r.store.globals.find(object, r.options.Namespace)
		if err != nil {
			return nil, err
		}
		entry.mu.Lock()
		defer entry.mu.Unlock()
		switch spec := entry.spec; {
		case (spec.KubernetesResource == nil) == (spec.APICall == nil):
			err = errors.New("it needs exactly one of kubernetesResource and apiCall")
		case spec.APICall == nil:
			err = r.refreshList(ctx, entry)
		default:
			err = r.refreshCall(ctx, entry)
		}
		if err != nil {
			return nil, fmt.Errorf("GlobalContextEntry %s: %w", name, err)
		}
		return entry.view(r, projection)
	})
}

func (r *Reader) refreshList(ctx context.Context, entry *global) error {
	wanted := entry.spec.KubernetesResource
	resource, err := r.ForResource(ctx, schema.GroupVersionResource{Group: wanted.Group, Version: wanted.Version, Resource: wanted.Resource})
	if err != nil {
		return err
	}
	objects, err := r.List(ctx, resource, cmp.Or(wanted.Namespace, r.options.Namespace), nil)
	if err == nil && (entry.views == nil || !slices.Equal(objects, entry.objects)) {
		entry.objects, entry.data, entry.views = objects, asJSON(objects), map[string]any{}
	}
	return err
}

func (r *Reader) refreshCall(ctx context.Context, entry *global) error {
	if time.Now().After(entry.expires) {
		caller := r.store.Reader(Options{Namespace: r.options.Namespace, NotBefore: time.Now()})
		entry.data, entry.err = caller.callFor(ctx, entry.spec.APICall.APICall)
		entry.views, entry.secrets, entry.expires = map[string]any{}, caller.secrets, time.Now().Add(entry.interval())
		if entry.err != nil {
			entry.expires = time.Now().Add(failedRefresh)
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.secrets = append(r.secrets, entry.secrets...)
	if entry.err == nil && (r.expires.IsZero() || entry.expires.Before(r.expires)) {
		r.expires = entry.expires
	}
	return entry.err
}

func (r *Reader) callFor(ctx context.Context, call api.APICall) (any, error) {
	method := cmp.Or(call.Method, http.MethodGet)
	var body []byte
	if method != http.MethodGet {
		fields := map[string]runtime.RawExtension{}
		for _, item := range call.Data {
			fields[item.Key] = item.Value
		}
		body, _ = json.Marshal(fields) // It was decoded from JSON.
	}
	if call.Service == nil {
		return r.Call(ctx, method, call.URLPath, body)
	}
	if r.options.Namespace != "" {
		return nil, fmt.Errorf("calling a service: %w", world.ErrConfined)
	}
	request := world.HTTPRequest{Method: method, URL: call.Service.URL, Header: http.Header{}, Body: body, CABundle: call.Service.CABundle, Authenticate: true}
	for _, header := range call.Service.Headers {
		request.Header.Add(header.Key, header.Value)
	}
	reply, err := r.Fetch(ctx, request)
	if err != nil {
		return nil, err
	}
	if reply.StatusCode/100 != 2 {
		return nil, fmt.Errorf("the service answered %d %s", reply.StatusCode, http.StatusText(reply.StatusCode))
	}
	var data any
	if utiljson.Unmarshal(reply.Body, &data) != nil {
		return nil, errors.New("the service's reply is not JSON")
	}
	return data, nil
}

func (g *global) view(r *Reader, name string) (any, error) {
	if name == "" {
		return g.data, nil
	}
	if view, found := g.views[name]; found {
		return view, nil
	}
	i := slices.IndexFunc(g.spec.Projections, func(p api.Projection) bool { return p.Name == name })
	if i < 0 {
		return nil, fmt.Errorf("the GlobalContextEntry has no projection %q", name)
	}
	query, err := jmes.Compile(g.spec.Projections[i].JMESPath)
	if err != nil {
		return nil, fmt.Errorf("projection %s: %w", name, err)
	}
	view, err := query.Search(r, g.data)
	if err != nil {
		return nil, fmt.Errorf("projection %s: %w", name, err)
	}
	g.views[name] = view
	return view, nil
}
