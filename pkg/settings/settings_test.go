package settings

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/world"
)

func TestFiltersCoverWhatTheyName(t *testing.T) {
	filters, err := parseFilters("[Secret,*,*]\r\n [*/*, kube-system, *] [ConfigMap,team-?,app-*]")
	require.NoError(t, err)
	assert.True(t, filters.Cover(cluster.Secrets, "any", "any"))
	assert.True(t, filters.Cover(cluster.ConfigMaps, "kube-system", "any"))
	assert.True(t, filters.Cover(world.Namespaces, "", "kube-system"), "a namespace is in itself")
	assert.True(t, filters.Cover(cluster.ConfigMaps, "team-a", "app-1"))
	assert.False(t, filters.Cover(cluster.ConfigMaps, "team-a", "other"))
	assert.False(t, filters.Cover(world.Namespaces, "", "team-a"))
}

func TestABadValueIsNamedAndTheRestAreRead(t *testing.T) {
	values, err := Parse(map[string]string{
		"resourceFilters": "[a,b,c,d][Secret]", "maxContextSize": "lots", "generateSuccessEvents": "true", "successEventActions": "Resource Mutated, None",
	})
	require.ErrorContains(t, err, "resourceFilters: [a,b,c,d]")
	require.ErrorContains(t, err, "maxContextSize")
	assert.True(t, values.Filters.Cover(cluster.Secrets, "a", "b"))
	assert.EqualValues(t, 2<<20, values.MaxContextSize)
	assert.True(t, values.WantsSuccess("None"))
	assert.False(t, values.WantsSuccess("Resource Generated"))
}

func TestTheMetricsConfigMapIsRead(t *testing.T) {
	exposure, err := parseExposure(map[string]string{
		"namespaces": `{"exclude":["a"]}`, "bucketBoundaries": "0.1, 1", "metricsExposure": `{"kyverno_info":{"enabled":false}}`,
	})
	require.NoError(t, err)
	assert.Equal(t, []string{"a"}, exposure.Namespaces.Exclude)
	assert.Equal(t, []float64{0.1, 1}, exposure.Buckets)
	assert.False(t, *exposure.Metrics["kyverno_info"].Enabled)
}

func FuzzFiltersNeverOutnumberTheirBrackets(f *testing.F) {
	f.Add("[Pod/*,a,b][[,]]")
	f.Fuzz(func(t *testing.T, text string) {
		filters, _ := parseFilters(text)
		filters.Cover(cluster.Secrets, "a", "b")
		assert.LessOrEqual(t, len(filters), min(strings.Count(text, "["), strings.Count(text, "]")))
	})
}
