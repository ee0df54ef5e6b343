//go:build install

package main

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestPlainManifestsAreCurrent(t *testing.T) {
	plain, err := plainFiles(t.Context(), manifestsDir)
	require.NoError(t, err)

	requireCurrent(t, plain)
}
