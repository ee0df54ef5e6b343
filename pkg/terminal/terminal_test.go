package terminal

import (
	"bufio"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheOnlyEscapesAreTheWritersOwn(t *testing.T) {
	var piped, shown strings.Builder
	for _, w := range []*Writer{NewWriter(&piped), {Writer: bufio.NewWriter(&shown), coloured: true}} {
		w.Line(Red, "%s", "a\x1b[2J\nb")
		require.NoError(t, w.Flush())
	}
	assert.Equal(t, "a [2J b\n", piped.String())
	assert.Equal(t, "\x1b[31ma [2J b\x1b[0m\n", shown.String())
}
