package classic

import (
	"context"
	"maps"
	"sync"

	admissionv1 "k8s.io/api/admission/v1"

	"github.com/understudy/understudy/pkg/expr/builtin"
	"github.com/understudy/understudy/pkg/expr/jmes"
	"github.com/understudy/understudy/pkg/policy"
	"github.com/understudy/understudy/pkg/world"
)

// triggerScope has the variables that every generate and mutate rule starts with.
type triggerScope struct {
	in policy.Input
	// wholeRequest asks for the fields of `request` that few rules read.
	wholeRequest bool

	once    sync.Once
	request map[string]any
}

func (s *triggerScope) World() world.Reader { return s.in.World }

func (s *triggerScope) Names() []string {
	return []string{"request", "serviceAccountName", "serviceAccountNamespace", "images"}
}

func (s *triggerScope) Lookup(_ context.Context, name string) (any, bool, error) {
	switch name {
	case "request":
		s.once.Do(s.buildRequest)
		return s.request, true, nil
	case "serviceAccountName":
		_, account := builtin.ServiceAccount(s.in.Request.UserInfo.Username)
		return account, true, nil
	case "serviceAccountNamespace":
		namespace, _ := builtin.ServiceAccount(s.in.Request.UserInfo.Username)
		return namespace, true, nil
	case "images":
		return images(&s.in)
	}
	return nil, false, nil
}

func (s *triggerScope) buildRequest() {
	request := &s.in.Request
	s.request = map[string]any{
		"object": s.in.Object.Object, "oldObject": nil,
		"name": request.Name, "namespace": request.Namespace, "operation": string(request.Operation),
	}
	if request.OldObject != nil {
		s.request["oldObject"] = request.OldObject.Object
	} else if request.Operation == admissionv1.Delete {
		s.request["oldObject"] = s.in.Object.Object
	}
	if !s.wholeRequest {
		return
	}
	whole := policy.ResourceFields(s.in.Resource)
	whole["dryRun"] = false
	maps.Copy(whole, request.Details)
	maps.Copy(whole, s.request)
	whole["userInfo"], whole["roles"], whole["clusterRoles"] = policy.UserFields(request.UserInfo), jmes.List(request.Roles), jmes.List(request.ClusterRoles)
	s.request = whole
}
