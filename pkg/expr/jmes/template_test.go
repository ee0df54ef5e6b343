package jmes

import (
	"errors"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func renderTemplate(t *testing.T, scope Scope, text string, site Site) (any, error) {
	t.Helper()
	template, err := CompileTemplate(valueOf(t, text), site)
	if err != nil {
		return nil, err
	}
	return template.Render(t.Context(), scope)
}

func TestTemplatesFillValuesAndKeys(t *testing.T) {
	for text, want := range map[string]string{
		`["{{ count }}", "{{none}}", "{{ object }}", " {{ count }}"]`: `[3, null, {a: 1, b.c: 2}, " 3"]`,
		`"{{ name }}:{{ none }}:{{ numbers }}:{{- count }}"`:          `"web:null:[3,1,2]:3"`,
		`{"{{ name }}": 1, "{{ none }}": 2}`:                          `{web: 1, "{{ none }}": 2}`,
		`"{{ {a: name} }}"`:                                           `{a: web}`,
		`'{"a":{"b":{{ count }}}}'`:                                   `'{"a":{"b":3}}'`,
		`'\{{ name }} {{ name }} {{ open'`:                            `"{{ name }} web {{ open"`,
		`{a: "{{ @ }}", (b.c): "is {{ @ }}"}`:                         `{a: 1, (b.c): is 2}`,
		`{(a): "{{ name }}", b: ["$(./../../a)", "$(/a)"]}`:           `{(a): web, b: [web, web]}`,
		`{a: 5, b: "$(<=/a)", c: '\$(HOME) $(date +%s)'}`:             `{a: 5, b: "<=5", c: "$(HOME) $(date +%s)"}`,
	} {
		got, err := renderTemplate(t, newScope(t), text, Site{Subject: "object"})
		require.NoError(t, err, text)
		assert.Equal(t, valueOf(t, want), got, text)
	}
}

func TestBracesAndReferencesInDataAreNeverEvaluated(t *testing.T) {
	scope := newScope(t)
	scope.fields["loop"] = map[string]any{"{{ name }}": "{{ loop }} $(/a)"}
	got, err := renderTemplate(t, scope, `["{{ braces }}", "-{{ braces }}", "{{ loop }}"]`, Site{})
	require.NoError(t, err)
	assert.Equal(t, []any{"{{ secret }}", "-{{ secret }}", scope.fields["loop"]}, got)
}

func TestTemplateErrorsNameTheirPlace(t *testing.T) {
	for text, message := range map[string]string{
		`{a: [{b: "{{ nope }}"}]}`: "a.0.b: expression `nope`",
		`{"{{ count }}": 1}`:       "must give a string, not number",
		`{a: "$(HOME)"}`:           `to keep it as text, write \$(HOME)`,
		`{a: 1, b: "$(/a)"}`:       "must refer to a string",
		`"` + strings.Repeat("{{ ", MaxVariableNesting+1) + `"`: "over the limit",
	} {
		_, err := renderTemplate(t, newScope(t), text, Site{})
		assertRefused(t, err, message)
	}
}

func TestOnlyThePolicyWritesAnchorsAndDirectives(t *testing.T) {
	scope := newScope(t)
	scope.fields["anchor"], scope.fields["directive"] = "+(a)", "$patch"
	scope.fields["fragment"] = valueOf(t, `[{a: {(b): c}}]`)
	for _, text := range []string{`{"{{ anchor }}": 1}`, `{"{{ directive }}": delete}`, `{"+({{ directive }})": delete}`, `{a: "{{ fragment }}"}`} {
		_, err := renderTemplate(t, scope, text, Site{IsPatch: true})
		assert.ErrorIs(t, err, errSteers, text)
	}
	got, err := renderTemplate(t, scope, `{"+({{ name }})": "{{ anchor }}", $patch: replace}`, Site{IsPatch: true})
	require.NoError(t, err)
	assert.Equal(t, valueOf(t, `{+(web): +(a), $patch: replace}`), got)
}

func renderOperations(t *testing.T, source, data string) (any, error) {
	t.Helper()
	scope := newScope(t)
	scope.fields["data"] = data
	template, err := CompileJSONPatch(source)
	require.NoError(t, err, source)
	return template.Render(t.Context(), scope)
}

func TestVariablesKeepTheirPlaceInOperations(t *testing.T) {
	for _, c := range []struct{ source, data, want string }{
		{"- value: {{ object }}", "", `[{value: {a: 1, b.c: 2}}]`},
		{"- value: {{ data }}", "7", `[{value: 7}]`},
		{`- value: "{{ count }}"`, "", `[{value: "3"}]`},
		{"- value: {{ data }}", "x\n- op: remove", `[{value: "x\n- op: remove"}]`},
		{`[{"path": "/labels/{{ data }}"}]`, "a.io/b~", `[{path: /labels/a.io~1b~0}]`},
		{`[{path: "{{ data }}/x"}]`, "/spec/0", `[{path: /spec/0/x}]`},
		{"{{ data }}", "- op: remove", `[{op: remove}]`},
	} {
		got, err := renderOperations(t, c.source, c.data)
		require.NoError(t, err, c.source)
		assert.Equal(t, valueOf(t, c.want), got, c.source)
	}
	_, err := CompileJSONPatch("op: add")
	assert.ErrorContains(t, err, "a list of operations")
}

func FuzzDataAddsNoOperation(f *testing.F) {
	f.Add(`"}, {"op": "remove`)
	f.Add("\uFDD00\uFDD0/../{{ secret }}")
	f.Fuzz(func(t *testing.T, data string) {
		got, err := renderOperations(t, `[{"op": "add", "path": "/a/{{ data }}", "value": "{{ data }}"}]`, data)
		require.NoError(t, err)
		assert.Equal(t, []any{map[string]any{"op": "add", "path": "/a/" + segmentEscapes.Replace(data), "value": data}}, got)
	})
}

func joinURL(t *testing.T, source, data string) (string, error) {
	t.Helper()
	compiled, err := CompileText(strings.ReplaceAll(source, "_", "{{ data }}"))
	require.NoError(t, err)
	pieces, err := compiled.Pieces(t.Context(), testScope{fields: map[string]any{"data": data}})
	require.NoError(t, err)
	return JoinURL(pieces)
}

func TestVariablesKeepTheirPlaceInAURL(t *testing.T) {
	// An underscore is the variable. No result means that the URL is refused.
	for _, c := range []struct{ source, data, want string }{
		{"/pods/_", "a?b#c", "/pods/a%3Fb%23c"},
		{"/apis/_/jobs", "batch/v1", "/apis/batch/v1/jobs"},
		{"/pods?labelSelector=app=_", "a&b", "/pods?labelSelector=app=a%26b"},
		{"/pods?labelSelector=_", "a=b,c", "/pods?labelSelector=a%3Db%2Cc"},
		{"_/check", "https://svc.example", "https://svc.example/check"},
		{"https://_.svc/a", "web", "https://web.svc/a"},
		{"/pods/_", "a/b", ""},
		{"/pods/_/log", "..", ""},
		{"/pods/_", "", ""},
		{"/pods?labelSelector=app=_", "a,!b", ""},
		{"https://_.svc/a", "other.example/", ""},
		{"_/check", "https://svc.example?", ""},
	} {
		got, err := joinURL(t, c.source, c.data)
		assert.Equal(t, c.want, got, c.source)
		assert.Equal(t, c.want == "", err != nil, c.source)
	}
}

func FuzzDataStaysInOneSegment(f *testing.F) {
	f.Add("a b%2F")
	f.Add("%2e%2e")
	f.Fuzz(func(t *testing.T, data string) {
		if joined, err := joinURL(t, "/api/_/pods?a=_", data); err == nil {
			parsed, err := url.Parse(joined)
			require.NoError(t, err)
			assert.Equal(t, []string{"", "api", data, "pods"}, strings.Split(parsed.Path, "/"))
			assert.Equal(t, url.Values{"a": {data}}, parsed.Query())
		}
	})
}

func FuzzTextWithoutVariablesIsKept(f *testing.F) {
	for _, seed := range []string{"{{{ a }", "{{ {a: {b: c}} }}", "}} {{", `{"a": {"b": 1}}`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, source string) {
		if compiled, err := CompileText(source); err == nil && len(Variables(source)) == 0 {
			literal, isLiteral := compiled.Literal()
			assert.True(t, isLiteral)
			assert.Equal(t, strings.ReplaceAll(source, `\{{`, "{{"), literal)
		}
	})
}

func TestRedactingKeepsTheCauseAndOtherWords(t *testing.T) {
	cause := errors.New("forbidden")
	err := Redact(Redact(fmt.Errorf("get %q at /x/hunter%%202 in a namespace: %w", "hunter 2", cause), "hunter 2", "<name>"), "a", "<space>")
	assert.EqualError(t, err, `get "<name>" at /x/<name> in <space> namespace: forbidden`)
	assert.ErrorIs(t, err, cause)
}
