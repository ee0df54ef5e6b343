package work

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	admissionv1 "k8s.io/api/admission/v1"
	authenticationv1 "k8s.io/api/authentication/v1"

	"github.com/understudy/understudy/pkg/policy"
)

var alice = policy.Request{Operation: admissionv1.Create, UserInfo: authenticationv1.UserInfo{Username: "alice", UID: "1"}, Roles: []string{"a:b"}}

func TestOnlyWhatARuleReadsIsKept(t *testing.T) {
	kept := Keep(alice, policy.Username|policy.Groups)
	request, _ := kept.Request()
	assert.Equal(t, policy.Request{Operation: admissionv1.Create, UserInfo: authenticationv1.UserInfo{Username: "alice", Groups: []string{}}}, request)
	assert.False(t, kept.Lacks(policy.Username|policy.Groups|policy.Operation|policy.Body))
	for _, reads := range []policy.Reads{policy.Roles, policy.Credentials, policy.OldObject, policy.Details} {
		assert.True(t, kept.Lacks(reads))
	}
	assert.False(t, Keep(policy.Request{}, policy.Requester).Lacks(policy.RequestFields), "with no request there is nothing to lack")
}

func TestAHugeRequesterIsNotKept(t *testing.T) {
	request := alice
	request.UserInfo.Groups = []string{strings.Repeat("g", maxKept)}
	assert.True(t, Keep(request, policy.Groups).Lacks(policy.Groups))
}

func TestRequestsThatARuleCannotTellApartShareAKey(t *testing.T) {
	update := alice
	update.Operation = admissionv1.Update
	key := func(request policy.Request, reads policy.Reads) string { return Keep(request, reads).Key(reads) }
	assert.Equal(t, key(alice, policy.Username), key(update, policy.Username))
	assert.NotEqual(t, key(alice, policy.Operation), key(update, policy.Operation))
	assert.NotEqual(t, key(alice, policy.Username), key(policy.Request{}, policy.Username))
}
