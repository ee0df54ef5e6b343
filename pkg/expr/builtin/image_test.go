package builtin_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/understudy/understudy/pkg/expr/builtin"
)

func TestParseImageFillsInTheDefaults(t *testing.T) {
	digest := "sha256:" + strings.Repeat("a", 64)
	for _, c := range []struct {
		reference, defaultRegistry string
		want                       builtin.Image
	}{
		{"nginx", "docker.io", builtin.Image{Registry: "docker.io", Path: "nginx", Name: "nginx", Tag: "latest"}},
		{"team/app:v1", "", builtin.Image{Path: "team/app", Name: "app", Tag: "v1"}},
		{"app", "mirror.test/hub", builtin.Image{Registry: "mirror.test", Path: "hub/app", Name: "app", Tag: "latest"}},
		{"localhost:5000/app@" + digest, "docker.io", builtin.Image{Registry: "localhost:5000", Path: "app", Name: "app", Digest: digest}},
		{"images.test/a/b:v1@" + digest, "", builtin.Image{Registry: "images.test", Path: "a/b", Name: "b", Tag: "v1", Digest: digest}},
	} {
		image, err := builtin.ParseImage(c.reference, c.defaultRegistry)
		require.NoError(t, err)
		assert.Equal(t, c.want, image)
	}
}

func TestMalformedImagesAreRefusedWithoutBeingQuoted(t *testing.T) {
	for _, reference := range []string{"", "Upper", "a b", "app@sha256:short", strings.Repeat("a", 2000)} {
		_, err := builtin.ParseImage(reference, "docker.io")
		require.EqualError(t, err, "not a valid image reference", reference)
		_, err = builtin.ParseRegistryReference(reference)
		require.EqualError(t, err, "not a valid image reference", reference)
	}
}

func FuzzParsedImagesSpellThemselves(f *testing.F) {
	for _, reference := range []string{"nginx", "a.b/c:d", "[::1]:5000/a", "A/b", "a:b:c", "a//b"} {
		f.Add(reference)
	}
	f.Fuzz(func(t *testing.T, reference string) {
		image, err := builtin.ParseImage(reference, "docker.io")
		if err != nil || len(reference) > 900 {
			t.Skip("it is refused, or would be once it has the defaults")
		}
		again, err := builtin.ParseImage(image.String(), "other.test")
		require.NoError(t, err)
		assert.Equal(t, image.String(), again.String())
	})
}
