package cluster

import (
	"context"
	"encoding/json"
	jsonv2 "encoding/json/v2"
	"fmt"
	"net/http"
	"path"
	"unicode/utf8"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/world"
)

// The calls in this file are the dynamic client's, without its cost: that takes the whole object back
// as JSON after each write.

const metadataReply = "application/vnd.kubernetes.protobuf;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"

// Address points a request at a resource, or with a name at one object and the resource's subresource.
func Address(request *rest.Request, resource world.Resource, namespace, name string) *rest.Request {
	prefix := path.Join("/apis", resource.Group, resource.Version)
	if resource.Group == "" {
		prefix = path.Join("/api", resource.Version)
	}
	request = request.AbsPath(prefix).NamespaceIfScoped(namespace, resource.Namespaced && namespace != "").Resource(resource.Plural)
	if name != "" {
		request = request.Name(name).SubResource(subresources(resource)...)
	}
	return request
}

// Bookkeep writes one of the controller's own records: its state, a status, an event or a report.
// A dry run starts nothing that calls it.
func (c *Client) Bookkeep(ctx context.Context, verb Verb, resource world.Resource, object *unstructured.Unstructured) (metav1.Object, error) {
	return c.Write(ctx, Write{Verb: verb, Resource: resource, Object: object, Manager: api.Manager})
}

// Discard deletes one of the controller's own records.
func (c *Client) Discard(ctx context.Context, resource world.Resource, namespace, name string, preconditions metav1.Preconditions) error {
	return c.sendDeletion(ctx, resource, namespace, name, metav1.DeleteOptions{Preconditions: &preconditions})
}

func (c *Client) sendDeletion(ctx context.Context, resource world.Resource, namespace, name string, options metav1.DeleteOptions) error {
	if name == "" {
		return fmt.Errorf("deleting one of %s needs a name", resource) // Without one, all would go.
	}
	options.APIVersion, options.Kind, resource.Subresource = "v1", "DeleteOptions", ""
	// Version 2 would leave out a precondition that is empty, and so delete without it.
	body, _ := json.Marshal(&options) // Strings always encode.
	return call(ctx, Address(c.terse.Delete(), resource, namespace, name).SetHeader("Content-Type", runtime.ContentTypeJSON).Body(body)).Error()
}

// call sends a request of the terse client, which has no time limit of its own.
func call(ctx context.Context, request *rest.Request) rest.Result {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return request.Do(ctx)
}

func (c *Client) send(ctx context.Context, write Write) (metav1.Object, error) {
	object, name, method, contentType := write.Object, write.Object.GetName(), http.MethodPatch, string(types.ApplyYAMLPatchType)
	switch write.Verb {
	case Create:
		name, method, contentType = "", http.MethodPost, runtime.ContentTypeJSON
	case Update:
		method, contentType = http.MethodPut, runtime.ContentTypeJSON
	case ApplyNew:
		object = WithOwnMetadata(object)
		object.SetResourceVersion(impossibleVersion)
	}
	body, err := jsonv2.Marshal(object.Object, asStored)
	if err != nil {
		return nil, err
	}
	// By default the API server parses the body a second time, for warnings that nobody would see.
	request := Address(c.terse.Verb(method), write.Resource, object.GetNamespace(), name).
		Param("fieldManager", write.Manager).Param("fieldValidation", metav1.FieldValidationIgnore).
		SetHeader("Content-Type", contentType).SetHeader("Accept", metadataReply)
	if method == http.MethodPatch {
		request, body = request.Param("force", "true"), escapeForYAML(body)
	}
	if write.DryRun {
		request = request.Param("dryRun", metav1.DryRunAll)
	}
	stored := &metav1.PartialObjectMetadata{}
	if err := call(ctx, request.Body(body)).Into(stored); err != nil {
		return nil, err
	}
	return stored, nil
}

// escapeForYAML makes JSON mean the same as YAML, which is how the API server reads an apply. That refuses
// some characters which JSON may hold as they are, and takes others for line breaks.
func escapeForYAML(text []byte) []byte {
	var escaped []byte
	copied := 0
	for i, r := range string(text) {
		if r >= 0x7f && (r <= 0x9f || r == 0x2028 || r == 0x2029 || r == 0xfeff || r == 0xfffe || r == 0xffff) {
			escaped, copied = fmt.Appendf(append(escaped, text[copied:i]...), `\u%04x`, r), i+utf8.RuneLen(r)
		}
	}
	if escaped == nil {
		return text
	}
	return append(escaped, text[copied:]...)
}
