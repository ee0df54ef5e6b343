//go:build install && linux

package install

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/match"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/stretchr/testify/require"

	"github.com/understudy/understudy/test/gobuild"
)

const imageVersion = "v0.0.0-install"

// builtImage is what 'make image' builds, for the host's platform alone.
var builtImage = sync.OnceValues(func() (v1.Image, error) {
	root, err := gobuild.Path()
	if err != nil {
		return nil, err
	}
	out, platform := filepath.Join(root, "bin", "test"), v1.Platform{OS: "linux", Architecture: runtime.GOARCH}
	if _, err := gobuild.Go(context.Background(), root,
		"run", "./hack/release", "image", "-version", imageVersion, "-platforms", platform.String(), "-out", out); err != nil {
		return nil, err
	}
	entries, err := layout.ImageIndexFromPath(filepath.Join(out, "image"))
	if err != nil {
		return nil, err
	}
	indexes, err := partial.FindIndexes(entries, match.Name(imageVersion))
	if err != nil || len(indexes) != 1 {
		return nil, errors.Join(errors.New("the layout has no entry for the version"), err)
	}
	images, err := partial.FindImages(indexes[0], match.Platforms(platform))
	if err != nil || len(images) != 1 {
		return nil, errors.Join(errors.New("the index has no image for "+platform.String()), err)
	}
	return images[0], nil
})

// unpackImage returns a folder with the image's files, and the image's settings.
func unpackImage(t *testing.T) (string, v1.Config) {
	t.Helper()
	image, err := builtImage()
	require.NoError(t, err)
	config, err := image.ConfigFile()
	require.NoError(t, err)
	root, err := os.OpenRoot(t.TempDir())
	require.NoError(t, err)
	defer root.Close()

	files := mutate.Extract(image)
	defer files.Close()
	for reader := tar.NewReader(files); ; {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return root.Name(), config.Config
		}
		require.NoError(t, err)
		mode := header.FileInfo().Mode()
		if mode.IsDir() {
			require.NoError(t, root.MkdirAll(header.Name, mode.Perm()))
			continue
		}
		content, err := io.ReadAll(reader)
		require.NoError(t, err)
		require.NoError(t, root.WriteFile(header.Name, content, mode.Perm()))
	}
}
