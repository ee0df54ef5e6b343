package cluster

import (
	"context"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/utils/ptr"

	"github.com/understudy/understudy/pkg/world"
)

// Page sizes bound what a list holds in memory at once.
const (
	metadataPage = 500
	firstPage    = 20
	// pageBytes is what a page of bodies aims for; its length adapts to the objects' size.
	pageBytes = 1 << 20
)

// Query selects objects of one resource.
type Query struct {
	Resource  world.Resource
	Namespace string
	Name      string
	Labels    string
	// Bodies asks for *unstructured.Unstructured instead of *metav1.PartialObjectMetadata. A watch gives
	// only the metadata of an object that has been deleted.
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

// page is one reply to a list.
type page struct {
	metav1.ListMeta
	count int
	// item decodes one object.
	item func(i int) (metav1.Object, error)
	// bytes is set for a page of bodies.
	bytes int
}

// List visits each object that the API server has now, and returns the list's resourceVersion. It reads
// one page ahead of the visits. client-go's pager is no use here: it hides that version, and buffers pages
// of a fixed length whatever they weigh.
func (c *Client) List(ctx context.Context, query Query, visit func(metav1.Object) error) (string, error) {
	options := metav1.ListOptions{Limit: metadataPage}
	if query.Bodies {
		options.Limit = firstPage
	}
	current, err := c.page(ctx, query, options)
	for err == nil && current.Continue != "" {
		if options.Continue = current.Continue; current.bytes > 0 {
			options.Limit = int64(min(metadataPage, max(firstPage, pageBytes*current.count/current.bytes)))
		}
		current, err = c.turnPage(ctx, query, options, func() error { return current.each(visit) })
	}
	if err != nil {
		return "", err
	}
	return current.ResourceVersion, current.each(visit)
}

// turnPage reads the next page while the caller works on the last.
func (c *Client) turnPage(ctx context.Context, query Query, options metav1.ListOptions, meanwhile func() error) (page, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var reading errgroup.Group
	var read page
	reading.Go(func() (err error) {
		read, err = c.page(ctx, query, options)
		return err
	})
	if err := meanwhile(); err != nil {
		return page{}, err
	}
	err := reading.Wait()
	return read, err
}

func (p page) each(visit func(metav1.Object) error) error {
	for i := range p.count {
		object, err := p.item(i)
		if err == nil {
			err = visit(object)
		}
		if err != nil {
			return err
		}
	}
	return nil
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
	first, err := c.page(ctx, query, metav1.ListOptions{Limit: 1})
	return Position{Version: first.ResourceVersion, Count: int64(first.count) + ptr.Deref(first.RemainingItemCount, 0)}, err
}

func (c *Client) page(ctx context.Context, query Query, options metav1.ListOptions) (page, error) {
	if query.Bodies {
		return c.listBodies(ctx, query, options)
	}
	list, err := c.metadata.Resource(query.Resource.GVR()).Namespace(scope(query.Resource, query.Namespace)).List(ctx, query.narrow(options))
	if err != nil {
		return page{}, err
	}
	return page{ListMeta: list.ListMeta, count: len(list.Items), item: func(i int) (metav1.Object, error) {
		item := list.Items[i] // Whoever keeps a copy does not keep the page.
		return &item, nil
	}}, nil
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
