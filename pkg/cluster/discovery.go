package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/client-go/discovery"
	"k8s.io/kube-openapi/pkg/spec3"

	"github.com/understudy/understudy/pkg/world"
)

// rediscoverInterval is the fastest that misses can make discovery run.
const rediscoverInterval = time.Second

// Discovery knows which resources the API server serves.
type Discovery struct {
	client *discovery.DiscoveryClient
	served atomic.Pointer[Served]

	// refreshing is held across the calls, so that a crowd of misses asks once.
	refreshing  sync.Mutex
	refreshedAt time.Time

	schemasMu sync.Mutex
	schemas   map[schema.GroupVersion]groupSchema
}

// Served is an immutable snapshot of discovery. It is replaced only when something has changed.
type Served struct {
	Resources  []world.Resource
	byKind     map[schema.GroupVersionKind]world.Resource
	byResource map[schema.GroupVersionResource]world.Resource
}

type groupSchema struct {
	converter managedfields.TypeConverter
	url       string
	checkedAt time.Time
}

func newDiscovery(client *discovery.DiscoveryClient) *Discovery {
	d := &Discovery{client: client, schemas: map[schema.GroupVersion]groupSchema{}}
	d.served.Store(&Served{})
	return d
}

// Served returns the latest snapshot.
func (d *Discovery) Served() *Served { return d.served.Load() }

// Rediscover asks the API server again, unless the snapshot is younger than maxAge. A group that is
// down keeps the resources that it had.
func (d *Discovery) Rediscover(ctx context.Context, maxAge time.Duration) error {
	d.refreshing.Lock()
	defer d.refreshing.Unlock()
	if time.Since(d.refreshedAt) < maxAge {
		return nil
	}
	defer func() { d.refreshedAt = time.Now() }()
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	groups, lists, err := d.client.ServerGroupsAndResourcesWithContext(ctx)
	down, partial := discovery.GroupDiscoveryFailedErrorGroups(err)
	if err != nil && !partial {
		return fmt.Errorf("discovering resources: %w", err)
	}
	preferred := map[string]string{}
	for _, group := range groups {
		preferred[group.Name] = group.PreferredVersion.Version
	}
	previous := d.Served()
	resources := slices.DeleteFunc(slices.Clone(previous.Resources), func(r world.Resource) bool { return down[r.GVR().GroupVersion()] == nil })
	for _, list := range lists {
		version, err := schema.ParseGroupVersion(list.GroupVersion)
		if err != nil || down[version] != nil {
			continue
		}
		kinds := map[string]string{}
		for _, r := range list.APIResources {
			kinds[r.Name] = r.Kind
		}
		for _, r := range list.APIResources {
			plural, sub, _ := strings.Cut(r.Name, "/")
			resources = append(resources, world.Resource{
				Group: version.Group, Version: version.Version, Plural: plural, Kind: kinds[plural],
				Subresource: sub, Namespaced: r.Namespaced, Verbs: r.Verbs,
			})
		}
	}
	if next := index(resources, preferred); !reflect.DeepEqual(next.Resources, previous.Resources) {
		d.served.Store(next)
	}
	return nil
}

// index marks as preferred the group's preferred version of each resource, or else its first.
func index(resources []world.Resource, preferred map[string]string) *Served {
	rank := func(r world.Resource) string {
		if r.Version == preferred[r.Group] {
			return ""
		}
		return r.Version
	}
	slices.SortFunc(resources, func(a, b world.Resource) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Plural, b.Plural), cmp.Compare(a.Subresource, b.Subresource), cmp.Compare(rank(a), rank(b)))
	})
	s := &Served{Resources: resources, byKind: map[schema.GroupVersionKind]world.Resource{}, byResource: map[schema.GroupVersionResource]world.Resource{}}
	for i := range resources {
		r := &resources[i]
		path := strings.TrimSuffix(r.Plural+"/"+r.Subresource, "/")
		_, taken := s.byResource[schema.GroupVersionResource{Group: r.Group, Resource: path}]
		r.Preferred = !taken
		versions := []string{r.Version}
		if r.Preferred {
			versions = append(versions, "")
		}
		for _, version := range versions {
			s.byResource[schema.GroupVersionResource{Group: r.Group, Version: version, Resource: path}] = *r
			if r.Subresource == "" {
				s.byKind[r.GroupKind().WithVersion(version)] = *r
			}
		}
	}
	return s
}

