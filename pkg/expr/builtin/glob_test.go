package builtin_test

import (
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"

	"github.com/understudy/understudy/pkg/expr/builtin"
)

func FuzzGlobAgreesWithARegularExpression(f *testing.F) {
	for _, pattern := range []string{"", "*", "?", "a*", "*a", "a*a", "*a?c*", "**", "?*?", "é?", "*?é", "[a]", `\*`} {
		for _, text := range []string{"", "a", "aa", "abc", "xabcx", "é", "éé", "[a]", `\x`, "a\n"} {
			f.Add(pattern, text)
		}
	}
	f.Fuzz(func(t *testing.T, pattern, text string) {
		fits := builtin.Glob(pattern, text)
		if !utf8.ValidString(pattern) || !utf8.ValidString(text) {
			t.Skip("a regular expression cannot spell it")
		}
		expression := strings.NewReplacer(`\\`, `\\`, `\*`, ".*", `\?`, ".").Replace(regexp.QuoteMeta(pattern))
		assert.Equal(t, regexp.MustCompile("(?s)^"+expression+"$").MatchString(text), fits, "%q on %q", pattern, text)
	})
}

func TestGlobDoesNotBacktrackOverStars(t *testing.T) {
	assert.False(t, builtin.Glob(strings.Repeat("*a", 1000)+"b", strings.Repeat("a", 100_000)))
}

func BenchmarkGlob(b *testing.B) {
	for b.Loop() {
		builtin.Glob("team-*-prod?", "team-payments-prod1")
	}
}
