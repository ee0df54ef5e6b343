package api

import (
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// RequestType says which policy family an UpdateRequest is for.
type RequestType string

// The four types of UpdateRequest.
const (
	GenerateRequest    RequestType = "generate"
	MutateRequest      RequestType = "mutate"
	CELGenerateRequest RequestType = "cel-generate"
	CELMutateRequest   RequestType = "cel-mutate"
)

// RequestState is how far an UpdateRequest has come. It is empty until the creator's second call.
type RequestState string

// The states of an UpdateRequest.
const (
	Pending   RequestState = "Pending"
	Failed    RequestState = "Failed"
	Completed RequestState = "Completed"
	Skip      RequestState = "Skip"
)

// UpdateRequest asks the background controller to run a policy for some triggers.
type UpdateRequest struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec   UpdateRequestSpec   `json:"spec,omitzero"`
	Status UpdateRequestStatus `json:"status,omitzero"`
}

// UpdateRequestSpec names the work. Kyverno's schema requires the fields that lack omitempty.
type UpdateRequestSpec struct {
	RequestType RequestType `json:"requestType,omitempty"`
	// Policy is "name", or "namespace/name" for a namespaced kind.
	Policy string `json:"policy"`
	// Rule and Resource name the work of a mutate request.
	Rule     string    `json:"rule"`
	Resource ObjectRef `json:"resource"`
	// RuleContext names the work of a generate request.
	RuleContext      []RuleContext  `json:"ruleContext,omitempty"`
	DeleteDownstream bool           `json:"deleteDownstream"`
	Synchronize      bool           `json:"synchronize,omitempty"`
	Context          RequestContext `json:"context"`
}

// RuleContext is one rule and one trigger.
type RuleContext struct {
	Rule             string    `json:"rule"`
	Trigger          ObjectRef `json:"trigger"`
	DeleteDownstream bool      `json:"deleteDownstream"`
	Synchronize      bool      `json:"synchronize,omitempty"`
	CacheRestore     bool      `json:"cacheRestore,omitempty"`
}

// ObjectRef names an object. One rebuilt from a target's labels has a UID and no name.
type ObjectRef struct {
	APIVersion string    `json:"apiVersion,omitempty"`
	Kind       string    `json:"kind,omitempty"`
	Namespace  string    `json:"namespace,omitempty"`
	Name       string    `json:"name,omitempty"`
	UID        types.UID `json:"uid,omitempty"`
}

// RequestContext is the admission request that caused an UpdateRequest, if one did.
type RequestContext struct {
	UserInfo             Requester     `json:"userInfo,omitzero"`
	AdmissionRequestInfo AdmissionInfo `json:"admissionRequestInfo,omitzero"`
}

// Requester is who made an admission request.
type Requester struct {
	Roles        []string                  `json:"roles,omitempty"`
	ClusterRoles []string                  `json:"clusterRoles,omitempty"`
	UserInfo     authenticationv1.UserInfo `json:"userInfo,omitzero"`
}

// AdmissionInfo holds an admission request, as JSON.
type AdmissionInfo struct {
	Operation        string         `json:"operation,omitempty"`
	AdmissionRequest map[string]any `json:"admissionRequest,omitempty"`
}

// UpdateRequestStatus says how an UpdateRequest is doing.
type UpdateRequestStatus struct {
	State              RequestState `json:"state"`
	Message            string       `json:"message,omitempty"`
	RetryCount         int          `json:"retryCount,omitempty"`
	GeneratedResources []ObjectRef  `json:"generatedResources,omitempty"`
}

// PolicyKinds has the cluster-wide and the namespaced policy kind of each type of request.
var PolicyKinds = map[RequestType][2]Kind{
	GenerateRequest:    {ClusterPolicyKind, PolicyKind},
	MutateRequest:      {ClusterPolicyKind, PolicyKind},
	CELGenerateRequest: {GeneratingPolicyKind, NamespacedGeneratingPolicyKind},
	CELMutateRequest:   {MutatingPolicyKind, NamespacedMutatingPolicyKind},
}
