package api

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// CleanupPolicy is a ClusterCleanupPolicy or a CleanupPolicy, in any served version.
type CleanupPolicy struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec   CleanupPolicySpec   `json:"spec"`
	Status CleanupPolicyStatus `json:"status,omitzero"`
}

// CleanupPolicySpec says what to delete, and when.
type CleanupPolicySpec struct {
	// Schedule is a cron expression.
	Schedule                  string                      `json:"schedule"`
	Match                     ResourceFilters             `json:"match"`
	Exclude                   *ResourceFilters            `json:"exclude,omitempty"`
	Context                   []ContextEntry              `json:"context,omitempty"`
	Conditions                *Conditions                 `json:"conditions,omitempty"`
	DeletionPropagationPolicy *metav1.DeletionPropagation `json:"deletionPropagationPolicy,omitempty"`
}

// CleanupPolicyStatus says when a CleanupPolicy last ran.
type CleanupPolicyStatus struct {
	Conditions        []metav1.Condition `json:"conditions,omitempty"`
	LastExecutionTime *metav1.Time       `json:"lastExecutionTime,omitempty"`
}
