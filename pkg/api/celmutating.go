package api

import (
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// MutatingPolicy patches objects. It also serves NamespacedMutatingPolicy.
type MutatingPolicy struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec   MutatingPolicySpec   `json:"spec"`
	Status MutatingPolicyStatus `json:"status,omitzero"`
}

// MutatingPolicySpec says which objects are triggers, which are targets, and how those are patched.
type MutatingPolicySpec struct {
	MatchConstraints       *admissionregistrationv1.MatchResources   `json:"matchConstraints,omitempty"`
	MatchConditions        []admissionregistrationv1.MatchCondition  `json:"matchConditions,omitempty"`
	Variables              []admissionregistrationv1.Variable        `json:"variables,omitempty"`
	TargetMatchConstraints *TargetMatchConstraints                   `json:"targetMatchConstraints,omitempty"`
	TargetMatchConditions  []admissionregistrationv1.MatchCondition  `json:"targetMatchConditions,omitempty"`
	Mutations              []admissionregistrationv1.Mutation        `json:"mutations,omitempty"`
	AuditAnnotations       []admissionregistrationv1.AuditAnnotation `json:"auditAnnotations,omitempty"`
	Evaluation             MutatingEvaluation                        `json:"evaluation,omitzero"`

	// The rest matters only to Kyverno's admission controller.
	Autogen              *MutatingAutogen                               `json:"autogen,omitempty"`
	FailurePolicy        *admissionregistrationv1.FailurePolicyType     `json:"failurePolicy,omitempty"`
	ReinvocationPolicy   admissionregistrationv1.ReinvocationPolicyType `json:"reinvocationPolicy,omitempty"`
	WebhookConfiguration *CELWebhookConfiguration                       `json:"webhookConfiguration,omitempty"`
}

// TargetMatchConstraints picks targets by resource rules or, if it is set, by Expression.
type TargetMatchConstraints struct {
	admissionregistrationv1.MatchResources `json:",inline"`

	Expression string `json:"expression,omitempty"`
}

// MutatingEvaluation says when a MutatingPolicy runs. Admission, Background and
// SkipBackgroundRequests are on by default, and the rest off.
type MutatingEvaluation struct {
	Admission Toggle `json:"admission,omitzero"`
	// Background governs reporting only.
	Background             Toggle `json:"background,omitzero"`
	MutateExisting         Toggle `json:"mutateExisting,omitzero"`
	SkipBackgroundRequests *bool  `json:"skipBackgroundRequests,omitempty"`
	// UseServerSideApply lets an apply configuration replace atomic lists, maps and structs.
	UseServerSideApply bool   `json:"useServerSideApply,omitempty"`
	Mode               string `json:"mode,omitempty"`
}

// MutatingAutogen asks Kyverno to derive other policies from this one.
type MutatingAutogen struct {
	PodControllers          *AutogenControllers `json:"podControllers,omitempty"`
	MutatingAdmissionPolicy Toggle              `json:"mutatingAdmissionPolicy,omitzero"`
}

// AutogenControllers names the pod controllers that a policy on Pods is extended to.
type AutogenControllers struct {
	Controllers []string `json:"controllers,omitempty"`
}

// MutatingPolicyStatus says whether a MutatingPolicy is ready, and what Kyverno derived from it.
type MutatingPolicyStatus struct {
	ConditionStatus ConditionStatus       `json:"conditionStatus,omitzero"`
	Autogen         MutatingAutogenStatus `json:"autogen,omitzero"`
	// Generated means that a native MutatingAdmissionPolicy stands in for this one.
	Generated bool `json:"generated,omitempty"`
}

// MutatingAutogenStatus holds the variants of a policy for pod controllers.
type MutatingAutogenStatus struct {
	Configs map[string]MutatingVariant `json:"configs,omitempty"`
}

// MutatingVariant is a policy rewritten for some pod controllers.
type MutatingVariant struct {
	Targets []AutogenTarget    `json:"targets"`
	Spec    MutatingPolicySpec `json:"spec"`
}

// AutogenTarget is a pod controller's resource.
type AutogenTarget struct {
	Group    string `json:"group,omitempty"`
	Version  string `json:"version"`
	Resource string `json:"resource"`
	Kind     string `json:"kind"`
}
