package e2e

import (
	"fmt"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/yaml"

	"github.com/understudy/understudy/test/harness"
)

// handle names an object that may or may not exist. Its methods take YAML, which needs no outer braces
// if it is one line.
type handle struct {
	s                                 *scene
	apiVersion, kind, namespace, name string
	// admitted objects cause UpdateRequests, beside Kyverno.
	admitted bool
}

func (s *scene) object(apiVersion, kind, name string) handle {
	return handle{s: s, apiVersion: s.expand(apiVersion), kind: kind, namespace: s.id, name: s.expand(name)}
}

func (s *scene) configMap(name string) handle { return s.object("v1", "ConfigMap", name) }
func (s *scene) secret(name string) handle    { return s.object("v1", "Secret", name) }
func (s *scene) widget(name string) handle    { return s.object("example.com/v1", "Widget", name) }
func (s *scene) gadget(name string) handle    { return s.object("example.com/v1", "Gadget", name).in("") }
func (s *scene) namespace(name string) handle { return s.object("v1", "Namespace", name).in("") }

func (s *scene) lease() handle {
	return s.object("coordination.k8s.io/v1", "Lease", "kyverno-background-controller").in(harness.Namespace)
}

func (h handle) in(namespace string) handle {
	h.namespace = h.s.expand(namespace)
	return h
}

func (h handle) String() string { return h.kind + " " + h.namespace + "/" + h.name }

func (h handle) client() dynamic.ResourceInterface {
	resource, err := h.s.cluster.Resource(h.s.ctx, h.apiVersion, h.kind)
	require.NoError(h.s, err)
	return resource.Namespace(h.namespace)
}

// parse expands a scene's placeholders and reads a YAML mapping.
func (s *scene) parse(text string) map[string]any {
	s.Helper()
	if !strings.Contains(text, "\n") {
		text = "{" + text + "}"
	}
	encoded, err := yaml.YAMLToJSON([]byte(s.expand(text)))
	require.NoError(s, err, text)
	var content map[string]any
	require.NoError(s, json.Unmarshal(encoded, &content))
	return content
}

func (h handle) build(content map[string]any) *harness.Object {
	object := &harness.Object{Object: content}
	object.SetAPIVersion(h.apiVersion)
	object.SetKind(h.kind)
	object.SetNamespace(h.namespace)
	object.SetName(h.name)
	return object
}

func (h handle) create(content string) *harness.Object {
	h.s.Helper()
	return h.store(h.build(h.s.parse(content)))
}

// with creates the object and returns its handle.
func (h handle) with(content string) handle {
	h.s.Helper()
	h.create(content)
	return h
}

func (h handle) store(object *harness.Object) *harness.Object {
	h.s.Helper()
	stored, err := h.client().Create(h.s.ctx, object, metav1.CreateOptions{FieldManager: "user"})
	require.NoError(h.s, err)
	h.admit(harness.Created(stored))
	return stored
}

// restore creates an object again as a backup tool does, with a new UID.
func (h handle) restore(backup *harness.Object) *harness.Object {
	h.s.Helper()
	backup = backup.DeepCopy()
	for _, field := range []string{"uid", "resourceVersion", "creationTimestamp", "generation", "managedFields"} {
		unstructured.RemoveNestedField(backup.Object, "metadata", field)
	}
	return h.store(backup)
}

// patch sends a JSON merge patch.
func (h handle) patch(content string, subresource ...string) *harness.Object {
	h.s.Helper()
	old := h.get()
	patched, err := h.client().Patch(h.s.ctx, h.name, types.MergePatchType, []byte(h.s.text(h.s.parse(content))),
		metav1.PatchOptions{FieldManager: "user"}, subresource...)
	require.NoError(h.s, err)
	h.admit(harness.Updated(old, patched))
	return patched
}

func (h handle) delete() {
	h.s.Helper()
	old := h.get()
	require.NoError(h.s, h.client().Delete(h.s.ctx, h.name, metav1.DeleteOptions{}))
	h.admit(harness.Deleted(old))
}

