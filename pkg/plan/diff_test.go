package plan

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

func parse(t *testing.T, text string) *unstructured.Unstructured {
	t.Helper()
	object := &unstructured.Unstructured{}
	require.NoError(t, yaml.Unmarshal([]byte(text), &object.Object))
	return object
}

func TestDiffsShowOnlyContent(t *testing.T) {
	const marks = `metadata: {resourceVersion: "2", annotations: {understudy/record: r}, labels: {app.kubernetes.io/managed-by: kyverno, generate.kyverno.io/rule-name: r}}`
	for name, test := range map[string]struct {
		before, after string
		masked        bool
		changed       []string
	}{
		"marks alone": {before: "metadata: {resourceVersion: '1'}", after: marks},
		"another tool's object": {
			before: "metadata: {labels: {app.kubernetes.io/managed-by: Helm}}", after: marks,
			changed: []string{"-    app.kubernetes.io/managed-by: Helm", "+    app.kubernetes.io/managed-by: kyverno"},
		},
		"masked lists and numbers": {
			before: "spec: [{pin: 1234}, same]", after: "spec: [{pin: 4321}, same, added]", masked: true,
			changed: []string{"-- pin: '*** (before)'", "+- pin: '*** (after)'", "+- '***'"},
		},
	} {
		bodies := store{left: bodyBudget, pieces: map[string]string{}}
		var changed []string
		for line := range strings.Lines(new(differ).diff(bodies.pack(parse(t, test.before)), bodies.pack(parse(t, test.after)), test.masked)) {
			if line[0] == '+' || line[0] == '-' {
				changed = append(changed, strings.TrimSuffix(line, "\n"))
			}
		}
		assert.Equal(t, test.changed, changed, name)
	}
}

func TestCopiesShareTheirLongValuesWithinABudget(t *testing.T) {
	const size = 16 << 10
	bodies := store{left: 2 * size, pieces: map[string]string{}}
	copyOf := func(name, letter string) *unstructured.Unstructured {
		return parse(t, "{metadata: {name: "+name+"}, data: {quoted: '\"', long: "+strings.Repeat(letter, size)+"}}")
	}
	for name := range strings.SplitSeq("abcdefghij", "") {
		assert.Equal(t, copyOf(name, "x"), bodies.pack(copyOf(name, "x")).unpack())
	}
	assert.NotNil(t, bodies.pack(copyOf("last", "y")))
	assert.Nil(t, bodies.pack(copyOf("over", "z")))
}
