package api

import (
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Toggle is a switch that the CEL kinds spell as an object with one field.
type Toggle struct {
	Enabled *bool `json:"enabled,omitempty"`
}

// Or is the switch's position, or the default if it is not set.
func (t Toggle) Or(unset bool) bool {
	if t.Enabled == nil {
		return unset
	}
	return *t.Enabled
}

// CELWebhookConfiguration matters only to Kyverno's admission controller.
type CELWebhookConfiguration struct {
	TimeoutSeconds *int32 `json:"timeoutSeconds,omitempty"`
}

// ConditionStatus says whether a CEL policy is ready.
type ConditionStatus struct {
	Ready      *bool              `json:"ready,omitempty"`
	Message    string             `json:"message,omitempty"`
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// GeneratingPolicy makes objects for triggers. It also serves NamespacedGeneratingPolicy.
type GeneratingPolicy struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec   GeneratingPolicySpec   `json:"spec"`
	Status GeneratingPolicyStatus `json:"status,omitzero"`
}

// GeneratingPolicySpec says which objects are triggers, and what is made for each.
type GeneratingPolicySpec struct {
	MatchConstraints     *admissionregistrationv1.MatchResources   `json:"matchConstraints,omitempty"`
	MatchConditions      []admissionregistrationv1.MatchCondition  `json:"matchConditions,omitempty"`
	Variables            []admissionregistrationv1.Variable        `json:"variables,omitempty"`
	Generate             []CELGeneration                           `json:"generate"`
	AuditAnnotations     []admissionregistrationv1.AuditAnnotation `json:"auditAnnotations,omitempty"`
	Evaluation           GeneratingEvaluation                      `json:"evaluation,omitzero"`
	UseServerSideApply   bool                                      `json:"useServerSideApply,omitempty"`
	WebhookConfiguration *CELWebhookConfiguration                  `json:"webhookConfiguration,omitempty"`
}

// CELGeneration has exactly one of Expression and Template.
type CELGeneration struct {
	Expression string              `json:"expression,omitempty"`
	Template   *GenerationTemplate `json:"template,omitempty"`
}

// The values of GenerationTemplate.Interpolate.
const (
	InterpolateNone = "none"
	InterpolateCEL  = "cel"
)

// GenerationTemplate is one or more YAML documents.
type GenerationTemplate struct {
	Value string `json:"value"`
	// Interpolate is "cel" to have (( placeholders )) evaluated. The default is "none".
	Interpolate string `json:"interpolate,omitempty"`
}

// GeneratingEvaluation says when a GeneratingPolicy runs. Admission and SkipBackgroundRequests are
// on by default, and the rest off.
type GeneratingEvaluation struct {
	Admission                      Toggle `json:"admission,omitzero"`
	GenerateExisting               Toggle `json:"generateExisting,omitzero"`
	Synchronize                    Toggle `json:"synchronize,omitzero"`
	OrphanDownstreamOnPolicyDelete Toggle `json:"orphanDownstreamOnPolicyDelete,omitzero"`
	SkipBackgroundRequests         *bool  `json:"skipBackgroundRequests,omitempty"`
}

// GeneratingPolicyStatus says whether a GeneratingPolicy is ready.
type GeneratingPolicyStatus struct {
	ConditionStatus ConditionStatus `json:"conditionStatus,omitzero"`
}

// DeletingPolicy deletes objects on a schedule. It also serves NamespacedDeletingPolicy.
type DeletingPolicy struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec   DeletingPolicySpec   `json:"spec"`
	Status DeletingPolicyStatus `json:"status,omitzero"`
}

// DeletingPolicySpec says what is deleted, and when.
type DeletingPolicySpec struct {
	Schedule         string                                  `json:"schedule"`
	MatchConstraints *admissionregistrationv1.MatchResources `json:"matchConstraints,omitempty"`
	// Conditions must all hold. With none, everything that matches is deleted.
	Conditions                []admissionregistrationv1.MatchCondition `json:"conditions,omitempty"`
	Variables                 []admissionregistrationv1.Variable       `json:"variables,omitempty"`
	DeletionPropagationPolicy *metav1.DeletionPropagation              `json:"deletionPropagationPolicy,omitempty"`
}

// DeletingPolicyStatus says when a DeletingPolicy last ran without an error.
type DeletingPolicyStatus struct {
	ConditionStatus   ConditionStatus `json:"conditionStatus,omitzero"`
	LastExecutionTime *metav1.Time    `json:"lastExecutionTime,omitempty"`
}
