package celpolicy

import (
	"cmp"
	"context"
	"maps"

	admissionv1 "k8s.io/api/admission/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/understudy/understudy/pkg/policy"
	"github.com/understudy/understudy/pkg/world"
)

// subject is an object as a request addresses it: a trigger, a target or a candidate for deletion.
type subject struct {
	resource world.Resource
	// namespace is the object's own name, for a Namespace.
	namespace, name string
	object          *unstructured.Unstructured
}

func triggerOf(in *policy.Input) subject {
	trigger := subject{resource: in.Resource, object: in.Object}
	if in.Object != nil {
		trigger = subjectOf(in.Resource, in.Object)
	}
	// The payload of a subresource request may have no name.
	trigger.namespace, trigger.name = cmp.Or(in.Request.Namespace, trigger.namespace), cmp.Or(in.Request.Name, trigger.name)
	return trigger
}

func subjectOf(resource world.Resource, object *unstructured.Unstructured) subject {
	s := subject{resource: resource, namespace: object.GetNamespace(), name: object.GetName(), object: object}
	if resource.IsNamespace() {
		s.namespace = s.name
	}
	return s
}

// readNamespace gives nil for a cluster-scoped object, and a Namespace itself.
func (s subject) readNamespace(ctx context.Context, reader world.Reader) (*unstructured.Unstructured, error) {
	switch {
	case s.resource.IsNamespace():
		return s.object, nil
	case s.namespace == "":
		return nil, nil
	}
	return reader.Namespace(ctx, s.namespace)
}

// request is an admission request, real or made up.
type request struct {
	subject
	operation admissionv1.Operation
	old       *unstructured.Unstructured
	user      authenticationv1.UserInfo
	details   map[string]any
}

// requestOf is the request behind an input. Where there was none, it has the assumed operation.
func requestOf(in *policy.Input, assumed admissionv1.Operation) *request {
	r := &request{
		subject: triggerOf(in), operation: cmp.Or(in.Request.Operation, assumed),
		old: in.Request.OldObject, user: in.Request.UserInfo, details: in.Request.Details,
	}
	if r.operation == admissionv1.Delete && r.old == nil {
		r.old = in.Object
	}
	return r
}

// current is the object that the request would store, which is nil on DELETE.
func (r *request) current() map[string]any {
	if r.operation == admissionv1.Delete {
		return nil
	}
	return contentOf(r.object)
}

// fields is the value of request. As in an AdmissionRequest's JSON, empty strings are left out.
func (r *request) fields() map[string]any {
	fields := policy.ResourceFields(r.resource)
	fields["uid"], fields["dryRun"], fields["options"] = "", false, nil
	maps.Copy(fields, r.details)
	setText(fields, "name", r.name)
	setText(fields, "namespace", r.namespace)
	fields["operation"], fields["userInfo"] = string(r.operation), policy.UserFields(r.user)
	fields["object"], fields["oldObject"] = orNull(r.current()), orNull(contentOf(r.old))
	return fields
}

func setText(fields map[string]any, key, text string) {
	if text != "" {
		fields[key] = text
	}
}

// orNull keeps a nil map from becoming an empty one.
func orNull(object map[string]any) any {
	if object == nil {
		return nil
	}
	return object
}
