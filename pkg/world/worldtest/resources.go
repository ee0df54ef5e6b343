package worldtest

import "github.com/understudy/understudy/pkg/world"

// The resources that a new World serves, besides world.Namespaces.
var (
	ConfigMaps          = Namespaced("", "v1", "configmaps", "ConfigMap")
	Secrets             = Namespaced("", "v1", "secrets", "Secret")
	Pods                = Namespaced("", "v1", "pods", "Pod")
	Services            = Namespaced("", "v1", "services", "Service")
	ServiceAccounts     = Namespaced("", "v1", "serviceaccounts", "ServiceAccount")
	ResourceQuotas      = Namespaced("", "v1", "resourcequotas", "ResourceQuota")
	Nodes               = ClusterScoped("", "v1", "nodes", "Node")
	Deployments         = Namespaced("apps", "v1", "deployments", "Deployment")
	Jobs                = Namespaced("batch", "v1", "jobs", "Job")
	NetworkPolicies     = Namespaced("networking.k8s.io", "v1", "networkpolicies", "NetworkPolicy")
	Roles               = Namespaced(rbacGroup, "v1", "roles", "Role")
	RoleBindings        = Namespaced(rbacGroup, "v1", "rolebindings", "RoleBinding")
	ClusterRoles        = ClusterScoped(rbacGroup, "v1", "clusterroles", "ClusterRole")
	ClusterRoleBindings = ClusterScoped(rbacGroup, "v1", "clusterrolebindings", "ClusterRoleBinding")
)

const rbacGroup = "rbac.authorization.k8s.io"

// ClusterScoped describes a preferred resource that has every verb.
func ClusterScoped(group, version, plural, kind string) world.Resource {
	return world.Resource{Group: group, Version: version, Plural: plural, Kind: kind, Preferred: true, Verbs: world.Namespaces.Verbs}
}

// Namespaced is ClusterScoped for a resource that lives in namespaces.
func Namespaced(group, version, plural, kind string) world.Resource {
	resource := ClusterScoped(group, version, plural, kind)
	resource.Namespaced = true
	return resource
}

// Subresource describes a subresource that has the given verbs, or else get, patch and update.
func Subresource(parent world.Resource, name string, verbs ...string) world.Resource {
	if len(verbs) == 0 {
		verbs = []string{"get", "patch", "update"}
	}
	parent.Subresource, parent.Verbs = name, verbs
	return parent
}

func builtIn() []world.Resource {
	return []world.Resource{
		world.Namespaces, ConfigMaps, Secrets, Pods, Services, ServiceAccounts, ResourceQuotas, Nodes,
		Deployments, Jobs, NetworkPolicies, Roles, RoleBindings, ClusterRoles, ClusterRoleBindings,
		Subresource(Pods, "status"), Subresource(Pods, "resize"),
		Subresource(Pods, "exec", "create", "get"), Subresource(Pods, "eviction", "create"),
		Subresource(Nodes, "status"), Subresource(Deployments, "status"), Subresource(Deployments, "scale"),
	}
}
