package requests

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"
	"unique"

	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/catalog"
	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/policy"
	"github.com/understudy/understudy/pkg/work"
)

const (
	// storageWait is how long after its UpdateRequest an API request can still be stored. The API server
	// allows a webhook no longer than that.
	storageWait = 30 * time.Second
	// cacheWait is how long a request that names its trigger by UID waits for the cache of triggers.
	cacheWait = 5 * time.Second
	// baseWeight is about what a request takes in memory without any payload.
	baseWeight = 2 << 10
)

type parsedRequest struct {
	policy, message string
	retries, weight int
	// ignored means that the request is for a controller that this process does not run.
	ignored bool
	entries []*entry
}

// admission is the API request that an UpdateRequest tells of.
type admission struct {
	request           policy.Request
	object, oldObject *unstructured.Unstructured
	resource          schema.GroupVersionResource
	subresource       string
}

// parse returns the entries that it can read, even with an error.
func (in *Intake) parse(ctx context.Context, object *unstructured.Unstructured) (parsed parsedRequest, err error) {
	parsed.policy, _, _ = unstructured.NestedString(object.Object, "spec", "policy")
	// The payload is taken out first, because the conversion would copy it.
	payload, _, _ := unstructured.NestedFieldNoCopy(object.Object, "spec", "context", "admissionRequestInfo", "admissionRequest")
	unstructured.RemoveNestedField(object.Object, "spec", "context", "admissionRequestInfo", "admissionRequest")
	var request api.UpdateRequest
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(map[string]any{"spec": object.Object["spec"], "status": object.Object["status"]}, &request); err != nil {
		return parsed, fmt.Errorf("the request cannot be read: %w", err)
	}
	spec, status := request.Spec, request.Status
	parsed.message, parsed.retries, parsed.weight = status.Message, status.RetryCount, baseWeight
	generates := spec.RequestType != api.MutateRequest && spec.RequestType != api.CELMutateRequest
	if parsed.ignored = generates && !in.Controllers.Generate || !generates && !in.Controllers.Mutate; parsed.ignored || status.State == api.Completed || status.State == api.Skip {
		return parsed, nil
	}
	fields, _ := payload.(map[string]any)
	seen := admissionOf(spec.Context, fields)
	id, err := in.policyOf(spec, seen)
	if err != nil {
		return parsed, err
	}
	contexts := spec.RuleContext
	if !generates || len(contexts) == 0 {
		contexts = []api.RuleContext{{Rule: spec.Rule, Trigger: spec.Resource, DeleteDownstream: spec.DeleteDownstream}}
	}
	var problems []error
	for _, named := range contexts {
		if named.Trigger == (api.ObjectRef{}) {
			named.Trigger = spec.Resource
		}
		if kind, _ := catalog.KindNamed(id.Kind); kind.Group == api.CELGroup {
			named.Rule = ""
		}
		e, err := in.entry(ctx, catalog.RuleName{Policy: id, Rule: named.Rule}, named, seen, object.GetCreationTimestamp().Time, !generates)
		if err != nil {
			problems = append(problems, fmt.Errorf("rule %s: %w", cmp.Or(named.Rule, "-"), err))
		} else if e != nil {
			parsed.entries = append(parsed.entries, e)
			parsed.weight += weigh(e.firing)
		}
	}
	return parsed, errors.Join(problems...)
}

func weigh(firing *work.Firing) (weight int) {
	if request := firing.Request; request != nil {
		weight += cluster.Weigh(request.Details)
		if request.OldObject != nil {
			weight += cluster.Weigh(request.OldObject.Object)
		}
	}
	if firing.Payload != nil {
		weight += cluster.Weigh(firing.Payload.Object)
	}
	return weight
}

