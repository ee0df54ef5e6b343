package celpolicy_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/understudy/understudy/pkg/policy"
	"github.com/understudy/understudy/pkg/world"
	"github.com/understudy/understudy/pkg/world/worldtest"
)

const daily = `schedule: "@daily", `

func (c cluster) condemned(rule *policy.DeleteRule, exceptions ...policy.Exception) []string {
	var keys []string
	for _, object := range c.Objects {
		in := c.input(key(object), "")
		in.Exceptions = exceptions
		condemned, err := rule.Condemns(c.t.Context(), in)
		require.NoError(c.t, err)
		if condemned {
			keys = append(keys, key(object))
			assert.True(c.t, rule.Match.MayMatch(in.Resource, object))
		}
	}
	return keys
}

func TestEverythingInADeletingPolicyNarrowsIt(t *testing.T) {
	for _, test := range []struct {
		name, kind, spec string
		want             []string
	}{
		{"no conditions", "", matching("configmaps", "", ""), []string{"team/a", "team/b", "other/a", "other/b"}},
		{"object selector", "", matching("configmaps", "DELETE", "objectSelector: {matchLabels: {keep: 'no'}}"), []string{"team/a", "other/a"}},
		{"namespace selector", "", matching("configmaps, namespaces", "", "namespaceSelector: {matchLabels: {tier: gold}}"), []string{"team", "team/a", "team/b"}},
		{"exclusion with any operation", "", matching("configmaps, pods", "", "excludeResourceRules: ["+core("configmaps", "DELETE")+"]"), []string{"team/pod"}},
		{"exclusion with no operation", "", matching("nodes, pods", "", "excludeResourceRules: ["+core("pods", "")+"]"), []string{"node"}},
		{"condition", "", matching("configmaps", "", "") + condition("conditions", "has(object.data) && namespaceObject.metadata.name == 'other'"), []string{"other/a"}},
		{"own namespace", "Namespaced", matching("configmaps, namespaces, nodes", "", ""), []string{"team/a", "team/b"}},
	} {
		t.Run(test.name, func(t *testing.T) {
			assert.Equal(t, test.want, newCluster(t).condemned(compile(t, test.kind+"DeletingPolicy", daily+test.spec).Delete))
		})
	}
}

func TestErrorSparesTheCandidate(t *testing.T) {
	for _, expression := range []string{"object.nothing == 1", "oldObject == null", "request.name == 'pod'"} {
		rule := compile(t, "DeletingPolicy", daily+matching("pods", "", "")+condition("conditions", expression)).Delete
		condemned, err := rule.Condemns(t.Context(), newCluster(t).input("team/pod", ""))
		require.Error(t, err, expression)
		assert.False(t, condemned)
	}
}

func TestOnlyResourcesThatAreSpelledOutAreDeleted(t *testing.T) {
	resources := func(kind, plurals string) ([]world.Resource, error) {
		return compile(t, kind, daily+matching(plurals, "", "")).Delete.Match.Resources(newCluster(t).Served)
	}
	found, err := resources("NamespacedDeletingPolicy", `"*", nodes, pods, pods/status`)
	require.NoError(t, err)
	assert.Equal(t, []world.Resource{worldtest.Pods}, found)

	found, err = resources("DeletingPolicy", `"*"`)
	require.ErrorContains(t, err, "must spell out")
	assert.Empty(t, found)

	_, err = resources("NamespacedDeletingPolicy", "nodes")
	require.ErrorIs(t, err, world.ErrConfined)
}

func TestDeleteRuleTellsHowToListAndDelete(t *testing.T) {
	rule := compile(t, "DeletingPolicy", daily+matching("pods", "", "objectSelector: {matchLabels: {a: b}}")+
		condition("conditions", "object.metadata.name == 'a'")+"deletionPropagationPolicy: Orphan").Delete
	assert.Equal(t, "a=b", rule.Labels.String())
	assert.Equal(t, metav1.DeletePropagationOrphan, *rule.Propagation)
	assert.Equal(t, policy.TriggerIdentity, rule.Reads)
}
