package harness

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/dynamic"
)

// fieldManager owns the fields that the harness writes.
const fieldManager = "harness"

// Object is an API object of any kind.
type Object = unstructured.Unstructured

// Decode parses YAML documents, and skips empty ones.
func Decode(manifest string) ([]*Object, error) {
	var objects []*Object
	decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(manifest))
	for {
		var raw runtime.RawExtension
		if err := decoder.Decode(&raw); errors.Is(err, io.EOF) {
			return objects, nil
		} else if err != nil {
			return nil, err
		}
		if len(raw.Raw) == 0 {
			continue
		}
		object := &Object{}
		if err := object.UnmarshalJSON(raw.Raw); err != nil {
			return nil, err
		}
		objects = append(objects, object)
	}
}

// DecodePath parses a file, or the YAML files of a folder in the order of their names.
func DecodePath(path string) ([]*Object, error) {
	files, err := filepath.Glob(filepath.Join(path, "*.yaml"))
	if err != nil {
		return nil, err
	}
	if len(files) == 0 {
		files = []string{path}
	}
	var all []*Object
	for _, file := range files {
		manifest, err := os.ReadFile(file)
		if err != nil {
			return nil, err
		}
		objects, err := Decode(string(manifest))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
		all = append(all, objects...)
	}
	return all, nil
}

// Apply applies YAML documents as ApplyObjects does.
func (c *Cluster) Apply(ctx context.Context, manifest string) ([]*Object, error) {
	objects, err := Decode(manifest)
	if err != nil {
		return nil, err
	}
	return c.ApplyObjects(ctx, objects...)
}

// ApplyPath applies what DecodePath finds.
func (c *Cluster) ApplyPath(ctx context.Context, path string) error {
	objects, err := DecodePath(path)
	if err != nil {
		return err
	}
	_, err = c.ApplyObjects(ctx, objects...)
	return err
}

// ApplyObjects applies objects in order, server-side and by force, and returns them as stored. It
// waits until the kind of each CRD among them is served. The default namespace is "default".
func (c *Cluster) ApplyObjects(ctx context.Context, objects ...*Object) ([]*Object, error) {
	var stored []*Object
	for _, object := range objects {
		resource, err := c.resourceOf(ctx, object)
		if err != nil {
			return nil, err
		}
		applied, err := resource.Apply(ctx, object.GetName(), object, metav1.ApplyOptions{FieldManager: fieldManager, Force: true})
		if err != nil {
			return nil, fmt.Errorf("applying %s %s: %w", object.GetKind(), object.GetName(), err)
		}
		stored = append(stored, applied)
	}
	for _, object := range stored {
		if object.GetKind() != "CustomResourceDefinition" {
			continue
		}
		group, _, _ := unstructured.NestedString(object.Object, "spec", "group")
		kind, _, _ := unstructured.NestedString(object.Object, "spec", "names", "kind")
		if _, err := c.mapping(ctx, schema.GroupVersionKind{Group: group, Kind: kind}); err != nil {
			return nil, err
		}
	}
	return stored, nil
}

// Delete deletes objects by name. One that is already gone is no error.
func (c *Cluster) Delete(ctx context.Context, objects ...*Object) error {
	for _, object := range objects {
		resource, err := c.resourceOf(ctx, object)
		if err != nil {
			return err
		}
		if err := resource.Delete(ctx, object.GetName(), metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	return nil
}

// Get reads one object. The namespace is empty for a cluster-scoped kind.
func (c *Cluster) Get(ctx context.Context, apiVersion, kind, namespace, name string) (*Object, error) {
	resource, err := c.Resource(ctx, apiVersion, kind)
	if err != nil {
		return nil, err
	}
	return resource.Namespace(namespace).Get(ctx, name, metav1.GetOptions{})
}

// AwaitGone waits until an object does not exist.
func (c *Cluster) AwaitGone(ctx context.Context, timeout time.Duration, apiVersion, kind, namespace, name string) error {
	return Await(ctx, timeout, func(ctx context.Context) error {
		switch _, err := c.Get(ctx, apiVersion, kind, namespace, name); {
		case apierrors.IsNotFound(err):
			return nil
		case err != nil:
			return err
		default:
			return fmt.Errorf("%s %s is still there", kind, name)
		}
	})
}

// Resource is the administrator's client for a kind.
func (c *Cluster) Resource(ctx context.Context, apiVersion, kind string) (dynamic.NamespaceableResourceInterface, error) {
	mapping, err := c.mapping(ctx, schema.FromAPIVersionAndKind(apiVersion, kind))
	if err != nil {
		return nil, err
	}
	return c.Dynamic.Resource(mapping.Resource), nil
}

// CreateNamespace creates a namespace and returns it as stored.
func (c *Cluster) CreateNamespace(ctx context.Context, name string, labels map[string]string) (*Object, error) {
	namespace := &Object{Object: map[string]any{"apiVersion": "v1", "kind": "Namespace"}}
	namespace.SetName(name)
	namespace.SetLabels(labels)
	resource, err := c.resourceOf(ctx, namespace)
	if err != nil {
		return nil, err
	}
	return resource.Create(ctx, namespace, metav1.CreateOptions{FieldManager: fieldManager})
}

func (c *Cluster) resourceOf(ctx context.Context, object *Object) (dynamic.ResourceInterface, error) {
	mapping, err := c.mapping(ctx, object.GroupVersionKind())
	if err != nil {
		return nil, err
	}
	resource := c.Dynamic.Resource(mapping.Resource)
	if mapping.Scope.Name() == meta.RESTScopeNameRoot {
		return resource, nil
	}
	return resource.Namespace(cmp.Or(object.GetNamespace(), metav1.NamespaceDefault)), nil
}

// mapping waits for a kind, because discovery learns of a CRD a moment after it is stored.
func (c *Cluster) mapping(ctx context.Context, kind schema.GroupVersionKind) (*meta.RESTMapping, error) {
	var mapping *meta.RESTMapping
	err := Await(ctx, settleTimeout, func(context.Context) (err error) {
		if mapping, err = c.mapper.RESTMapping(kind.GroupKind(), kind.Version); err != nil {
			c.mapper.Reset()
		}
		return err
	})
	return mapping, err
}
