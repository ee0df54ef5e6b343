package harness

import (
	"context"
	"fmt"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/understudy/understudy/pkg/api"
)

// aggregationLabel on a ClusterRole gives its rights to the controller.
const aggregationLabel = "rbac.kyverno.io/aggregate-to-background-controller"

// Mode is a way to run the controller. Its value is the folder of its plain manifests.
type Mode string

// The ways to run.
const (
	BesideKyverno Mode = "beside-kyverno"
	// WithCleanup is BesideKyverno with --controllers=generate,mutate,cleanup.
	WithCleanup Mode = "beside-kyverno-cleanup"
	Standalone  Mode = "standalone"
)

func (m Mode) flags() []string {
	switch m {
	case WithCleanup:
		return []string{"--controllers=generate,mutate,cleanup"}
	case Standalone:
		return []string{"--standalone"}
	default:
		return nil
	}
}

// Install applies the plain manifests of a mode, in place of another's, and waits until the
// controller's account has their rights. It does nothing if that mode is the installed one.
func (c *Cluster) Install(ctx context.Context, mode Mode) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.installed == mode {
		return nil
	}
	if err := c.ApplyShipped(ctx, "manifests/"+string(mode)+"/install.yaml"); err != nil {
		return err
	}
	c.installed = mode
	// One right from each binding, and each right that differs between the modes.
	for _, right := range []struct {
		verb, group, resource, subresource string
		allowed                            bool
	}{
		{"create", "coordination.k8s.io", "leases", "", true},
		{"delete", api.ClassicGroup, "updaterequests", "", true},
		{"patch", "", "configmaps", "", true},
		{"watch", "", "pods", "", true},
		{"update", api.ClassicGroup, "policies", "status", mode == Standalone},
		{"update", api.ClassicGroup, "cleanuppolicies", "status", mode != BesideKyverno},
	} {
		access := authorizationv1.ResourceAttributes{
			Namespace: Namespace, Verb: right.verb, Group: right.group, Resource: right.resource, Subresource: right.subresource,
		}
		if err := c.AwaitAccess(ctx, User, access, right.allowed); err != nil {
			return err
		}
	}
	return nil
}

// Rule is the right to use verbs on one resource. Without verbs, it has those that a target needs.
func Rule(group, resource string, verbs ...string) rbacv1.PolicyRule {
	if len(verbs) == 0 {
		verbs = []string{"get", "list", "watch", "create", "update", "patch", "delete"}
	}
	return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, Verbs: verbs}
}

// Grant creates a ClusterRole with the aggregation label, as a user would, and waits until the
// controller's account has its rights.
func (c *Cluster) Grant(ctx context.Context, name string, rules ...rbacv1.PolicyRule) error {
	role := &rbacv1.ClusterRole{
		Name: name, Labels: map[string]string{aggregationLabel: "true"},
		Rules: rules,
	}
	if _, err := c.Client.RbacV1().ClusterRoles().Create(ctx, role, metav1.CreateOptions{}); err != nil {
		return err
	}
	for _, access := range accesses(rules) {
		if err := c.AwaitAccess(ctx, User, access, true); err != nil {
			return err
		}
	}
	return nil
}

// Revoke undoes a Grant, and waits until the last verb of its last rule is refused. No other role
// may give that right.
func (c *Cluster) Revoke(ctx context.Context, name string) error {
	roles := c.Client.RbacV1().ClusterRoles()
	role, err := roles.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	if err := roles.Delete(ctx, name, metav1.DeleteOptions{}); err != nil {
		return err
	}
	if all := accesses(role.Rules); len(all) > 0 {
		return c.AwaitAccess(ctx, User, all[len(all)-1], false)
	}
	return nil
}

// AwaitAccess waits until the API server allows, or refuses, something to a user.
func (c *Cluster) AwaitAccess(ctx context.Context, user string, access authorizationv1.ResourceAttributes, allowed bool) error {
	return Await(ctx, settleTimeout, func(ctx context.Context) error {
		got, err := c.Allowed(ctx, user, access)
		if err == nil && got != allowed {
			return fmt.Errorf("whether %s may %s %s is still %t", user, access.Verb, access.Resource, got)
		}
		return err
	})
}

// Allowed asks the API server whether a user may do something.
func (c *Cluster) Allowed(ctx context.Context, user string, access authorizationv1.ResourceAttributes) (bool, error) {
	review := &authorizationv1.SubjectAccessReview{
		Spec: authorizationv1.SubjectAccessReviewSpec{User: user, ResourceAttributes: &access},
	}
	review, err := c.Client.AuthorizationV1().SubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{})
	if err != nil {
		return false, err
	}
	return review.Status.Allowed, nil
}

// accesses has one example of each verb of each rule.
func accesses(rules []rbacv1.PolicyRule) []authorizationv1.ResourceAttributes {
	var all []authorizationv1.ResourceAttributes
	for _, rule := range rules {
		access := authorizationv1.ResourceAttributes{Group: rule.APIGroups[0], Resource: rule.Resources[0]}
		if len(rule.ResourceNames) > 0 {
			access.Name = rule.ResourceNames[0]
		}
		for _, access.Verb = range rule.Verbs {
			all = append(all, access)
		}
	}
	return all
}
