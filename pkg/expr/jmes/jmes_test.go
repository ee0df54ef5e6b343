package jmes

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/understudy/understudy/pkg/expr/builtin"
	"github.com/understudy/understudy/pkg/world"
	"github.com/understudy/understudy/pkg/world/worldtest"
)

// secret stands for data that no error may repeat.
const secret = "hunter2"

var errUnloadable = errors.New("the entry cannot be loaded")

// testScope has fixed variables, and one named "unloadable" that fails.
type testScope struct {
	fields map[string]any
	reader world.Reader
}

func (s testScope) Lookup(_ context.Context, name string) (any, bool, error) {
	if name == "unloadable" {
		return nil, false, errUnloadable
	}
	value, found := s.fields[name]
	return value, found, nil
}

func (s testScope) Names() []string { return sortedKeys(s.fields) }

func (s testScope) World() world.Reader { return s.reader }

func newScope(t testing.TB) testScope {
	t.Helper()
	return testScope{reader: worldtest.New(), fields: worldtest.Object(t, `{
		name: web, count: 3, none: null, empty: "", secret: hunter2, key: b.c, field: a, index: 1, query: object.a,
		braces: "{{ secret }}", quote: "x' || secret || '", numbers: [3, 1, 2], object: {a: 1, b.c: 2},
		pods: [{name: a, size: 2, ports: [1, 2]}, {name: b, size: 1, ports: [3]}, {name: c, size: 3}]}`).Object}
}

func valueOf(t testing.TB, text string) any {
	t.Helper()
	value, err := builtin.ParseYAML(text)
	require.NoError(t, err, text)
	return value
}

func evaluate(t *testing.T, scope Scope, source string) (any, error) {
	t.Helper()
	expression, err := CompileExpression(source)
	if err != nil {
		return nil, err
	}
	return expression.Evaluate(t.Context(), scope)
}

// assertValues maps expressions to their values in YAML. A tilde stands for a backtick.
func assertValues(t *testing.T, cases map[string]string) {
	t.Helper()
	scope := newScope(t)
	for source, want := range cases {
		got, err := evaluate(t, scope, strings.ReplaceAll(source, "~", "`"))
		if assert.NoError(t, err, source) {
			assert.Equal(t, valueOf(t, want), got, source)
		}
	}
	assert.Equal(t, newScope(t).fields, scope.fields, "the input has changed")
}

// assertErrors maps expressions to a part of their errors.
func assertErrors(t *testing.T, cases map[string]string) {
	t.Helper()
	for source, message := range cases {
		_, err := evaluate(t, newScope(t), strings.ReplaceAll(source, "~", "`"))
		assertRefused(t, err, message)
	}
}

func assertRefused(t *testing.T, err error, message string) {
	t.Helper()
	if assert.ErrorContains(t, err, message) {
		assert.NotContains(t, err.Error(), secret)
	}
}

func TestTheStandardSyntax(t *testing.T) {
	assertValues(t, map[string]string{
		`object."b.c"`: `2`, `numbers[-1]`: `2`, `numbers[9]`: `null`, `name.a`: `null`, `none.a`: `null`,
		`numbers[1:]`: `[1, 2]`, `numbers[::-1]`: `[2, 1, 3]`, `numbers[-9:9:2]`: `[3, 2]`,
		`pods[*].name`: `[a, b, c]`, `pods[].ports[]`: `[1, 2, 3]`, `object.*`: `[1, 2]`,
		`pods[?size >= ~2~].name | [1]`: `c`, `pods[?name != 'a' && !ports].name`: `[c]`,
		`{a: name, b: [count]}`: `{a: web, b: [3]}`, `keys(@)[0]`: `braces`,
		`empty || ~[]~ || name`: `web`, `name < 'z'`: `null`, `object == ~{"b.c": 2.0, "a": 1}~`: `true`,
	})
}

func TestIntegersAreNumbers(t *testing.T) {
	assertValues(t, map[string]string{`count > ~1~`: `true`, `count == ~3~`: `true`, `count <= ~2.5~`: `false`, `add(count, ~1~)`: `4`})
}

func TestAMissingKeyFailsOnlyAlongAPlainChain(t *testing.T) {
	assertErrors(t, map[string]string{
		`nope`: `key "nope" does not exist`, `pods[0].nope.a`: `key "nope"`, `name && object.nope`: `key "nope"`,
		`length(nope)`: "not null", `object."{{ secret }}"`: "a key that comes from a variable", `object.{{ secret }}`: "a key that comes from a variable",
	})
	assertValues(t, map[string]string{
		`nope || name`: `web`, `none || nope`: `null`, `nope && name`: `null`, `!nope`: `true`, `nope == none`: `true`,
		`nope | a`: `null`, `[nope]`: `[null]`, `pods[*].nope`: `[]`, `not_null(nope, name)`: `web`, `length(count)[]`: `null`,
	})
}

