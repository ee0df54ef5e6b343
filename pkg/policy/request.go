package policy

import (
	authenticationv1 "k8s.io/api/authentication/v1"

	"github.com/understudy/understudy/pkg/expr/jmes"
	"github.com/understudy/understudy/pkg/world"
)

// ResourceFields starts the value of request with the fields that follow from its resource.
func ResourceFields(r world.Resource) map[string]any {
	kind := map[string]any{"group": r.Group, "version": r.Version, "kind": r.Kind}
	resource := map[string]any{"group": r.Group, "version": r.Version, "resource": r.Plural}
	fields := map[string]any{"kind": kind, "requestKind": kind, "resource": resource, "requestResource": resource}
	if r.Subresource != "" {
		fields["subResource"], fields["requestSubResource"] = r.Subresource, r.Subresource
	}
	return fields
}

// UserFields is request.userInfo as expressions see it. It leaves out what is empty, as the JSON of a
// request does.
func UserFields(user authenticationv1.UserInfo) map[string]any {
	fields := map[string]any{}
	if user.Username != "" {
		fields["username"] = user.Username
	}
	if user.UID != "" {
		fields["uid"] = user.UID
	}
	if len(user.Groups) > 0 {
		fields["groups"] = jmes.List(user.Groups)
	}
	if len(user.Extra) > 0 {
		extra := make(map[string]any, len(user.Extra))
		for key, values := range user.Extra {
			extra[key] = jmes.List(values)
		}
		fields["extra"] = extra
	}
	return fields
}
