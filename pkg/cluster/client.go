// Package cluster is the only door to the API server: discovery, shared watches, reads and the one
// writer.
package cluster

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"

	"go.uber.org/zap"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/flowcontrol"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/metrics"
	"github.com/understudy/understudy/pkg/world"
)

// requestTimeout is a little over the API server's own, whose error says more than ours would.
const requestTimeout = 65 * time.Second

// Config tunes a Client.
type Config struct {
	// QPS and Burst pace requests. With no QPS only the number in flight is bounded.
	QPS   float32
	Burst int
	// WatchTimeout is how often a watch is renewed, and so how long one can stall unnoticed.
	WatchTimeout time.Duration
	// Writer replaces the real writer, for a dry run.
	Writer func(*Client) Writer
}

// Client talks to one API server.
type Client struct {
	*Discovery
	log     *zap.Logger
	config  Config
	dynamic dynamic.Interface
	// terse sends writes, and decodes replies that hold only metadata.
	terse    rest.Interface
	metadata metadata.Interface
	rest     rest.Interface
	writer   Writer
	own      ownWrites

	mu    sync.Mutex
	feeds sets.Set[*Feed]

	cachesMu sync.Mutex
	caches   map[cacheKey]*objectCache
}

// New makes a client. It sends nothing yet.
func New(base *rest.Config, config Config, log *zap.Logger, m *metrics.Metrics) (*Client, error) {
	base = rest.CopyConfig(base)
	base.QPS = -1
	if config.QPS > 0 {
		base.RateLimiter = flowcontrol.NewTokenBucketRateLimiter(config.QPS, max(config.Burst, 1))
	}
	base.Timeout = max(requestTimeout, 2*config.WatchTimeout)
	// Compressing large lists costs the API server more time than it saves inside a cluster.
	base.DisableCompression = true
	base.WarningHandlerWithContext = rest.NoWarnings{}
	c := &Client{log: log, config: config, feeds: sets.New[*Feed](), caches: map[cacheKey]*objectCache{}}
	base.Wrap(func(next http.RoundTripper) http.RoundTripper { return newThrottle(next, m, c.kindOf) })

	httpClient, err := rest.HTTPClientFor(base)
	if err != nil {
		return nil, err
	}
	discoveryClient, err := discovery.NewDiscoveryClientForConfigAndClient(base, httpClient)
	if err != nil {
		return nil, err
	}
	if c.metadata, err = metadata.NewForConfigAndClient(base, httpClient); err != nil {
		return nil, err
	}
	untyped := dynamic.ConfigFor(base)
	if c.rest, err = rest.UnversionedRESTClientForConfigAndClient(untyped, httpClient); err != nil {
		return nil, err
	}
	// An http.Client's own time limit costs a goroutine for each request.
	if c.terse, err = rest.UnversionedRESTClientForConfigAndClient(metadata.ConfigFor(base), &http.Client{Transport: httpClient.Transport}); err != nil {
		return nil, err
	}
	c.dynamic = dynamic.New(c.rest)
	c.Discovery = newDiscovery(discoveryClient)
	c.writer = liveWriter{c}
	if config.Writer != nil {
		c.writer = config.Writer(c)
	}
	m.WatchStale.From(c.sampleStaleness)
	m.Watches.From(c.sampleModes)
	return c, nil
}

// ResourceOf describes one of Kyverno's kinds without asking discovery.
func ResourceOf(kind api.Kind) world.Resource {
	return world.Resource{Group: kind.Group, Version: kind.Version, Plural: kind.Plural, Kind: kind.Name, Namespaced: kind.Namespaced}
}

// StatusOf describes the status subresource of one of Kyverno's kinds.
func StatusOf(kind api.Kind) world.Resource {
	resource := ResourceOf(kind)
	resource.Subresource = "status"
	return resource
}

// ConfigMaps and Secrets are served by every cluster.
var (
	ConfigMaps = world.Resource{Version: "v1", Plural: "configmaps", Kind: "ConfigMap", Namespaced: true}
	Secrets    = world.Resource{Version: "v1", Plural: "secrets", Kind: "Secret", Namespaced: true}
)

// Get reads an object from the API server. It returns nil and no error only if the resource is served
// and does not have the object.
func (c *Client) Get(ctx context.Context, resource world.Resource, namespace, name string) (*unstructured.Unstructured, error) {
	if previewer, ok := c.writer.(Previewer); ok {
		if object, written := previewer.Preview(resource, scope(resource, namespace), name); written {
			return object, nil
		}
	}
	object, err := c.dynamic.Resource(resource.GVR()).Namespace(scope(resource, namespace)).Get(ctx, name, metav1.GetOptions{}, subresources(resource)...)
	if IsAbsent(err) {
		return nil, nil
	}
	return object, err
}

// GetMetadata is Get without the body.
func (c *Client) GetMetadata(ctx context.Context, resource world.Resource, namespace, name string) (*metav1.PartialObjectMetadata, error) {
	object, err := c.metadata.Resource(resource.GVR()).Namespace(scope(resource, namespace)).Get(ctx, name, metav1.GetOptions{})
	if IsAbsent(err) {
		return nil, nil
	}
	return object, err
}

var definitions = world.Resource{Group: "apiextensions.k8s.io", Version: "v1", Plural: "customresourcedefinitions"}

// KindStays returns an error if the resource's CRD is being removed. Its objects then vanish without
// anyone having asked for that, so their absence is no reason to delete anything else.
func (c *Client) KindStays(ctx context.Context, resource world.Resource) error {
	if !customGroup(resource.Group) {
		return nil
	}
	definition, err := c.GetMetadata(ctx, definitions, "", resource.Plural+"."+resource.Group)
	switch {
	case apierrors.IsForbidden(err):
		return nil // The kind answered a moment ago, and that is all this account can know.
	case err != nil:
		return err
	case definition == nil:
		// An aggregated API has no CRD. Neither has a kind whose removal has just finished.
		_, err = c.Position(ctx, Query{Resource: resource})
		if apierrors.IsForbidden(err) {
			return nil
		}
		return err
	case definition.DeletionTimestamp != nil:
		return fmt.Errorf("the CRD of %s is being removed", resource)
	}
	return nil
}

// Request starts a call to any path of the API server.
func (c *Client) Request(method string) *rest.Request { return c.rest.Verb(method) }

func scope(resource world.Resource, namespace string) string {
	if resource.Namespaced {
		return namespace
	}
	return ""
}

func subresources(resource world.Resource) []string {
	if resource.Subresource == "" {
		return nil
	}
	return []string{resource.Subresource}
}
