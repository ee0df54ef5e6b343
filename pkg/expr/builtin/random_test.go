package builtin_test

import (
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/understudy/understudy/pkg/expr/builtin"
)

func seeded(seed uint64) *rand.Rand {
	return rand.New(rand.NewPCG(seed, 0))
}

func FuzzRandomFitsItsPatternAndRepeats(f *testing.F) {
	for i, pattern := range []string{"[0-9a-z]{8}", `id-\d+`, "(a|bc)*d?", "[^a]{20}", `\S\W.`, "(?i)abc", `\p{Greek}{3,}`, "(", "[^\\x00-\\x{10FFFF}]"} {
		f.Add(pattern, uint64(i))
	}
	f.Fuzz(func(t *testing.T, pattern string, seed uint64) {
		text, err := builtin.Random(pattern, seeded(seed))
		again, _ := builtin.Random(pattern, seeded(seed))
		assert.Equal(t, text, again)
		// Anchors produce nothing, so a pattern can hold them where no string fits.
		if anchors := regexp.MustCompile(`\$|(^|[^\[])\^|\\[AzbBQ]`); err == nil && !anchors.MatchString(pattern) {
			assert.Regexp(t, "^(?:"+pattern+")$", text)
		}
	})
}

func TestRandomDrawsEveryCharacterOfAClassAlike(t *testing.T) {
	text, err := builtin.Random("[ax-z]{1000}", seeded(1))
	require.NoError(t, err)
	for _, character := range "axyz" {
		assert.InDelta(t, 250, strings.Count(text, string(character)), 50)
	}
}

func TestRandomRefusesWhatIsTooLong(t *testing.T) {
	for pattern, want := range map[string]string{
		"":                             "empty",
		strings.Repeat("a", 5000):      "longer than",
		strings.Repeat("a{1000}", 100): "asks for more",
		strings.Repeat("(", 30) + "a" + strings.Repeat(")+", 30): "asks for more",
	} {
		_, err := builtin.Random(pattern, seeded(1))
		require.ErrorContains(t, err, want)
	}
}
