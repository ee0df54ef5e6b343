package patch_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/understudy/understudy/pkg/expr/builtin"
	"github.com/understudy/understudy/pkg/expr/patch"
)

const document = `{a: {b: 1}, list: [p, q], none: null}`

func apply(t *testing.T, operations string) (map[string]any, error) {
	t.Helper()
	value, err := builtin.ParseYAML("[" + operations + "]")
	require.NoError(t, err)
	parsed, err := patch.ParseOperations(value)
	if err != nil {
		return nil, err
	}
	object := parse(t, document)
	patched, err := patch.Apply(object, parsed)
	assert.Equal(t, parse(t, document), object)
	return patched, err
}

func TestOperationsAreLenient(t *testing.T) {
	for operations, want := range map[string]string{
		`{op: add, path: /c/d~1e, value: 9007199254740993}`:                      `{a: {b: 1}, list: [p, q], none: null, c: {d/e: 9007199254740993}}`,
		`{op: add, path: /list/-, value: r}, {op: remove, path: /list/0}`:        `{a: {b: 1}, list: [q, r], none: null}`,
		`{op: replace, path: /list/-1, value: null}`:                             `{a: {b: 1}, list: [p, null], none: null}`,
		`{op: remove, path: /missing/too}, {op: test, path: /a/b, value: 1}`:     document,
		`{op: copy, from: /a/b, path: /c}, {op: move, from: /a, path: /none}`:    `{none: {b: 1}, list: [p, q], c: 1}`,
		`{op: add, path: /c, value: {}}, {op: add, path: /c/20260301, value: 1}`: `{a: {b: 1}, list: [p, q], none: null, c: {"20260301": 1}}`,
	} {
		got, err := apply(t, operations)
		require.NoError(t, err, operations)
		assert.Equal(t, parse(t, want), got, operations)
	}
}

func TestAFailingOperationIsNamedByItsIndexAndNotItsPath(t *testing.T) {
	const fine = `{op: add, path: /c, value: 1}, `
	for operations, message := range map[string]string{
		fine + `{op: replace, path: /hunter2, value: 1}, ` + fine: "operation 1 (replace): the path does not exist",
		fine + fine + `{op: test, path: /a/b, value: hunter2}`:    "operation 2 (test): the test failed",
		`{op: add, path: /list/5, value: 1}`:                      "operation 0 (add): an index is out of range",
		`{op: add, path: /new/999999999/a, value: 1}`:             "operation 0 (add): it would fill a list with more than 10000 nulls",
		`{op: hunter2, path: /a}`:                                 "operation 0: op must be add, remove, replace, move, copy or test",
		`{op: add, path: /a}`:                                     "operation 0: add needs a value",
		`{op: move, path: /a}`:                                    "operation 0: from must start with a slash",
	} {
		_, err := apply(t, operations)
		assert.EqualError(t, err, message)
	}
}

func TestCopiesCannotGrowWithoutBound(t *testing.T) {
	_, err := patch.Apply(map[string]any{"a": strings.Repeat("x", patch.MaxCopySize)}, []patch.Operation{{Op: "copy", From: "/a", Path: "/b"}})
	assert.ErrorContains(t, err, "it copies more than")
}
