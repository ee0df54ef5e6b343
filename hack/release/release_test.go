package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/validate"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// sample has text for binaries. test/install runs an image with a real one.
func sample(t *testing.T) release {
	return release{root: "../..", out: t.TempDir(), version: "v1.2.3", binaries: []binary{
		{os: "linux", arch: "amd64", content: []byte("for amd64")},
		{os: "linux", arch: "arm64", content: []byte("for arm64")},
	}}
}

func untar(t *testing.T, archive io.Reader) tree {
	files := tree{}
	for reader := tar.NewReader(archive); ; {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		require.NoError(t, err)
		content, err := io.ReadAll(reader)
		require.NoError(t, err)
		if header.Typeflag == tar.TypeReg {
			files[header.Name] = file{content, header.Mode}
		}
	}
}

func TestEachPlatformPullsItsOwnBinaryWithRootsAndZones(t *testing.T) {
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	repository := server.Listener.Addr().String() + "/understudy"
	r := sample(t)
	index, err := r.image(t.Context())
	require.NoError(t, err)

	require.NoError(t, r.push(t.Context(), index, repository))

	tag, err := name.NewTag(repository + ":v1.2.3")
	require.NoError(t, err)
	for _, arch := range []string{"amd64", "arm64"} {
		image, err := remote.Image(tag, remote.WithPlatform(v1.Platform{OS: "linux", Architecture: arch}))
		require.NoError(t, err)
		config, err := image.ConfigFile()
		require.NoError(t, err)
		files := untar(t, mutate.Extract(image))

		assert.Equal(t, arch, config.Architecture)
		assert.Equal(t, file{[]byte("for " + arch), executable}, files[strings.TrimPrefix(config.Config.Entrypoint[0], "/")])
		assert.True(t, x509.NewCertPool().AppendCertsFromPEM(files["etc/ssl/certs/ca-certificates.crt"].content))
		tokyo, err := time.LoadLocationFromTZData("Tokyo", files["usr/share/zoneinfo/Asia/Tokyo"].content)
		require.NoError(t, err)
		assert.Equal(t, 9, time.Unix(0, 0).In(tokyo).Hour())
	}
}

func TestTheLayoutIsValidAndTheSameEachTime(t *testing.T) {
	r := sample(t)
	build := func() v1.Hash {
		index, err := r.image(t.Context())
		require.NoError(t, err)
		require.NoError(t, r.writeLayout(index))
		written, err := layout.ImageIndexFromPath(filepath.Join(r.out, "image"))
		require.NoError(t, err)
		require.NoError(t, validate.Index(written))
		digest, err := written.Digest()
		require.NoError(t, err)
		return digest
	}

	first, second := build(), build()

	assert.Equal(t, first, second)
}

func TestArchivesMatchTheirChecksums(t *testing.T) {
	r := sample(t)

	require.NoError(t, r.writeArchives())

	checksums, err := os.ReadFile(filepath.Join(r.out, "understudy_v1.2.3_checksums.txt"))
	require.NoError(t, err)
	unpack := func(suffix string) tree {
		archiveName := "understudy_v1.2.3_" + suffix + ".tar.gz"
		archive, err := os.ReadFile(filepath.Join(r.out, archiveName))
		require.NoError(t, err)
		assert.Contains(t, string(checksums), fmt.Sprintf("%x  %s\n", sha256.Sum256(archive), archiveName))
		unzipped, err := gzip.NewReader(bytes.NewReader(archive))
		require.NoError(t, err)
		return untar(t, unzipped)
	}
	assert.Equal(t, file{[]byte("for amd64"), executable}, unpack("linux_amd64")[program])
	assert.Equal(t, file{[]byte("for arm64"), executable}, unpack("linux_arm64")[program])
	assert.Contains(t, string(unpack("manifests")["manifests/chart/Chart.yaml"].content), "name: understudy")
}
