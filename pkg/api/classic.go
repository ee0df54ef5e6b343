package api

import (
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Policy is a ClusterPolicy or a Policy, in any served version.
type Policy struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec   PolicySpec   `json:"spec"`
	Status PolicyStatus `json:"status,omitzero"`
}

// PolicySpec is a list of rules and the settings that they share.
type PolicySpec struct {
	Rules []Rule `json:"rules,omitempty"`
	// ApplyRules is All, which is the default, or One.
	ApplyRules string `json:"applyRules,omitempty"`
	// Admission is whether API requests fire the rules. It defaults to true.
	Admission *bool `json:"admission,omitempty"`
	// GenerateExisting and MutateExistingOnPolicyUpdate are the defaults for rules that set neither.
	GenerateExisting             bool                        `json:"generateExisting,omitempty"`
	MutateExistingOnPolicyUpdate bool                        `json:"mutateExistingOnPolicyUpdate,omitempty"`
	UseServerSideApply           bool                        `json:"useServerSideApply,omitempty"`
	WebhookConfiguration         *PolicyWebhookConfiguration `json:"webhookConfiguration,omitempty"`

	// The remaining fields have no effect in the background.
	Background                       *bool                  `json:"background,omitempty"`
	EmitWarning                      *bool                  `json:"emitWarning,omitempty"`
	FailurePolicy                    string                 `json:"failurePolicy,omitempty"`
	GenerateExistingOnPolicyUpdate   *bool                  `json:"generateExistingOnPolicyUpdate,omitempty"`
	SchemaValidation                 *bool                  `json:"schemaValidation,omitempty"`
	ValidationFailureAction          string                 `json:"validationFailureAction,omitempty"`
	ValidationFailureActionOverrides []runtime.RawExtension `json:"validationFailureActionOverrides,omitempty"`
	WebhookTimeoutSeconds            *int32                 `json:"webhookTimeoutSeconds,omitempty"`
}

// PolicyWebhookConfiguration tunes a policy's webhook. Its match conditions also hold in the background.
type PolicyWebhookConfiguration struct {
	MatchConditions []admissionregistrationv1.MatchCondition `json:"matchConditions,omitempty"`
	FailurePolicy   string                                   `json:"failurePolicy,omitempty"`
	TimeoutSeconds  *int32                                   `json:"timeoutSeconds,omitempty"`
}

// Rule has exactly one of Generate, Mutate, Validate and VerifyImages.
type Rule struct {
	Name    string          `json:"name"`
	Match   MatchResources  `json:"match"`
	Exclude *MatchResources `json:"exclude,omitempty"`
	Context []ContextEntry  `json:"context,omitempty"`
	// Preconditions is a Conditions, or a bare list of Condition that must all hold.
	Preconditions *runtime.RawExtension `json:"preconditions,omitempty"`
	// SkipBackgroundRequests ignores the background controller's own writes. It defaults to true.
	SkipBackgroundRequests *bool             `json:"skipBackgroundRequests,omitempty"`
	ReportProperties       map[string]string `json:"reportProperties,omitempty"`

	Generate *Generation `json:"generate,omitempty"`
	Mutate   *Mutation   `json:"mutate,omitempty"`

	// The remaining fields are for an admission controller.
	Validate         *runtime.RawExtension                    `json:"validate,omitempty"`
	VerifyImages     []runtime.RawExtension                   `json:"verifyImages,omitempty"`
	ImageExtractors  *runtime.RawExtension                    `json:"imageExtractors,omitempty"`
	CELPreconditions []admissionregistrationv1.MatchCondition `json:"celPreconditions,omitempty"`
}

// Generation is a generate rule: one pattern, or a ForEach.
type Generation struct {
	GeneratePattern `json:",inline"`

	ForEach                        []GenerateForEach `json:"foreach,omitempty"`
	Synchronize                    bool              `json:"synchronize,omitempty"`
	GenerateExisting               *bool             `json:"generateExisting,omitempty"`
	OrphanDownstreamOnPolicyDelete bool              `json:"orphanDownstreamOnPolicyDelete,omitempty"`
}

// GeneratePattern names a target and gives its content in at most one of Data, Clone and CloneList.
type GeneratePattern struct {
	ObjectRef `json:",inline"`

	Data      *runtime.RawExtension `json:"data,omitempty"`
	Clone     CloneFrom             `json:"clone,omitzero"`
	CloneList CloneList             `json:"cloneList,omitzero"`
}

// CloneFrom names the object to copy, which has the target's kind.
type CloneFrom struct {
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name,omitempty"`
}

// CloneList selects the objects to copy.
type CloneList struct {
	Namespace string `json:"namespace,omitempty"`
	// Kinds are spelled "[group/]version/Kind".
	Kinds    []string              `json:"kinds,omitempty"`
	Selector *metav1.LabelSelector `json:"selector,omitempty"`
}

// GenerateForEach applies a pattern once for each element of a list.
type GenerateForEach struct {
	GeneratePattern `json:",inline"`

	// List is a JMESPath expression, without braces.
	List          string         `json:"list,omitempty"`
	Context       []ContextEntry `json:"context,omitempty"`
	Preconditions *Conditions    `json:"preconditions,omitempty"`
}

// Mutation is a mutate rule. With Targets it patches existing objects; without, the request's.
type Mutation struct {
	MutationPatch `json:",inline"`

	Targets                      []MutationTarget  `json:"targets,omitempty"`
	ForEach                      []MutationForEach `json:"foreach,omitempty"`
	MutateExistingOnPolicyUpdate *bool             `json:"mutateExistingOnPolicyUpdate,omitempty"`
}

// MutationPatch is a patch in one of two styles.
type MutationPatch struct {
	PatchStrategicMerge *runtime.RawExtension `json:"patchStrategicMerge,omitempty"`
	// PatchesJSON6902 is YAML or JSON text.
	PatchesJSON6902 string `json:"patchesJson6902,omitempty"`
}

// MutationTarget selects objects to patch. Its namespace and name may be globs.
type MutationTarget struct {
	ObjectRef `json:",inline"`

	Selector *metav1.LabelSelector `json:"selector,omitempty"`
	Context  []ContextEntry        `json:"context,omitempty"`
	// Preconditions has the same forms as a rule's.
	Preconditions *runtime.RawExtension `json:"preconditions,omitempty"`
}

// MutationForEach applies a patch, or a nested loop, once for each element of a list.
type MutationForEach struct {
	MutationPatch `json:",inline"`

	// List is a JMESPath expression, without braces.
	List string `json:"list,omitempty"`
	// Order is Ascending or Descending.
	Order         string         `json:"order,omitempty"`
	Context       []ContextEntry `json:"context,omitempty"`
	Preconditions *Conditions    `json:"preconditions,omitempty"`
	// ForEach is a list of MutationForEach. A CRD's schema cannot be recursive.
	ForEach *runtime.RawExtension `json:"foreach,omitempty"`
}

// PolicyStatus says whether a Policy is in force.
type PolicyStatus struct {
	Ready      *bool              `json:"ready,omitempty"`
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	RuleCount  *RuleCount         `json:"rulecount,omitempty"`

	// Only Kyverno writes the remaining fields.
	Autogen                   *runtime.RawExtension `json:"autogen,omitempty"`
	ValidatingAdmissionPolicy *runtime.RawExtension `json:"validatingadmissionpolicy,omitempty"`
}

// RuleCount tallies a policy's rules.
type RuleCount struct {
	Validate     int `json:"validate"`
	Generate     int `json:"generate"`
	Mutate       int `json:"mutate"`
	VerifyImages int `json:"verifyimages"`
}
