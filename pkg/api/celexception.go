package api

import (
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ExceptionPriorityLabel holds an integer. Of several exceptions that exempt an object, the highest
// decides how that is reported.
const ExceptionPriorityLabel = "polex.kyverno.io/priority"

// ReportResultPass is the ReportResult that reports an exempted object as passing.
const ReportResultPass = "pass"

// CELPolicyException is the PolicyException of the group policies.kyverno.io. It has no status.
type CELPolicyException struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec CELPolicyExceptionSpec `json:"spec"`
}

// CELPolicyExceptionSpec exempts the objects that it matches. With Images or AllowedValues it
// exempts nothing, and hands those lists to the policy instead.
type CELPolicyExceptionSpec struct {
	PolicyRefs      []CELPolicyRef                           `json:"policyRefs"`
	MatchConditions []admissionregistrationv1.MatchCondition `json:"matchConditions,omitempty"`
	Images          []string                                 `json:"images,omitempty"`
	AllowedValues   []string                                 `json:"allowedValues,omitempty"`
	// ReportResult is "skip", which is the default, or "pass".
	ReportResult   string            `json:"reportResult,omitempty"`
	ExpiresAt      *metav1.Time      `json:"expiresAt,omitempty"`
	Properties     map[string]string `json:"properties,omitempty"`
	EvaluationMode string            `json:"evaluationMode,omitempty"`
}

// CELPolicyRef names a policy by its exact kind and its bare name.
type CELPolicyRef struct {
	Kind string `json:"kind"`
	Name string `json:"name"`
}
