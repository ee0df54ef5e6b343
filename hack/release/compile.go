package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

const program = "background"

// binary is the controller, compiled for one platform.
type binary struct {
	os, arch string
	content  []byte
}

// compile builds a static binary for each os/arch in a list with commas.
func compile(ctx context.Context, root, version, platforms string) ([]binary, error) {
	scratch, err := os.MkdirTemp("", "understudy-release-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	path := filepath.Join(scratch, program)

	var binaries []binary
	for platform := range strings.SplitSeq(platforms, ",") {
		goos, goarch, found := strings.Cut(platform, "/")
		if !found {
			return nil, fmt.Errorf("platform %q is not of the form os/arch", platform)
		}
		log.Printf("Compiling %s for %s", version, platform)
		build := exec.CommandContext(ctx, "go", "build", "-trimpath", "-ldflags=-s -w -X main.version="+version, "-o", path, "./cmd/"+program)
		build.Dir, build.Stderr = root, os.Stderr
		build.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS="+goos, "GOARCH="+goarch)
		if err := build.Run(); err != nil {
			return nil, fmt.Errorf("compiling for %s: %w", platform, err)
		}
		content, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		binaries = append(binaries, binary{os: goos, arch: goarch, content: content})
	}
	return binaries, nil
}