// discard deletes the object if it exists.
func (h handle) discard() {
	assert.NoError(h.s, h.s.cluster.Delete(h.s.ctx, h.build(map[string]any{})))
}

// find returns nil if the object does not exist.
func (h handle) find() *harness.Object {
	h.s.Helper()
	object, err := h.client().Get(h.s.ctx, h.name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	require.NoError(h.s, err)
	return object
}

func (h handle) get() *harness.Object {
	h.s.Helper()
	object := h.find()
	require.NotNil(h.s, object, "%s does not exist", h)
	return object
}

// list returns the objects of the handle's kind and namespace that a label selector picks.
func (h handle) list(selector string) []harness.Object {
	h.s.Helper()
	list, err := h.client().List(h.s.ctx, metav1.ListOptions{LabelSelector: h.s.expand(selector)})
	require.NoError(h.s, err)
	return list.Items
}

func (h handle) awaitThat(check func(*harness.Object) error) (object *harness.Object) {
	h.s.Helper()
	h.s.eventually(func() error {
		if object = h.find(); object == nil {
			return fmt.Errorf("%s does not exist", h)
		}
		if err := check(object); err != nil {
			return fmt.Errorf("%s: %w", h, err)
		}
		return nil
	})
	return object
}

// await waits until the object has this content, in which null stands for an absent field.
func (h handle) await(content string) *harness.Object {
	h.s.Helper()
	want := h.s.parse(content)
	return h.awaitThat(func(object *harness.Object) error { return covers("", object.Object, want) })
}

func (h handle) awaitExists() *harness.Object {
	h.s.Helper()
	return h.await("")
}

// awaitSuccessor waits for another object of the same name.
func (h handle) awaitSuccessor(old *harness.Object) *harness.Object {
	h.s.Helper()
	return h.awaitThat(func(object *harness.Object) error {
		if object.GetUID() == old.GetUID() {
			return fmt.Errorf("the UID is still %s", old.GetUID())
		}
		return nil
	})
}

func (h handle) awaitGone() {
	h.s.Helper()
	h.s.eventually(func() error {
		if object := h.find(); object != nil {
			return fmt.Errorf("%s still exists; its status is %v", h, object.Object["status"])
		}
		return nil
	})
}

func (h handle) assertHas(content string) {
	h.s.Helper()
	assert.NoError(h.s, covers("", h.get().Object, h.s.parse(content)), h)
}

func (h handle) assertExists() {
	h.s.Helper()
	assert.NotNil(h.s, h.find(), "%s does not exist", h)
}

func (h handle) assertAbsent() {
	h.s.Helper()
	assert.Nil(h.s, h.find(), "%s exists", h)
}

// assertSame checks that the object has not been deleted since an earlier read.
func (h handle) assertSame(before *harness.Object) {
	h.s.Helper()
	assert.Equal(h.s, before.GetUID(), h.get().GetUID(), "%s was made anew", h)
}

// assertUntouched checks that the object has not been written since an earlier read.
func (h handle) assertUntouched(before *harness.Object) {
	h.s.Helper()
	assert.Equal(h.s, before.Object, h.get().Object, "%s was written", h)
}

// covers says how got lacks something of want. Lists have to be equally long.
func covers(path string, got, want any) error {
	switch want := want.(type) {
	case map[string]any:
		fields, _ := got.(map[string]any)
		for key, value := range want {
			if err := covers(path+"."+key, fields[key], value); err != nil {
				return err
			}
		}
		return nil
	case []any:
		if items, _ := got.([]any); len(items) == len(want) {
			for i := range want {
				if err := covers(fmt.Sprintf("%s[%d]", path, i), items[i], want[i]); err != nil {
					return err
				}
			}
			return nil
		}
	default:
		if got == want {
			return nil
		}
	}
	return fmt.Errorf("%s is %#v, not %#v", path, got, want)
}

func field(object *harness.Object, path ...string) string {
	value, _, _ := unstructured.NestedString(object.Object, path...)
	return value
}

func (s *scene) text(value any) string {
	encoded, err := json.Marshal(value)
	require.NoError(s, err)
	return string(encoded)
}
