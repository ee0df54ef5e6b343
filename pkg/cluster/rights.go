package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"

	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/understudy/understudy/pkg/world"
)

// nowhere is a namespace that no RoleBinding can be in, so a review for it shows only the rights that
// hold in the whole cluster.
const nowhere = "understudy.cluster-wide"

// Rights are what the account may do in every namespace.
type Rights struct {
	client *Client
	status authorizationv1.SubjectRulesReviewStatus
}

// Rights asks the API server for all of them in one call.
func (c *Client) Rights(ctx context.Context) (*Rights, error) {
	review := authorizationv1.SelfSubjectRulesReview{Spec: authorizationv1.SelfSubjectRulesReviewSpec{Namespace: nowhere}}
	if err := c.Review(ctx, "selfsubjectrulesreviews", &review); err != nil {
		return nil, err
	}
	return &Rights{client: c, status: review.Status}, nil
}

// Allow is whether the account has all of the verbs on a resource. An authorizer that cannot list its
// rules, such as a webhook, is asked about each.
func (r *Rights) Allow(ctx context.Context, resource world.Resource, verbs ...string) (bool, error) {
	for _, verb := range verbs {
		if slices.ContainsFunc(r.status.ResourceRules, func(rule authorizationv1.ResourceRule) bool {
			return len(rule.ResourceNames) == 0 && lists(rule.Verbs, verb) && lists(rule.APIGroups, resource.Group) && lists(rule.Resources, resource.Plural)
		}) {
			continue
		}
		if !r.status.Incomplete {
			return false, nil
		}
		review := authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{
			ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: verb, Group: resource.Group, Resource: resource.Plural},
		}}
		if err := r.client.Review(ctx, "selfsubjectaccessreviews", &review); err != nil || !review.Status.Allowed {
			return false, err
		}
	}
	return true, nil
}

func lists(items []string, wanted string) bool {
	return slices.Contains(items, wanted) || slices.Contains(items, "*")
}

// Review asks the API server's authorizer a question, and fills in its answer.
func (c *Client) Review(ctx context.Context, plural string, review runtime.Object) error {
	body, _ := json.Marshal(review) // Strings always encode.
	result := c.Request(http.MethodPost).AbsPath("/apis", authorizationv1.SchemeGroupVersion.String(), plural).
		SetHeader("Content-Type", "application/json").Body(body).Do(ctx)
	if err := result.Error(); err != nil {
		return fmt.Errorf("asking for rights: %w", err)
	}
	body, _ = result.Raw() // It has no error.
	return json.Unmarshal(body, review)
}
