package harness

import (
	"cmp"
	"context"
	"path"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/dynamic"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/test/controlplane"
)

const mutateLabelPrefix = "mutate.updaterequest.kyverno.io/"

// Admission is a request as a webhook sees it. Its methods build the UpdateRequests that Kyverno's
// admission controller makes of it. A policy is named "name", or "namespace/name".
type Admission struct {
	// Operation is CREATE, UPDATE, DELETE or CONNECT.
	Operation string
	// Object is nil for a DELETE, and OldObject for a CREATE or CONNECT.
	Object, OldObject *Object
	// Requester defaults to the cluster's administrator.
	Requester api.Requester
	// Resource defaults to the usual plural of the object's kind, and Name to the object's name.
	// For a subresource, both are the parent's.
	Resource    schema.GroupVersionResource
	SubResource string
	Name        string
}

// Created is the admission of an object's creation.
func Created(object *Object) Admission {
	// A webhook sees the object before it is stored.
	object = object.DeepCopy()
	object.SetResourceVersion("")
	return Admission{Operation: "CREATE", Object: object}
}

// Updated is the admission of a change.
func Updated(old, object *Object) Admission {
	object = object.DeepCopy()
	object.SetResourceVersion(old.GetResourceVersion())
	return Admission{Operation: "UPDATE", Object: object, OldObject: old}
}

// Deleted is the admission of an object's deletion.
func Deleted(old *Object) Admission { return Admission{Operation: "DELETE", OldObject: old} }

// Generate asks for the targets of a classic policy's rules.
func (a Admission) Generate(policy string, rules ...string) *api.UpdateRequest {
	request := newRequest(api.GenerateRequest, policy, a.context())
	for _, rule := range rules {
		request.Spec.RuleContext = append(request.Spec.RuleContext, api.RuleContext{Rule: rule, Trigger: a.trigger()})
	}
	return request
}

// DeleteDownstream says that the trigger is gone, or no longer matches a synchronizing rule.
func (a Admission) DeleteDownstream(policy, rule string) *api.UpdateRequest {
	request := a.Generate(policy, rule)
	request.Spec.RuleContext[0].DeleteDownstream = true
	return request
}

// Mutate asks for a classic mutate-existing rule to run.
func (a Admission) Mutate(policy, rule string) *api.UpdateRequest {
	request, trigger := newRequest(api.MutateRequest, policy, a.context()), a.trigger()
	request.Spec.Rule, request.Spec.Resource = rule, trigger
	request.Labels = map[string]string{
		mutateLabelPrefix + "policy-name":        path.Base(policy),
		mutateLabelPrefix + "trigger-name":       trigger.Name[:min(len(trigger.Name), 63)],
		mutateLabelPrefix + "trigger-namespace":  trigger.Namespace,
		mutateLabelPrefix + "trigger-kind":       trigger.Kind,
		mutateLabelPrefix + "trigger-apiversion": strings.ReplaceAll(trigger.APIVersion, "/", "-"),
	}
	return request
}

// CELGenerate asks for a GeneratingPolicy to run. Whether the policy synchronizes decides what an
// UPDATE or a DELETE asks for; pass false for one that generates on DELETE.
func (a Admission) CELGenerate(policy string, synchronize bool) *api.UpdateRequest {
	request := newRequest(api.CELGenerateRequest, policy, a.context())
	request.Spec.RuleContext = []api.RuleContext{{
		Rule:             policy,
		Trigger:          a.trigger(),
		Synchronize:      synchronize && a.Operation == "UPDATE",
		DeleteDownstream: synchronize && a.Operation == "DELETE",
	}}
	return request
}

// CELMutate asks for a MutatingPolicy to run on existing objects.
func (a Admission) CELMutate(policy string) *api.UpdateRequest {
	return newRequest(api.CELMutateRequest, policy, a.context())
}

// Resync is the request that follows a change to a synchronized target or to its source. It has no
// admission request, and its trigger comes from the target's labels and so has no name.
func Resync(target *Object, sourceDeleted bool) *api.UpdateRequest {
	labels := target.GetLabels()
	policy := path.Join(labels[api.PolicyNamespaceLabel], labels[api.PolicyNameLabel])
	trigger := &Object{}
	trigger.SetAPIVersion(path.Join(labels[api.TriggerGroupLabel], labels[api.TriggerVersionLabel]))
	trigger.SetKind(labels[api.TriggerKindLabel])
	trigger.SetNamespace(labels[api.TriggerNamespaceLabel])
	trigger.SetUID(types.UID(labels[api.TriggerUIDLabel]))
	request := newRequest(api.GenerateRequest, policy, api.RequestContext{})
	request.Spec.RuleContext = []api.RuleContext{{Rule: labels[api.RuleNameLabel], Trigger: refTo(trigger), DeleteDownstream: sourceDeleted}}
	return request
}

