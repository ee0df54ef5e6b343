package lookup

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/rest"

	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/world"
)

// maxReplySize caps the bytes of a reply that is decoded whole. Decoded JSON takes several times more.
const maxReplySize = MaxAnswerSize / 4

type callKey struct{ kind, method, target, body string }

// Call implements world.Reader. A plain read of an object or a list is shared and watched.
func (r *Reader) Call(ctx context.Context, method, target string, body []byte) (any, error) {
	address, err := url.ParseRequestURI(target)
	if err != nil || address.Host != "" {
		return nil, errors.New("urlPath is not a path on the API server")
	}
	address.Path, address.RawPath = path.Clean(address.Path), ""
	info, err := cluster.ParseRequest(&http.Request{Method: method, URL: address})
	if err != nil {
		return nil, errors.New("urlPath is not a path on the API server")
	}
	if own := r.options.Namespace; own != "" && (!info.IsResourceRequest || info.Namespace != own) {
		return nil, fmt.Errorf("urlPath: %w", world.ErrConfined)
	}
	if info.Verb == "watch" {
		return nil, errors.New("urlPath asks for a watch, which has no end")
	}
	query := address.Query()
	selector, err := labels.Parse(query.Get("labelSelector"))
	query.Del("labelSelector")
	if err == nil && len(query) == 0 && info.Subresource == "" && (info.Verb == "get" || info.Verb == "list") && info.IsResourceRequest {
		resource, err := r.ForResource(ctx, schema.GroupVersionResource{Group: info.APIGroup, Version: info.APIVersion, Resource: info.Resource})
		if err == nil && (resource.Namespaced || resource.IsNamespace() || info.Namespace == "") {
			return r.plainRead(ctx, resource, info.Namespace, info.Name, selector)
		}
	}
	return remember(r, callKey{"api", method, target, string(body)}, func() (any, error) {
		return r.send(ctx, r.store.config.Client.Request(method).RequestURI(address.RequestURI()), method, body)
	})
}

func (r *Reader) plainRead(ctx context.Context, resource world.Resource, namespace, name string, selector labels.Selector) (any, error) {
	if name != "" {
		object, err := r.Get(ctx, resource, namespace, name)
		if err != nil {
			return nil, err
		}
		if object == nil {
			return nil, apierrors.NewNotFound(resource.GVR().GroupResource(), name)
		}
		return object.Object, nil
	}
	objects, err := r.List(ctx, resource, namespace, selector)
	if err != nil {
		return nil, err
	}
	return map[string]any{
		"apiVersion": resource.GVK().GroupVersion().String(), "kind": resource.Kind + "List", "metadata": map[string]any{}, "items": asJSON(objects),
	}, nil
}

func asJSON(objects []*unstructured.Unstructured) []any {
	items := make([]any, len(objects))
	for i, object := range objects {
		items[i] = object.Object
	}
	return items
}

func (r *Reader) send(ctx context.Context, request *rest.Request, method string, body []byte) (any, error) {
	if method != http.MethodGet {
		if request = request.SetHeader("Content-Type", "application/json").Body(body); r.store.config.DryRun {
			request = request.Param("dryRun", metav1.DryRunAll)
		}
	}
	stream, err := request.Stream(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { _ = stream.Close() }()
	text, err := io.ReadAll(io.LimitReader(stream, maxReplySize+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxReplySize {
		return nil, fmt.Errorf("the API server's reply is over the limit of %d MiB", maxReplySize>>20)
	}
	var reply any
	if utiljson.Unmarshal(text, &reply) != nil {
		return nil, errors.New("the API server's reply is not JSON")
	}
	if fields, ok := reply.(map[string]any); ok {
		r.Conceal(&unstructured.Unstructured{Object: fields})
		if items, _ := fields["items"].([]any); fields["kind"] == "SecretList" {
			for _, item := range items {
				secret, _ := item.(map[string]any)
				r.Conceal(&unstructured.Unstructured{Object: map[string]any{"apiVersion": "v1", "kind": "Secret", "data": secret["data"]}})
			}
		}
	}
	return reply, nil
}

// Post implements world.Reader.
func (r *Reader) Post(ctx context.Context, resource world.Resource, namespace string, object *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	if err := r.confine(resource, namespace, ""); err != nil {
		return nil, err
	}
	body, err := json.Marshal(object.Object)
	if err != nil {
		return nil, err
	}
	return remember(r, callKey{"post", resource.String(), namespace, string(body)}, func() (*unstructured.Unstructured, error) {
		var name string
		if resource.Subresource != "" {
			name = object.GetName()
		}
		request := cluster.Address(r.store.config.Client.Request(http.MethodPost), resource, namespace, name)
		reply, err := r.send(ctx, request, http.MethodPost, body)
		fields, _ := reply.(map[string]any)
		return &unstructured.Unstructured{Object: fields}, err
	})
}

// ErrNoPost is what a dry run answers to a POST to a service, which could have any effect.
var ErrNoPost = errors.New("a preview does not POST to services")

// Fetch implements world.Reader.
func (r *Reader) Fetch(ctx context.Context, request world.HTTPRequest) (world.HTTPReply, error) {
	if r.store.config.DryRun && request.Method == http.MethodPost {
		return remember(r, callKey{}, func() (world.HTTPReply, error) { return world.HTTPReply{}, ErrNoPost })
	}
	reply, err := remember(r, callKey{"fetch", request.Method, request.URL, fmt.Sprint(request.Header) + string(request.Body)}, func() (world.HTTPReply, error) {
		return r.store.config.Outbound.Fetch(ctx, request)
	})
	if code := reply.StatusCode; code >= http.StatusBadRequest && code != http.StatusNotFound {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.failure = fmt.Errorf("a service answered %d %s", code, http.StatusText(code))
	}
	return reply, err
}

// Image implements world.Reader. A namespaced policy can name only the pull Secrets of its namespace.
func (r *Reader) Image(ctx context.Context, request world.ImageRequest) (*world.Image, error) {
	config := r.store.config
	var pullSecrets []*unstructured.Unstructured
	for i, reference := range slices.Concat(config.PullSecrets, request.Secrets) {
		own := r.options.Namespace
		if i < len(config.PullSecrets) {
			own = ""
		}
		namespace, name, qualified := strings.Cut(reference, "/")
		switch {
		case !qualified && own != "":
			namespace, name = own, reference
		case !qualified:
			namespace, name = config.Namespace, reference
		case own != "" && namespace != own:
			return nil, fmt.Errorf("a pull Secret: %w", world.ErrConfined)
		}
		secret, err := r.get(ctx, cluster.Secrets, namespace, name)
		if err != nil {
			return nil, fmt.Errorf("reading a pull Secret: %w", err)
		}
		if secret != nil {
			pullSecrets = append(pullSecrets, secret)
		}
	}
	return remember(r, callKey{kind: "image", target: fmt.Sprint(request)}, func() (*world.Image, error) {
		return config.Outbound.Image(ctx, request, pullSecrets, r.Settings().DefaultRegistry)
	})
}
