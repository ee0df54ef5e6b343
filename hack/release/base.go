package main

import (
	"archive/zip"
	"context"
	"encoding/pem"
	"path/filepath"

	"golang.org/x/crypto/x509roots/fallback/bundle"

	"github.com/understudy/understudy/test/gobuild"
)

// baseFiles are all that the image has besides the controller. They come from a pinned module and
// from the Go toolchain, so nothing of the building machine's gets in.
func (r release) baseFiles(ctx context.Context) (tree, error) {
	license, err := r.license()
	if err != nil {
		return nil, err
	}
	files := tree{
		"LICENSE":                           license,
		"etc/passwd":                        {[]byte("nobody:x:65534:65534:nobody:/:/sbin/nologin\n"), readable},
		"etc/group":                         {[]byte("nobody:x:65534:\n"), readable},
		"etc/ssl/certs/ca-certificates.crt": {certificateRoots(), readable},
	}

	goroot, err := gobuild.Go(ctx, r.root, "env", "GOROOT")
	if err != nil {
		return nil, err
	}
	zones, err := zip.OpenReader(filepath.Join(goroot, "lib", "time", "zoneinfo.zip"))
	if err != nil {
		return nil, err
	}
	defer zones.Close()
	return files, files.add("usr/share/zoneinfo", zones)
}

// certificateRoots are Mozilla's, less those that it trusts only up to a date, which PEM cannot say.
func certificateRoots() []byte {
	var roots []byte
	for root := range bundle.Roots() {
		if root.Constraint == nil {
			roots = append(roots, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return roots
}