func (in *Intake) policyOf(spec api.UpdateRequestSpec, seen *admission) (catalog.ID, error) {
	kinds, known := api.PolicyKinds[spec.RequestType]
	id := catalog.ParseID(kinds[0].Name, spec.Policy)
	if !known {
		return id, fmt.Errorf("requestType %q is unknown", spec.RequestType)
	}
	if id.Name == "" {
		return id, errors.New("the request names no policy")
	}
	if id.Namespace != "" {
		id.Kind = kinds[1].Name
	} else if seen != nil && spec.RequestType == api.CELMutateRequest && in.Catalog.Policy(id) == nil {
		// Kyverno before 1.19 names a namespaced one without its namespace.
		if twin := (catalog.ID{Kind: kinds[1].Name, Namespace: seen.request.Namespace, Name: id.Name}); in.Catalog.Policy(twin) != nil {
			id = twin
		}
	}
	return id, nil
}

func admissionOf(context api.RequestContext, fields map[string]any) *admission {
	text := func(path ...string) string {
		value, _, _ := unstructured.NestedString(fields, path...)
		return value
	}
	body := func(name string) *unstructured.Unstructured {
		content, _ := fields[name].(map[string]any)
		if len(content) == 0 {
			return nil
		}
		object := &unstructured.Unstructured{Object: content}
		object.SetManagedFields(nil)
		return object
	}
	operation := admissionv1.Operation(cmp.Or(text("operation"), context.AdmissionRequestInfo.Operation))
	if operation == "" {
		return nil
	}
	seen := &admission{
		object: body("object"), oldObject: body("oldObject"), subresource: text("subResource"),
		resource: schema.GroupVersionResource{Group: text("resource", "group"), Version: text("resource", "version"), Resource: text("resource", "resource")},
		request: policy.Request{
			Operation: operation, Name: text("name"), Namespace: text("namespace"), Details: maps.Clone(fields),
			UserInfo: context.UserInfo.UserInfo, Roles: context.UserInfo.Roles, ClusterRoles: context.UserInfo.ClusterRoles,
		},
	}
	if user, _ := fields["userInfo"].(map[string]any); seen.request.UserInfo.Username == "" {
		_ = runtime.DefaultUnstructuredConverter.FromUnstructured(user, &seen.request.UserInfo) // The schema has checked it.
	}
	for _, name := range []string{"object", "oldObject", "userInfo", "operation", "name", "namespace"} {
		delete(seen.request.Details, name)
	}
	return seen
}

// entry returns nil for one that calls for nothing.
func (in *Intake) entry(ctx context.Context, name catalog.RuleName, named api.RuleContext, seen *admission, created time.Time, mutates bool) (*entry, error) {
	e := &entry{unit: work.Unit{Rule: unique.Make(name)}, firing: &work.Firing{Occasion: policy.Existing, At: time.Now()}}
	_, rule := in.Catalog.Rule(e.unit.Rule)
	if rule != nil && (rule.Mutate != nil) != mutates {
		return nil, errors.New("the rule is not of the request's type")
	}
	var err error
	if e.unit.Trigger, err = in.trigger(ctx, e.unit.Rule, named.Trigger, seen); err != nil {
		return nil, err
	}
	if seen == nil {
		// A target or a source has changed, and Kyverno does not say which.
		in.Client.Hurry()
		e.firing.Look, e.firing.Served = named.DeleteDownstream || named.CacheRestore, rule != nil && rule.Generate != nil && rule.Generate.Synchronize
		if e.unit.Trigger.IsZero() && (named.Trigger != api.ObjectRef{} || !mutates) {
			return nil, nil
		}
		return e, nil
	}
	if e.unit.Trigger.IsZero() {
		return nil, errors.New("the trigger has no name")
	}
	request, firing := seen.request, e.firing
	firing.Occasion, firing.Request, firing.Subresource, firing.Look = policy.Requested, &request, seen.subresource, named.DeleteDownstream
	firing.Own = request.UserInfo.Username == in.Self
	if rule == nil || in.Catalog.Needs(rule).Any(policy.OldObject) {
		request.OldObject = seen.oldObject
	}
	claim := &work.Claim{UID: named.Trigger.UID, Deadline: created.Add(storageWait)}
	if subject := cmp.Or(seen.object, seen.oldObject); subject != nil && claim.UID == "" {
		claim.UID = subject.GetUID()
	}
	// A request that has waited in a backlog is given one more look than it needs.
	claim.Deadline = slices.MaxFunc([]time.Time{claim.Deadline, firing.At.Add(time.Second)}, time.Time.Compare)
	switch request.Operation {
	case admissionv1.Connect:
		firing.Payload, claim = payloadOf(seen.object, request), nil
	case admissionv1.Delete:
		if !firing.Look {
			if firing.Payload, request.OldObject = seen.oldObject, seen.oldObject; seen.oldObject == nil {
				return nil, errors.New("the DELETE request has no oldObject")
			}
		}
	case admissionv1.Create, admissionv1.Update:
		if seen.subresource != "" && seen.object != nil && seen.object.GroupVersionKind().GroupKind() != e.unit.Trigger.Kind() {
			firing.Payload, claim = payloadOf(seen.object, request), nil
		} else if request.Operation == admissionv1.Update && seen.object != nil && seen.oldObject != nil {
			expect(claim, seen)
		}
	default:
		return nil, fmt.Errorf("operation %q is unknown", request.Operation)
	}
	firing.Claim = claim
	return e, nil
}

