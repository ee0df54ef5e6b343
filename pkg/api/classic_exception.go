package api

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// PolicyException exempts objects from rules of classic policies. It has no status.
type PolicyException struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec PolicyExceptionSpec `json:"spec"`
}

// PolicyExceptionSpec names the rules, and the triggers that they skip.
type PolicyExceptionSpec struct {
	Exceptions []ExceptedRules `json:"exceptions"`
	Match      ResourceFilters `json:"match"`
	Conditions *Conditions     `json:"conditions,omitempty"`

	// The remaining fields concern validate rules only.
	Background  *bool                  `json:"background,omitempty"`
	PodSecurity []runtime.RawExtension `json:"podSecurity,omitempty"`
}

// ExceptedRules names rules of one policy.
type ExceptedRules struct {
	// PolicyName is "name", or "namespace/name" for a Policy.
	PolicyName string `json:"policyName"`
	// RuleNames are globs.
	RuleNames []string `json:"ruleNames"`
}
