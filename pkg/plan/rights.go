package plan

import (
	"context"

	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/understudy/understudy/pkg/catalog"
)

// verbs has the right that each action cannot do without.
var verbs = map[Action]string{Create: "create", Recreate: "delete", Update: "update", Release: "update", Mark: "update", Delete: "delete"}

// noteMissingRights asks whether the controller's account may make the changes. The plan itself is made
// with the user's rights.
func (p *Planner) noteMissingRights(ctx context.Context, plan *Plan) {
	controller := p.config.Controller
	if controller.Account == "" {
		return
	}
	cleanupKinds := sets.New("")
	for _, kind := range (catalog.Controllers{Cleanup: true}).PolicyKinds() {
		cleanupKinds.Insert(kind.Name)
	}
	// asked has the rights that have been asked for in every namespace, and settled those that need no
	// more asking in single ones.
	asked, settled := sets.New[authorizationv1.ResourceAttributes](), sets.New[authorizationv1.ResourceAttributes]()
	for _, d := range plan.drafts {
		right := authorizationv1.ResourceAttributes{Verb: verbs[d.action], Group: d.resource.Group, Resource: d.resource.Plural, Subresource: d.resource.Subresource}
		if settled.Has(right) || !controller.Cleans && cleanupKinds.Has(d.causes[0].Kind) {
			continue
		}
		if !asked.Has(right) {
			asked.Insert(right)
			if allowed, err := p.allows(ctx, right); err != nil {
				p.notes.addf("the controller's rights were not checked: %s", err)
				return
			} else if allowed {
				settled.Insert(right)
				continue
			}
		}
		narrow := right
		narrow.Namespace, narrow.Name = d.ref.Namespace, d.ref.Name
		if allowed, err := p.allows(ctx, narrow); err != nil {
			return
		} else if !allowed {
			settled.Insert(right)
			p.notes.addf("the controller's account, %s, may not %s %s, such as %s: that waits until it is granted", controller.Account, right.Verb, d.resource, d.ref.Path())
		}
	}
}

func (p *Planner) allows(ctx context.Context, right authorizationv1.ResourceAttributes) (bool, error) {
	controller := p.config.Controller
	review := authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User:   serviceaccount.MakeUsername(controller.Namespace, controller.Account),
		Groups: append(serviceaccount.MakeGroupNames(controller.Namespace), user.AllAuthenticated), ResourceAttributes: &right,
	}}
	err := p.client.Review(ctx, "subjectaccessreviews", &review)
	return review.Status.Allowed, err
}
