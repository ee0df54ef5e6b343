package pattern_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/understudy/understudy/pkg/expr/builtin"
	"github.com/understudy/understudy/pkg/expr/pattern"
)

func TestKeysSplitIntoAnchorAndField(t *testing.T) {
	for key, want := range map[string]pattern.Anchor{
		"(a)": pattern.Conditional, "<(a)": pattern.Global, "+(a)": pattern.AddIfAbsent,
		"=(a)": pattern.IfPresent, "X(a)": pattern.Absent, "^(a)": pattern.Some,
	} {
		anchor, field := pattern.ParseKey(key)
		assert.Equal(t, want, anchor, key)
		assert.Equal(t, "a", field, key)
	}
	for _, key := range []string{"", "a", "()", "f(a)", "(a", "a)", "(a)b"} {
		anchor, field := pattern.ParseKey(key)
		assert.Equal(t, pattern.Plain, anchor, key)
		assert.Equal(t, key, field)
	}
}

func TestTextPatterns(t *testing.T) {
	for text, c := range map[string]struct{ fit, misfit []string }{
		"?*":            {[]string{"a"}, []string{""}},
		"a* | b*":       {[]string{"ax", "b"}, []string{"c"}},
		"!a* & !b*":     {[]string{"c"}, []string{"ax", "bx"}},
		">1 & <=3":      {[]string{"2", "3"}, []string{"1", "4", "two"}},
		">= 1Gi":        {[]string{"1024Mi", "2G"}, []string{"1G"}},
		"<1h":           {[]string{"59m"}, []string{"60m"}},
		"1-10":          {[]string{"1", "10"}, []string{"0", "11", "x"}},
		"-5--1":         {[]string{"-3"}, []string{"0"}},
		"1Mi!-2Mi":      {[]string{"3Mi"}, []string{"1500Ki", "x"}},
		"1000m":         {[]string{"1"}, []string{"2"}},
		">5":            {nil, []string{"12e45678901", "Gi"}},
		"nginx:1.2-3.4": {[]string{"nginx:1.2-3.4"}, []string{"nginx:2"}},
	} {
		for _, value := range c.fit {
			assert.True(t, pattern.MatchText(text, value), "%q on %q", text, value)
		}
		for _, value := range c.misfit {
			assert.False(t, pattern.MatchText(text, value), "%q on %q", text, value)
		}
	}
}

func TestStructuredPatterns(t *testing.T) {
	for pair, want := range map[string]bool{
		`[1, 1.0]`:                       true,
		`[true, "true"]`:                 true,
		`["*", {}]`:                      true,
		`["*", null]`:                    false,
		`[null, ""]`:                     true,
		`[null, a]`:                      false,
		`["a*", [ab, ac]]`:               true,
		`["a*", [ab, c]]`:                false,
		`[{a: 1}, {a: 1, b: 2}]`:         true,
		`[{a: 1, b: 2}, {a: 1}]`:         false,
		`[{a: 1}, text]`:                 false,
		`[{"app/*": x}, {app/name: x}]`:  true,
		`[{=(a): 1}, {}]`:                true,
		`[{=(a): 1}, {a: 2}]`:            false,
		`[{X(a): null}, {}]`:             true,
		`[{X(a): null}, {a: 1}]`:         false,
		`[{^(a): [">1"]}, {a: [1, 2]}]`:  true,
		`[{^(a): [">2"]}, {a: [1, 2]}]`:  false,
		`[[{a: 1}], [{a: 1}, {a: 2}]]`:   false,
		`[[{a: 1}], []]`:                 true,
		`[[{(a): 1}], [{a: 1}, {a: 2}]]`: true,
		`[[{(a): 1}], [{a: 2}]]`:         false,
		`[[{(a): 1, b: 1}], [{a: 1}]]`:   false,
	} {
		parsed, err := builtin.ParseYAML(pair)
		require.NoError(t, err)
		both, _ := parsed.([]any)
		assert.Equal(t, want, pattern.Match(both[0], both[1]), pair)
	}
}

func FuzzAnAlternativeOnlyWidens(f *testing.F) {
	f.Add(">=1Gi & <2Gi", "1500Mi")
	f.Add("1e99!-1h", "9e99")
	f.Fuzz(func(t *testing.T, written, text string) {
		if written != text && pattern.MatchText(written, text) {
			assert.True(t, pattern.MatchText("other|"+written, text))
		}
	})
}
