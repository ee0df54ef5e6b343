package celexpr_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/understudy/understudy/pkg/expr/celexpr"
	"github.com/understudy/understudy/pkg/policy"
	"github.com/understudy/understudy/pkg/world"
)

const header = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a, namespace: team}\n"

func (f *fixture) render(text string, interpolate bool) ([]policy.Target, error) {
	template, err := f.Template("template", text, interpolate)
	if err != nil {
		return nil, err
	}
	e := f.evaluation()
	err = e.Render(template)
	targets, _ := e.Generated()
	return targets, err
}

func TestTemplateValues(t *testing.T) {
	for text, want := range map[string]any{
		`(( object.big ))`:                         int64(9007199254740993),
		`"(( [1, 2] ))"`:                           []any{int64(1), int64(2)},
		`(( null ))`:                               nil,
		`n-((1 + (2)))-(( true ))-(( 0.5 ))`:       "n-3-true-0.5",
		`(( "))" + '\'))' + r"\" + """ ")) """ ))`: `))'))\ ")) `,
		`\(( 1 )) (( 2 ))`:                         "(( 1 )) 2",
		`(( object.text ))`:                        "(( 1 ))",
		`[1, (( 2 )), {a: (( 3 ))}]`:               []any{int64(1), int64(2), map[string]any{"a": int64(3)}},
		`[&x (( 1 )), *x]`:                         []any{int64(1), int64(1)},
		`[&x {a: 1, b: 1}, {<<: *x, b: 2}]`:        []any{map[string]any{"a": int64(1), "b": int64(1)}, map[string]any{"a": int64(1), "b": int64(2)}},
		`{80: 2026-01-01, \((: yes}`:               map[string]any{"80": "2026-01-01", "((": "yes"},
		`{a: (( 1 )), a: 2}`:                       map[string]any{"a": int64(2)},
	} {
		targets, err := newFixture(t, generating).render(header+"value: "+text, true)
		require.NoError(t, err, text)
		assert.Equal(t, want, targets[0].Object.Object["value"], text)
	}
}

func TestTemplateWithoutInterpolationIsLiteral(t *testing.T) {
	targets, err := newFixture(t, generating).render(header+`value: \(( $(( 1 ))`, false)
	require.NoError(t, err)
	assert.Equal(t, `\(( $(( 1 ))`, targets[0].Object.Object["value"])
}

func TestTemplateDocuments(t *testing.T) {
	f := newFixture(t, generating)
	text := "---\n# nothing\n---\n" + header + "---\n(( resource.Get('v1', 'secrets', 'shared', 'a') ))\n---\n"
	targets, err := f.render(text, true)
	require.NoError(t, err)
	require.Len(t, targets, 2)
	assert.Equal(t, "team", targets[0].Object.GetNamespace())
	assert.Equal(t, f.world.Objects[0], targets[1].Source)

	template, err := f.Template("template", text, true)
	require.NoError(t, err)
	assert.Equal(t, []schema.GroupVersionKind{{Version: "v1", Kind: "ConfigMap"}}, template.Usage.Kinds)
}

func TestNamespacedTemplateDefaultsToItsNamespaceAndStaysThere(t *testing.T) {
	f := newFixture(t, tenant)
	targets, err := f.render("{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}", true)
	require.NoError(t, err)
	assert.Equal(t, "team", targets[0].Object.GetNamespace())
	_, err = f.render("{apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: (( object.metadata.name ))}}", true)
	require.ErrorIs(t, err, world.ErrConfined)
}

func TestTemplateErrors(t *testing.T) {
	for text, want := range map[string]string{
		"# nothing":                        "no document",
		"[a]":                              "must be a mapping",
		"a: [":                             "line 1",
		"a: b\nc: ((  ))":                  "line 2: a placeholder is empty",
		"a: (( 1 )":                        "not closed",
		"a: (( '1 ))":                      "not closed",
		"(( 'a' )): b":                     "a key cannot hold a placeholder",
		"? [a]\n: b":                       "a key must be a scalar",
		"a: &x {b: 1}\n<<: *x\nc: (( 1 ))": "<< key",
		"a: {<<: 1}":                       "only mappings",
		"a: .nan":                          "not finite",
		"a: &x [*x]":                       "nests deeper",
		"a: (( nothing ))":                 "the placeholder on line 1: line 1, column 1: undeclared reference",
		"a: x(( [1] ))":                    "document 1: the placeholder on line 1: among other text",
		"(( 1 ))":                          "expected an object",
		"a: " + strings.Repeat("a", celexpr.MaxTemplateSize):       "larger than",
		"a: " + strings.Repeat("((1))", celexpr.MaxPlaceholders+1): "placeholders",
	} {
		_, err := newFixture(t, generating).render(text, true)
		require.ErrorContains(t, err, want)
	}
}

func FuzzTemplatesRenderJSONOrFail(f *testing.F) {
	for _, text := range []string{"a: (( 1 ))", `a: x\((((")"))`, "a: &x [((r'\\'))]\nb: *x", "a: {<<: [{b: 1}]}", "a: !!binary aGk=", "---\n(( object ))", "a: ((('''"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		targets, err := newFixture(t, generating).render(header+text, true)
		if err != nil {
			assert.True(t, strings.HasPrefix(err.Error(), "template: "), err)
		}
		for _, target := range targets {
			_, err := json.Marshal(target.Object.DeepCopy().Object)
			require.NoError(t, err)
		}
	})
}
