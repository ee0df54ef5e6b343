package cluster

import (
	"context"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/understudy/understudy/pkg/world"
)

// Page sizes bound what a list holds in memory at once.
const (
	metadataPage = 500
	firstPage    = 20
	// pageBytes is what a page of bodies aims for; its length adapts to the objects' size.
	pageBytes = 512 << 10
)

// Query selects objects of one resource.
type Query struct {
	Resource  world.Resource
	Namespace string
	Name      string
	Labels    string
	// Bodies asks for *unstructured.Unstructured instead of *metav1.PartialObjectMetadata.
	Bodies bool
	// encoded leaves the bodies as JSON.
	encoded bool
}

func (q Query) narrow(options metav1.ListOptions) metav1.ListOptions {
	options.LabelSelector = q.Labels
	if q.Name != "" {
		options.FieldSelector = fields.OneTermEqualSelector(metav1.ObjectNameField, q.Name).String()
	}
	return options
}

// List visits each object that the API server has now, a page at a time, and returns the list's
// resourceVersion. client-go's pager is no use here: it hides that version, and buffers pages of a
// fixed length whatever they weigh.
func (c *Client) List(ctx context.Context, query Query, visit func(metav1.Object) error) (string, error) {
	options := metav1.ListOptions{Limit: metadataPage}
	if query.Bodies {
		options.Limit = firstPage
	}
	for {
		page, size, err := c.page(ctx, query, options)
		if err != nil {
			return "", err
		}
		err = meta.EachListItem(page, func(item runtime.Object) error { return visit(item.(metav1.Object)) })
		list := page.(metav1.ListInterface)
		if options.Continue = list.GetContinue(); err != nil || options.Continue == "" {
			return list.GetResourceVersion(), err
		}
		if size > 0 {
			options.Limit = int64(min(metadataPage, max(firstPage, pageBytes*meta.LenList(page)/size)))
		}
	}
}

// Position is where a resource stands now: its resourceVersion, and how many objects it has if the
// query has no selector.
type Position struct {
	Version string
	Count   int64
}

// Position asks for one object's metadata, and so costs little however many there are.
func (c *Client) Position(ctx context.Context, query Query) (Position, error) {
	query.Bodies = false
	page, _, err := c.page(ctx, query, metav1.ListOptions{Limit: 1})
	if err != nil {
		return Position{}, err
	}
	list := page.(metav1.ListInterface)
	position := Position{Version: list.GetResourceVersion(), Count: int64(meta.LenList(page))}
	if remaining := list.GetRemainingItemCount(); remaining != nil {
		position.Count += *remaining
	}
	return position, nil
}

// page also returns the bytes of a page of bodies.
func (c *Client) page(ctx context.Context, query Query, options metav1.ListOptions) (runtime.Object, int, error) {
	if query.Bodies {
		return c.listBodies(ctx, query, options)
	}
	list, err := c.metadata.Resource(query.Resource.GVR()).Namespace(scope(query.Resource, query.Namespace)).List(ctx, query.narrow(options))
	return list, 0, err
}

func (c *Client) watch(ctx context.Context, query Query, options metav1.ListOptions) (watch.Interface, error) {
	if query.Bodies {
		return c.watchBodies(ctx, query, options)
	}
	return c.metadata.Resource(query.Resource.GVR()).Namespace(scope(query.Resource, query.Namespace)).Watch(ctx, query.narrow(options))
}

// Weigh estimates the bytes of memory that decoded JSON takes.
func Weigh(value any) int {
	const word, bucket = 16, 64
	weight := word
	switch value := value.(type) {
	case string:
		weight += len(value)
	case []any:
		for _, item := range value {
			weight += Weigh(item)
		}
	case map[string]any:
		weight += 4 * bucket
		for key, item := range value {
			weight += len(key) + word + Weigh(item)
		}
	}
	return weight
}

// Reread reads the one object that a query names by listing it, which works for an account that may
// list but not get, as Kyverno's cleanup account does. It returns nil if there is none.
func (c *Client) Reread(ctx context.Context, query Query) (object metav1.Object, err error) {
	_, err = c.List(ctx, query, func(listed metav1.Object) error {
		object = listed
		return nil
	})
	return object, err
}