// expect says how to tell that an UPDATE was stored. One that changes nothing leaves no trace.
func expect(claim *work.Claim, seen *admission) {
	before := cluster.Digest(seen.oldObject.Object)
	if before != cluster.Digest(seen.object.Object) {
		claim.OldVersion, claim.OldDigest = seen.oldObject.GetResourceVersion(), before
	} else if seen.subresource != "" && cluster.Digest(map[string]any{"": seen.object.Object["status"]}) != cluster.Digest(map[string]any{"": seen.oldObject.Object["status"]}) {
		claim.OldVersion = seen.oldObject.GetResourceVersion()
	}
}

func payloadOf(object *unstructured.Unstructured, request policy.Request) *unstructured.Unstructured {
	if object == nil {
		object = &unstructured.Unstructured{Object: map[string]any{}}
	}
	if object = cluster.WithOwnMetadata(object); object.GetNamespace() == "" {
		object.SetNamespace(request.Namespace)
	}
	return object
}

// trigger names the object that a request addressed, which for a subresource is its parent. It is zero
// if only a UID is given and nothing has it.
func (in *Intake) trigger(ctx context.Context, rule catalog.RuleID, named api.ObjectRef, seen *admission) (cluster.Ref, error) {
	if seen != nil && (seen.subresource != "" || named.Kind == "") {
		resource, err := in.Client.ForResource(ctx, seen.resource)
		if err != nil {
			return cluster.Ref{}, err
		}
		named = api.ObjectRef{APIVersion: resource.GVK().GroupVersion().String(), Kind: resource.Kind, Name: seen.request.Name, UID: named.UID}
		if resource.Namespaced {
			named.Namespace = seen.request.Namespace
		}
	}
	if seen != nil && named.Name == "" && seen.object != nil {
		named.Name = seen.object.GetName() // It has been made from generateName.
	}
	version, err := schema.ParseGroupVersion(named.APIVersion)
	if err != nil {
		return cluster.Ref{}, fmt.Errorf("the trigger: %w", err)
	}
	kind := schema.GroupKind{Group: version.Group, Kind: named.Kind}
	if resource, served := in.Client.Served().ForKind(kind.WithVersion("")); served && !resource.Namespaced {
		named.Namespace = ""
	}
	switch {
	case named == api.ObjectRef{}:
		return cluster.Ref{}, nil
	case named.Kind == "" || named.Name == "" && named.UID == "":
		return cluster.Ref{}, errors.New("the trigger has no kind, or neither a name nor a UID")
	case named.Name != "":
		return cluster.NewRef(kind, named.Namespace, named.Name), nil
	}
	if cache := in.Runner.Cache(work.Unit{Rule: rule, Trigger: cluster.NewRef(kind, "", "")}); cache != nil && cache.Await(ctx, cacheWait) {
		if object := cache.ByUID(named.UID); object != nil {
			return cluster.RefTo(kind, object), nil
		}
	}
	if in.Generate != nil {
		if ref, found := in.Generate.Served(rule, named.UID); found {
			return ref, nil
		}
	}
	return cluster.Ref{}, nil
}
