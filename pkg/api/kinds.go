package api

import "k8s.io/apimachinery/pkg/runtime/schema"

// The API groups of Kyverno.
const (
	ClassicGroup = "kyverno.io"
	CELGroup     = "policies.kyverno.io"
	ReportsGroup = "reports.kyverno.io"
)

// Kind is one of Kyverno's kinds, in the version that Understudy reads.
type Kind struct {
	Group      string
	Version    string
	Name       string
	Plural     string
	Namespaced bool
}

// The kinds that Understudy reads or writes.
var (
	ClusterPolicyKind        = Kind{ClassicGroup, "v1", "ClusterPolicy", "clusterpolicies", false}
	PolicyKind               = Kind{ClassicGroup, "v1", "Policy", "policies", true}
	ClusterCleanupPolicyKind = Kind{ClassicGroup, "v2", "ClusterCleanupPolicy", "clustercleanuppolicies", false}
	CleanupPolicyKind        = Kind{ClassicGroup, "v2", "CleanupPolicy", "cleanuppolicies", true}
	PolicyExceptionKind      = Kind{ClassicGroup, "v2", "PolicyException", "policyexceptions", true}
	GlobalContextEntryKind   = Kind{ClassicGroup, "v2beta1", "GlobalContextEntry", "globalcontextentries", false}
	UpdateRequestKind        = Kind{ClassicGroup, "v2", "UpdateRequest", "updaterequests", true}

	GeneratingPolicyKind           = Kind{CELGroup, "v1beta1", "GeneratingPolicy", "generatingpolicies", false}
	NamespacedGeneratingPolicyKind = Kind{CELGroup, "v1beta1", "NamespacedGeneratingPolicy", "namespacedgeneratingpolicies", true}
	MutatingPolicyKind             = Kind{CELGroup, "v1beta1", "MutatingPolicy", "mutatingpolicies", false}
	NamespacedMutatingPolicyKind   = Kind{CELGroup, "v1beta1", "NamespacedMutatingPolicy", "namespacedmutatingpolicies", true}
	DeletingPolicyKind             = Kind{CELGroup, "v1beta1", "DeletingPolicy", "deletingpolicies", false}
	NamespacedDeletingPolicyKind   = Kind{CELGroup, "v1beta1", "NamespacedDeletingPolicy", "namespaceddeletingpolicies", true}
	CELPolicyExceptionKind         = Kind{CELGroup, "v1beta1", "PolicyException", "policyexceptions", true}

	EphemeralReportKind        = Kind{ReportsGroup, "v1", "EphemeralReport", "ephemeralreports", true}
	ClusterEphemeralReportKind = Kind{ReportsGroup, "v1", "ClusterEphemeralReport", "clusterephemeralreports", false}
)

// GVR addresses the kind's resource.
func (k Kind) GVR() schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: k.Group, Version: k.Version, Resource: k.Plural}
}

// GVK is the kind with its group and version.
func (k Kind) GVK() schema.GroupVersionKind {
	return schema.GroupVersionKind{Group: k.Group, Version: k.Version, Kind: k.Name}
}