// Submit stores a request in the admission controller's two calls, and returns it as stored.
func (c *Cluster) Submit(ctx context.Context, request *api.UpdateRequest) (*Object, error) {
	stored, err := c.CreateRequest(ctx, request)
	if err != nil {
		return nil, err
	}
	return c.MarkPending(ctx, stored)
}

// CreateRequest is the first of the two calls. It leaves the request without a state.
func (c *Cluster) CreateRequest(ctx context.Context, request *api.UpdateRequest, dryRun ...string) (*Object, error) {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(request)
	if err != nil {
		return nil, err
	}
	return c.requestsIn(request.Namespace).Create(ctx, &Object{Object: content}, metav1.CreateOptions{FieldManager: "kyverno", DryRun: dryRun})
}

// MarkPending is the second call.
func (c *Cluster) MarkPending(ctx context.Context, stored *Object) (*Object, error) {
	stored = stored.DeepCopy()
	if err := unstructured.SetNestedField(stored.Object, string(api.Pending), "status", "state"); err != nil {
		return nil, err
	}
	return c.requestsIn(stored.GetNamespace()).UpdateStatus(ctx, stored, metav1.UpdateOptions{FieldManager: "kyverno"})
}

// UpdateRequests is the administrator's client for the requests in the controller's namespace.
func (c *Cluster) UpdateRequests() dynamic.ResourceInterface { return c.requestsIn(Namespace) }

func (c *Cluster) requestsIn(namespace string) dynamic.ResourceInterface {
	return c.Dynamic.Resource(api.UpdateRequestKind.GVR()).Namespace(namespace)
}

func newRequest(requestType api.RequestType, policy string, context api.RequestContext) *api.UpdateRequest {
	request := &api.UpdateRequest{
		GenerateName: "ur-", Namespace: Namespace,
		Spec: api.UpdateRequestSpec{RequestType: requestType, Policy: policy, Context: context},
	}
	request.SetGroupVersionKind(api.UpdateRequestKind.GVK())
	if requestType == api.GenerateRequest {
		request.Labels = map[string]string{api.PolicyNameLabel: path.Base(policy)}
	}
	return request
}

func refTo(object *Object) api.ObjectRef {
	return api.ObjectRef{
		APIVersion: object.GetAPIVersion(), Kind: object.GetKind(),
		Namespace: object.GetNamespace(), Name: object.GetName(), UID: object.GetUID(),
	}
}

func (a Admission) trigger() api.ObjectRef { return refTo(cmp.Or(a.Object, a.OldObject)) }

func (a Admission) context() api.RequestContext {
	requester := a.Requester
	if requester.UserInfo.Username == "" {
		requester = api.Requester{
			ClusterRoles: []string{"cluster-admin", "system:basic-user", "system:discovery", "system:public-info-viewer"},
			UserInfo: authenticationv1.UserInfo{
				Username: controlplane.AdminUser, Groups: []string{"system:masters", "system:authenticated"},
			},
		}
	}
	return api.RequestContext{
		UserInfo:             requester,
		AdmissionRequestInfo: api.AdmissionInfo{Operation: a.Operation, AdmissionRequest: a.payload(requester.UserInfo)},
	}
}

// payload is the admission.k8s.io/v1 AdmissionRequest.
func (a Admission) payload(user authenticationv1.UserInfo) map[string]any {
	subject := cmp.Or(a.Object, a.OldObject)
	gvk, gvr := subject.GroupVersionKind(), a.Resource
	if gvr.Empty() {
		gvr, _ = meta.UnsafeGuessKindToResource(gvk)
	}
	kind := map[string]any{"group": gvk.Group, "version": gvk.Version, "kind": gvk.Kind}
	resource := map[string]any{"group": gvr.Group, "version": gvr.Version, "resource": gvr.Resource}
	payload := map[string]any{
		"uid": string(uuid.NewUUID()), "operation": a.Operation, "userInfo": &user, "dryRun": false,
		"kind": kind, "requestKind": kind, "resource": resource, "requestResource": resource,
		"name":   cmp.Or(a.Name, subject.GetName()),
		"object": nil, "oldObject": nil, "options": nil,
	}
	if a.Object != nil {
		payload["object"] = a.Object.Object
	}
	if a.OldObject != nil {
		payload["oldObject"] = a.OldObject.Object
	}
	if a.SubResource != "" {
		payload["subResource"], payload["requestSubResource"] = a.SubResource, a.SubResource
	}
	// The API server gives a Namespace its own name as its namespace.
	if gvk.Group == "" && gvk.Kind == "Namespace" {
		payload["namespace"] = subject.GetName()
	} else if subject.GetNamespace() != "" {
		payload["namespace"] = subject.GetNamespace()
	}
	options := map[string]string{"CREATE": "CreateOptions", "UPDATE": "UpdateOptions", "DELETE": "DeleteOptions"}
	if kind, found := options[a.Operation]; found {
		payload["options"] = map[string]any{"apiVersion": "meta.k8s.io/v1", "kind": kind}
	}
	return payload
}
