package policy

import (
	admissionv1 "k8s.io/api/admission/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/understudy/understudy/pkg/world"
)

// Input is what a rule is evaluated on. Rules change none of it.
type Input struct {
	Occasion Occasion
	// Resource is the trigger's resource, with the subresource that the request addressed.
	Resource world.Resource
	// Object is the trigger or, for a delete rule, the candidate. On DELETE it is the object as it
	// last stood, and on a subresource request it may be the payload, such as a PodExecOptions. It
	// holds only apiVersion, kind and metadata unless the rule reads Body, and never managedFields.
	Object *unstructured.Unstructured
	// Request always has Name and Namespace. On a Repair it has only the fields in the rule's Reads.
	Request Request
	// Exceptions are those that cover the policy.
	Exceptions []Exception
	World      world.Reader
}

// Occasion is why a rule is evaluated.
type Occasion uint8

const (
	// Requested means that an API request touched the trigger. All of match and exclude applies.
	Requested Occasion = iota
	// Existing means a pass over objects that were already there, with no request. Each policy family
	// has its own idea of the operation then.
	Existing
	// Repair means that the rule already fired for this trigger. Operations and requesters have had
	// their say: a match filter ignores those fields, and an exclude filter that has them does not
	// hold. Request.Operation is what the firing had, and is empty if that was Existing.
	Repair
)

// Request is the admission request behind a firing.
type Request struct {
	Operation admissionv1.Operation
	// Name and Namespace address the object. For a Namespace, both are its name.
	Name      string
	Namespace string

	UserInfo     authenticationv1.UserInfo
	Roles        []string
	ClusterRoles []string

	// OldObject is set on UPDATE and DELETE, if the rule reads it.
	OldObject *unstructured.Unstructured
	// Details has the admission request's other fields, as JSON: uid, kind, resource, requestKind,
	// options and so on. When it is nil, kind and resource follow from Input.Resource.
	Details map[string]any
}

// Reads says what a rule's expressions may look at. It is worked out from their text and errs
// towards more. Match and exclude do not count.
type Reads uint16

const (
	// Body is any part of the trigger outside apiVersion, kind and metadata.
	Body Reads = 1 << iota
	// TriggerIdentity is any part of the trigger, or the name or namespace of its request.
	TriggerIdentity
	// Operation is request.operation.
	Operation
	// Username is request.userInfo.username, or the service account that it spells.
	Username
	// Groups is request.userInfo.groups.
	Groups
	// Credentials is request.userInfo.uid or request.userInfo.extra.
	Credentials
	// Roles is request.roles or request.clusterRoles.
	Roles
	// OldObject is any part of the trigger as it was before the request.
	OldObject
	// Details is request.uid or request.options, which differ from one request to the next.
	Details
	// NamespaceLabels is the trigger's namespace, read by an expression or by a namespace selector.
	// It is the one bit that match and exclude do set.
	NamespaceLabels
	// Chance is the clock or a random string: the same input gives another result next time.
	Chance

	// Requester is who made the request.
	Requester = Username | Groups | Credentials | Roles
	// RequestFields is everything that cannot be learned from the live trigger.
	RequestFields = Operation | Requester | OldObject | Details
)

// Any is whether at least one of the bits is set.
func (r Reads) Any(bits Reads) bool { return r&bits != 0 }

// Verdict is whether a rule applies to an input.
type Verdict uint8

const (
	// Applies means that the rule ran.
	Applies Verdict = iota
	// Unmatched means that match, exclude or the resource rules left the object out.
	Unmatched
	// Unmet means that a precondition or match condition was false.
	Unmet
	// Excepted means that a PolicyException exempts the object.
	Excepted
)

// Outcome is what every evaluation tells, apart from its product.
type Outcome struct {
	Verdict Verdict
	// Exceptions names the exceptions behind Excepted.
	Exceptions []string
	// ReportPass asks for an exempted object to be reported as passing.
	ReportPass bool
	// Properties go into the report: reportProperties or audit annotations.
	Properties map[string]string
}
