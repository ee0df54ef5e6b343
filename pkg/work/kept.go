package work

import (
	"encoding/json"

	admissionv1 "k8s.io/api/admission/v1"
	authenticationv1 "k8s.io/api/authentication/v1"

	"github.com/understudy/understudy/pkg/policy"
)

// maxKept is the bytes of a requester that are stored. A larger one is not kept at all.
const maxKept = 8 << 10

// Kept is the part of a request that is stored in the cluster, so that a rule can be evaluated for it
// again: the operation, and what the rule read of the requester. The zero value means no request.
type Kept struct {
	Operation admissionv1.Operation `json:"operation,omitempty"`
	Requester *KeptRequester        `json:"requester,omitempty"`
}

// KeptRequester has a nil for each part that was not kept.
type KeptRequester struct {
	Username    *string          `json:"username,omitempty"`
	Groups      *[]string        `json:"groups,omitempty"`
	Credentials *keptCredentials `json:"credentials,omitempty"`
	Roles       *keptRoles       `json:"roles,omitempty"`
}

type keptCredentials struct {
	UID   string                                 `json:"uid,omitempty"`
	Extra map[string]authenticationv1.ExtraValue `json:"extra,omitempty"`
}

type keptRoles struct {
	Roles        []string `json:"roles,omitempty"`
	ClusterRoles []string `json:"clusterRoles,omitempty"`
}

// Keep takes from a request what a rule reads of it.
func Keep(request policy.Request, reads policy.Reads) Kept {
	kept := Kept{Operation: request.Operation}
	if request.Operation == "" || !reads.Any(policy.Requester) {
		return kept
	}
	user, requester := request.UserInfo, &KeptRequester{}
	if reads.Any(policy.Username) {
		requester.Username = &user.Username
	}
	if reads.Any(policy.Groups) {
		groups := append([]string{}, user.Groups...)
		requester.Groups = &groups
	}
	if reads.Any(policy.Credentials) {
		requester.Credentials = &keptCredentials{user.UID, user.Extra}
	}
	if reads.Any(policy.Roles) {
		requester.Roles = &keptRoles{request.Roles, request.ClusterRoles}
	}
	if text, _ := json.Marshal(requester); len(text) <= maxKept {
		kept.Requester = requester
	}
	return kept
}

// Request returns the request as far as it was kept, and which of its fields that covers.
func (k Kept) Request() (request policy.Request, known policy.Reads) {
	if k.Operation == "" {
		return request, policy.RequestFields
	}
	request.Operation, known = k.Operation, policy.Operation
	requester := k.Requester
	if requester == nil {
		return request, known
	}
	if requester.Username != nil {
		request.UserInfo.Username, known = *requester.Username, known|policy.Username
	}
	if requester.Groups != nil {
		request.UserInfo.Groups, known = *requester.Groups, known|policy.Groups
	}
	if c := requester.Credentials; c != nil {
		request.UserInfo.UID, request.UserInfo.Extra, known = c.UID, c.Extra, known|policy.Credentials
	}
	if r := requester.Roles; r != nil {
		request.Roles, request.ClusterRoles, known = r.Roles, r.ClusterRoles, known|policy.Roles
	}
	return request, known
}

// Lacks is whether a rule reads a field of the request that was not kept.
func (k Kept) Lacks(reads policy.Reads) bool {
	_, known := k.Request()
	return reads.Any(policy.RequestFields &^ known)
}

// Key is equal for two requests that a rule cannot tell apart.
func (k Kept) Key(reads policy.Reads) string {
	if !reads.Any(policy.RequestFields) {
		return ""
	}
	if !reads.Any(policy.Operation) && k.Operation != "" {
		k.Operation = admissionv1.Create
	}
	text, _ := json.Marshal(k) // Strings always encode.
	return string(text)
}
