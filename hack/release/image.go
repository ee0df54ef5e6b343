package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// image has one manifest for each binary. They share the base layer.
func (r release) image(ctx context.Context) (v1.ImageIndex, error) {
	files, err := r.baseFiles(ctx)
	if err != nil {
		return nil, err
	}
	base, err := layer(files)
	if err != nil {
		return nil, err
	}
	index := mutate.IndexMediaType(empty.Index, types.OCIImageIndex)
	for _, b := range r.binaries {
		image, err := r.platformImage(base, b)
		if err != nil {
			return nil, err
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{
			Add: image, Platform: &v1.Platform{OS: b.os, Architecture: b.arch},
		})
	}
	return index, nil
}

func (r release) platformImage(base v1.Layer, b binary) (v1.Image, error) {
	top, err := layer(tree{"usr/bin/" + program: {b.content, executable}})
	if err != nil {
		return nil, err
	}
	image := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	image, err = mutate.ConfigFile(image, &v1.ConfigFile{
		OS: b.os, Architecture: b.arch,
		RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{
			// Kyverno's chart gives arguments and no command.
			Entrypoint: []string{"/usr/bin/" + program},
			// The kubelet can check runAsNonRoot only against a number.
			User: "65534:65534",
			Env:  []string{"PATH=/usr/bin"},
			Labels: map[string]string{
				"org.opencontainers.image.title":    "Understudy",
				"org.opencontainers.image.version":  r.version,
				"org.opencontainers.image.licenses": "Apache-2.0",
				"org.opencontainers.image.source":   "https://github.com/understudy/understudy",
			},
		},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(image, base, top)
}

func layer(files tree) (v1.Layer, error) {
	archive, err := files.compressed()
	if err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(archive)), nil }
	return tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer))
}

// writeLayout replaces the OCI layout in the folder "image". Its one entry is named by the version.
func (r release) writeLayout(index v1.ImageIndex) error {
	folder := filepath.Join(r.out, "image")
	log.Printf("Writing %s", folder)
	if err := os.RemoveAll(folder); err != nil {
		return err
	}
	written, err := layout.Write(folder, empty.Index)
	if err != nil {
		return err
	}
	return written.AppendIndex(index, layout.WithAnnotations(map[string]string{"org.opencontainers.image.ref.name": r.version}))
}

// push prints the reference that it pushed, with its digest.
func (r release) push(ctx context.Context, index v1.ImageIndex, destination string) error {
	tag, err := name.NewTag(destination, name.WithDefaultTag(r.version))
	if err != nil {
		return err
	}
	if err := remote.WriteIndex(tag, index, remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
		return fmt.Errorf("pushing %s: %w", tag.Name(), err)
	}
	digest, err := index.Digest()
	if err != nil {
		return err
	}
	fmt.Printf("%s@%s\n", tag.Name(), digest)
	return nil
}
