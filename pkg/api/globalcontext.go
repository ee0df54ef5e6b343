package api

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// GlobalContextEntry is data that is fetched once and shared by every policy.
type GlobalContextEntry struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec   GlobalContextEntrySpec   `json:"spec"`
	Status GlobalContextEntryStatus `json:"status,omitzero"`
}

// GlobalContextEntrySpec has exactly one of KubernetesResource and APICall.
type GlobalContextEntrySpec struct {
	KubernetesResource *GlobalResource `json:"kubernetesResource,omitempty"`
	APICall            *GlobalAPICall  `json:"apiCall,omitempty"`
	Projections        []Projection    `json:"projections,omitempty"`
}

// GlobalResource is a watched list of objects.
type GlobalResource struct {
	Group     string `json:"group,omitempty"`
	Version   string `json:"version"`
	Resource  string `json:"resource"`
	Namespace string `json:"namespace,omitempty"`
}

// GlobalAPICall is a call that is repeated on a timer.
type GlobalAPICall struct {
	APICall `json:",inline"`

	RefreshInterval *metav1.Duration `json:"refreshInterval,omitempty"`
	RetryLimit      int              `json:"retryLimit,omitempty"`
}

// Projection is a named JMESPath view of an entry.
type Projection struct {
	Name     string `json:"name"`
	JMESPath string `json:"jmesPath"`
}

// GlobalContextEntryStatus is written by Kyverno's admission controller.
type GlobalContextEntryStatus struct {
	Ready           *bool              `json:"ready,omitempty"`
	Conditions      []metav1.Condition `json:"conditions,omitempty"`
	LastRefreshTime *metav1.Time       `json:"lastRefreshTime,omitempty"`
}