// Has is whether the snapshot lists a kind.
func (s *Served) Has(kind schema.GroupVersionKind) bool {
	_, found := s.byKind[kind]
	return found
}

// ForKind finds a kind in the snapshot. An empty version means the preferred one.
func (s *Served) ForKind(kind schema.GroupVersionKind) (world.Resource, bool) {
	resource, found := s.byKind[kind]
	return resource, found
}

// ForKind finds the resource that stores a kind, and asks the API server again if it has to.
func (d *Discovery) ForKind(ctx context.Context, kind schema.GroupVersionKind) (world.Resource, error) {
	resource, found, err := d.find(ctx, func(s *Served) (world.Resource, bool) { return s.ForKind(kind) })
	if err == nil && !found {
		err = &meta.NoKindMatchError{GroupKind: kind.GroupKind(), SearchedVersions: []string{kind.Version}}
	}
	return resource, err
}

// ForResource finds a resource by its plural, which may end in "/subresource".
func (d *Discovery) ForResource(ctx context.Context, name schema.GroupVersionResource) (world.Resource, error) {
	resource, found, err := d.find(ctx, func(s *Served) (world.Resource, bool) { r, ok := s.byResource[name]; return r, ok })
	if err == nil && !found {
		err = &meta.NoResourceMatchError{PartialResource: name}
	}
	return resource, err
}

func (d *Discovery) find(ctx context.Context, in func(*Served) (world.Resource, bool)) (world.Resource, bool, error) {
	if resource, found := in(d.Served()); found {
		return resource, true, nil
	}
	err := d.Rediscover(ctx, rediscoverInterval)
	resource, found := in(d.Served())
	return resource, found, err
}

func (c *Client) kindOf(resource schema.GroupVersionResource) string {
	return c.Served().byResource[resource].Kind
}

// Schema returns the OpenAPI schema of a kind's group and version.
func (d *Discovery) Schema(ctx context.Context, kind schema.GroupVersionKind) (managedfields.TypeConverter, error) {
	d.schemasMu.Lock()
	defer d.schemasMu.Unlock()
	version := kind.GroupVersion()
	known := d.schemas[version]
	if time.Since(known.checkedAt) < 10*time.Second {
		return known.converter, nil
	}
	paths, err := d.client.OpenAPIV3WithContext(ctx).PathsWithContext(ctx)
	if err != nil {
		return nil, fmt.Errorf("reading the OpenAPI index: %w", err)
	}
	path := "apis/" + version.String()
	if version.Group == "" {
		path = "api/" + version.Version
	}
	entry, found := paths[path]
	if !found {
		return nil, errors.New("the API server publishes no schema for " + version.String())
	}
	// The URL holds a hash of the schema.
	if known.url != entry.ServerRelativeURL() {
		text, err := entry.SchemaWithContext(ctx, runtime.ContentTypeJSON)
		if err != nil {
			return nil, fmt.Errorf("reading the schema of %s: %w", version, err)
		}
		var document struct{ Components spec3.Components }
		if err := json.Unmarshal(text, &document); err != nil {
			return nil, fmt.Errorf("reading the schema of %s: %w", version, err)
		}
		if known.converter, err = managedfields.NewTypeConverter(document.Components.Schemas, false); err != nil {
			return nil, fmt.Errorf("reading the schema of %s: %w", version, err)
		}
	}
	known.url, known.checkedAt = entry.ServerRelativeURL(), time.Now()
	d.schemas[version] = known
	return known.converter, nil
}
