// Command release builds what is published: 'release image' and 'release dist'. It needs only Go,
// and the same checkout gives the same bytes.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/understudy/understudy/test/gobuild"
)

// release is one version of the checkout, for some platforms.
type release struct {
	// root is the checkout, and out the folder that receives the results.
	root, out string
	version   string
	binaries  []binary
}

func main() {
	log.SetFlags(0)
	if err := run(context.Background(), os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, args []string) error {
	if len(args) == 0 || args[0] != "image" && args[0] != "dist" {
		return errors.New("usage: release image|dist [flags]")
	}
	root, err := gobuild.Path()
	if err != nil {
		return err
	}
	r := release{root: root}
	flags := flag.NewFlagSet(args[0], flag.ExitOnError)
	flags.StringVar(&r.version, "version", "devel", "what the binary reports, and the image's default tag")
	flags.StringVar(&r.out, "out", filepath.Join(root, "dist"), "the `folder` to write to")
	var destination string
	platforms := "linux/amd64,linux/arm64"
	if args[0] == "image" {
		flags.StringVar(&destination, "push", "", "a `repository[:tag]` to push to, with Docker's credentials")
	} else {
		platforms += ",darwin/amd64,darwin/arm64"
	}
	flags.StringVar(&platforms, "platforms", platforms, "the systems to build for")
	if err := flags.Parse(args[1:]); err != nil {
		return err
	}

	if r.binaries, err = compile(ctx, root, r.version, platforms); err != nil {
		return err
	}
	if err := os.MkdirAll(r.out, 0o755); err != nil {
		return err
	}
	if args[0] == "dist" {
		return r.writeArchives()
	}
	index, err := r.image(ctx)
	if err != nil {
		return fmt.Errorf("assembling the image: %w", err)
	}
	if err := r.writeLayout(index); err != nil || destination == "" {
		return err
	}
	return r.push(ctx, index, destination)
}
