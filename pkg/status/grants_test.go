package status

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestNoRoleIsOfferedForACauseThatCannotBeTrusted(t *testing.T) {
	const (
		create = `User "controller" cannot create resource "clusterrolebindings" in API group "rbac.authorization.k8s.io"`
		bind   = `User "controller" cannot bind resource "clusterroles" in API group "rbac.authorization.k8s.io"`
	)
	assert.Len(t, grantsFor([]*Rule{{Type: Generate, State: Failing, Cause: create}}), 1, "a cluster-wide policy gets its role")

	for name, rule := range map[string]*Rule{
		"a namespaced policy":           {Type: Generate, State: Failing, Namespace: "tenant", Cause: create},
		"a namespaced policy's request": {Type: Generate, State: Failing, Namespace: "tenant", causes: map[string]int{create: 1}},
		"an invalid policy":             {Type: Generate, State: Invalid, Cause: create},
		"a refusal to bind":             {Type: Generate, State: Failing, Cause: bind},
	} {
		assert.Empty(t, grantsFor([]*Rule{rule}), name)
	}
}
