package world_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/understudy/understudy/pkg/world"
	"github.com/understudy/understudy/pkg/world/worldtest"
)

func TestKindPatternsPickTheirResources(t *testing.T) {
	const pods, status, deployments, scale = "pods", "pods/status", "deployments.apps", "deployments.apps/scale"
	served := []world.Resource{
		worldtest.Pods, worldtest.Subresource(worldtest.Pods, "status"),
		worldtest.Deployments, worldtest.Subresource(worldtest.Deployments, "scale"),
	}
	for text, want := range map[string][]string{
		"Pod": {pods}, "v1/Pod": {pods}, "*/Pod": {pods}, "/v1/Pod": {pods}, "P?d*": {pods},
		"Pod/status": {status}, "Pod.status": {status}, "v1/Pod/status": {status}, "v1/Pod.status": {status}, "*/status": {status},
		"v1/Deployment": {deployments}, "apps/v1/Deployment": {deployments}, "apps/*/*": {deployments},
		"apps/v1/Deployment/scale": {scale},
		"Pod/*":                    {pods, status},
		"*":                        {pods, deployments},
		"*/*":                      {pods, status, deployments, scale},

		"": nil, "pod": nil, "v2/Pod": nil, "apps/Deployment": nil, "*/v1/Pod": nil, "a/b/c/d/e": nil,
	} {
		pattern := world.ParseKindPattern(text)
		for _, resource := range served {
			assert.Equal(t, slices.Contains(want, resource.String()), pattern.Matches(resource), "%q on %s", text, resource)
		}
	}
}
