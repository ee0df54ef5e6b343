package builtin_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/understudy/understudy/pkg/expr/builtin"
)

func TestParsersKeepWholeNumbersExact(t *testing.T) {
	want := map[string]any{"big": int64(9007199254740993), "half": 0.5, "list": []any{true, nil, "x"}}
	fromJSON, err := builtin.ParseJSON(`{"big": 9007199254740993, "half": 0.5, "list": [true, null, "x"]}`)
	require.NoError(t, err)
	assert.Equal(t, want, fromJSON)
	fromYAML, err := builtin.ParseYAML("big: 9007199254740993\nhalf: 0.5\nlist: [yes, ~, x]\n---\nignored: true")
	require.NoError(t, err)
	assert.Equal(t, want, fromYAML)
}

func TestParsersRefuseDocumentsPastTheirLimits(t *testing.T) {
	for want, text := range map[string]string{
		"larger than": `"` + strings.Repeat("a", builtin.MaxDocumentSize) + `"`,
		"nests":       strings.Repeat("[", builtin.MaxDocumentDepth+1) + strings.Repeat("]", builtin.MaxDocumentDepth+1),
		"values":      "[" + strings.Repeat("1,", builtin.MaxDocumentValues) + "1]",
	} {
		_, err := builtin.ParseJSON(text)
		require.ErrorContains(t, err, want)
		_, err = builtin.ParseYAML(text)
		require.ErrorContains(t, err, want)
	}
}

func TestAliasesCountAsWhatTheyExpandTo(t *testing.T) {
	var text strings.Builder
	text.WriteString("a0: &a0 [x, x]\n")
	for i := range 40 {
		fmt.Fprintf(&text, "a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	_, err := builtin.ParseYAML(text.String())
	require.ErrorContains(t, err, "values")
	_, err = builtin.ParseYAML("&self [*self]")
	require.ErrorContains(t, err, "nests")
}

func TestParseErrorsDoNotQuoteTheText(t *testing.T) {
	for _, text := range []string{"{marker", "a: *marker", "a: !!int marker", "a: b\n marker: c"} {
		for _, parse := range []func(string) (any, error){builtin.ParseJSON, builtin.ParseYAML} {
			_, err := parse(text)
			require.Error(t, err, text)
			assert.Regexp(t, `^not valid (JSON|YAML)( at (byte|line) \d+)?$`, err.Error())
		}
	}
}

func FuzzParseYAMLGivesJSON(f *testing.F) {
	for _, text := range []string{"", "a: [1, {b: c}]", `{"a":"\"["}`, "a: &x {b: 1}\nc: {<<: *x}", "1: 2", "a: .inf", "? [a]\n: b", "t: 2026-01-01"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		value, err := builtin.ParseYAML(text)
		if err != nil {
			assert.Nil(t, value)
			return
		}
		_, err = json.Marshal(value)
		require.NoError(t, err)
	})
}
