package api

import (
	admissionv1 "k8s.io/api/admission/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// MatchResources is a match or exclude block: Any, All, or one filter written in place.
type MatchResources struct {
	ResourceFilters `json:",inline"`
	ResourceFilter  `json:",inline"`
}

// ResourceFilters holds when one of Any does or, without Any, when each of All does.
type ResourceFilters struct {
	Any []ResourceFilter `json:"any,omitempty"`
	All []ResourceFilter `json:"all,omitempty"`
}

// ResourceFilter holds when every field that it sets does.
type ResourceFilter struct {
	Resources    ResourceDescription `json:"resources,omitzero"`
	Subjects     []rbacv1.Subject    `json:"subjects,omitempty"`
	Roles        []string            `json:"roles,omitempty"`
	ClusterRoles []string            `json:"clusterRoles,omitempty"`
}

// ResourceDescription describes objects. Kinds, names, namespaces and annotations are globs.
type ResourceDescription struct {
	Kinds             []string                `json:"kinds,omitempty"`
	Name              string                  `json:"name,omitempty"`
	Names             []string                `json:"names,omitempty"`
	Namespaces        []string                `json:"namespaces,omitempty"`
	Annotations       map[string]string       `json:"annotations,omitempty"`
	Selector          *metav1.LabelSelector   `json:"selector,omitempty"`
	NamespaceSelector *metav1.LabelSelector   `json:"namespaceSelector,omitempty"`
	Operations        []admissionv1.Operation `json:"operations,omitempty"`
}

// Conditions holds when one of Any and each of All do.
type Conditions struct {
	Any []Condition `json:"any,omitempty"`
	All []Condition `json:"all,omitempty"`
}

// Condition compares a key with a value.
type Condition struct {
	Key      *runtime.RawExtension `json:"key,omitempty"`
	Operator string                `json:"operator,omitempty"`
	Value    *runtime.RawExtension `json:"value,omitempty"`
	Message  string                `json:"message,omitempty"`
}

// ContextEntry gives a name to data from exactly one source.
type ContextEntry struct {
	Name            string                `json:"name"`
	Variable        *ContextVariable      `json:"variable,omitempty"`
	ConfigMap       *ContextConfigMap     `json:"configMap,omitempty"`
	APICall         *ContextAPICall       `json:"apiCall,omitempty"`
	GlobalReference *ContextGlobal        `json:"globalReference,omitempty"`
	ImageRegistry   *ContextImageRegistry `json:"imageRegistry,omitempty"`
}

// ContextVariable is a value, an expression, or an expression over a value.
type ContextVariable struct {
	Value    *runtime.RawExtension `json:"value,omitempty"`
	JMESPath string                `json:"jmesPath,omitempty"`
	Default  *runtime.RawExtension `json:"default,omitempty"`
}

// ContextConfigMap names a ConfigMap.
type ContextConfigMap struct {
	Name      string `json:"name"`
	Namespace string `json:"namespace,omitempty"`
}

// ContextAPICall is a call, a filter for its reply, and a stand-in for when it fails.
type ContextAPICall struct {
	APICall `json:",inline"`

	JMESPath string                `json:"jmesPath,omitempty"`
	Default  *runtime.RawExtension `json:"default,omitempty"`
}

// ContextGlobal names a GlobalContextEntry, or "entry.projection".
type ContextGlobal struct {
	Name     string `json:"name"`
	JMESPath string `json:"jmesPath,omitempty"`
}

// ContextImageRegistry names an image to look up.
type ContextImageRegistry struct {
	Reference   string                   `json:"reference"`
	JMESPath    string                   `json:"jmesPath,omitempty"`
	Credentials *ContextImageCredentials `json:"imageRegistryCredentials,omitempty"`
}

// ContextImageCredentials says how to sign in to a registry.
type ContextImageCredentials struct {
	Secrets               []string `json:"secrets,omitempty"`
	Providers             []string `json:"providers,omitempty"`
	AllowInsecureRegistry bool     `json:"allowInsecureRegistry,omitempty"`
}