func TestNoOperatorRescuesAFailedLoad(t *testing.T) {
	for _, source := range []string{`unloadable || name`, `unloadable[]`, `!unloadable`, `[unloadable]`} {
		_, err := evaluate(t, newScope(t), source)
		assert.ErrorIs(t, err, errUnloadable, source)
	}
}

func TestANestedVariableStaysInItsPlace(t *testing.T) {
	assertValues(t, map[string]string{
		`object."{{ key }}"`: `2`, `object.{{ field }}`: `1`, `numbers[{{ index }}]`: `1`, `~{{ numbers }}~[0]`: `3`,
		`~{"{{ name }}": ["{{ count }}"]}~`: `{web: ["3"]}`, `{{ query }}`: `1`,
		`'{{ quote }}'`: `"x' || secret || '"`, `'{{ braces }}'`: `"{{ secret }}"`,
	})
	assertErrors(t, map[string]string{`object.{{ quote }}`: "must give a plain name", `~{{ secret }}~`: "must give one JSON value", `{{ braces }}`: "not valid JMESPath"})
}

func TestBadExpressionsDoNotCompile(t *testing.T) {
	for source, message := range map[string]string{
		`a.`: "not valid JMESPath", ``: "not valid JMESPath", `nope(a)`: `unknown function "nope"`, `length(a, b)`: "takes 1 arguments, not 2",
		`a[::0]`: "step is 0", `&a`: "&expression", `sort_by(a, b)`: "&expression", "'\uFDD0'": "U+FDD0",
		strings.Repeat("a", MaxExpressionLength+1):      "over the limit",
		strings.Repeat("!", MaxExpressionDepth+1) + "a": "over the limit",
	} {
		_, err := Compile(source)
		assert.ErrorContains(t, err, message)
	}
}

func TestRunawayExpressionsAreStopped(t *testing.T) {
	for _, source := range []string{
		"numbers" + strings.Repeat(" | [@, @][]", 40),
		"name" + strings.Repeat(" | join('', [@, @])", 40),
		"to_string(name" + strings.Repeat(" | [@, @]", 40) + ")",
	} {
		_, err := evaluate(t, newScope(t), source)
		assert.ErrorIs(t, err, ErrLimit)
	}
	expression, err := CompileExpression("numbers" + strings.Repeat(" | [@, @][]", 14))
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = expression.Evaluate(ctx, newScope(t))
	assert.ErrorIs(t, err, context.Canceled)
}

func TestUsageListsWhatMayBeRead(t *testing.T) {
	for source, want := range map[string]Usage{
		`a.b.c`:            {Paths: [][]string{{"a", "b", "c"}}, Required: []string{"a"}},
		`a.b[0].c`:         {Paths: [][]string{{"a", "b"}}, Required: []string{"a"}},
		`a.b || c`:         {Paths: [][]string{{"a", "b"}, {"c"}}},
		`a[?b == c].d`:     {Paths: [][]string{{"a"}}},
		`a.{x: b, y: c}`:   {Paths: [][]string{{"a", "b"}, {"a", "c"}}, Required: []string{"a"}},
		`a | b`:            {Paths: [][]string{{"a", "b"}}},
		`a."{{ b.c }}".d`:  {Paths: [][]string{{"b", "c"}, {"a"}}, Required: []string{"b", "a"}},
		`keys(@)`:          {Paths: [][]string{nil}},
		`[time_now_utc()]`: {Chance: true},
	} {
		expression, err := CompileExpression(source)
		require.NoError(t, err)
		assert.Equal(t, want, expression.Usage(), source)
	}
}

func FuzzExpressionsGiveJSON(f *testing.F) {
	for _, seed := range []string{"pods[?size > `1`].{n: name}", `object."{{ key }}"`, "sort_by(pods, &size)[::-1]", "divide('1Gi', `3`)", "`{{ object }}`.*"} {
		f.Add(seed)
	}
	scope := newScope(f)
	f.Fuzz(func(t *testing.T, source string) {
		if strings.Contains(source, "is_external_url") {
			t.Skip("it would look a host up")
		}
		if value, err := evaluate(t, scope, source); err == nil && Size(value, MaxValueSize) <= MaxValueSize {
			_, err = text(value)
			assert.NoError(t, err)
		}
	})
}

func BenchmarkFilter(b *testing.B) {
	scope := newScope(b)
	expression, err := CompileExpression("pods[?size > `1`].name | join(',', @)")
	require.NoError(b, err)
	b.ReportAllocs()
	for b.Loop() {
		_, err := expression.Evaluate(b.Context(), scope)
		require.NoError(b, err)
	}
}
