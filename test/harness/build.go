package harness

import (
	"context"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"

	"github.com/understudy/understudy/test/gobuild"
)

// binaryVariable names a ready controller, which spares the build.
const binaryVariable = "UNDERSTUDY_BINARY"

// Binary is the controller that StartController runs by default: $UNDERSTUDY_BINARY, or else one
// built from the checkout, with the race detector if this process has it.
var Binary = sync.OnceValues(func() (string, error) {
	if path := os.Getenv(binaryVariable); path != "" {
		return filepath.Abs(path)
	}
	info, ok := debug.ReadBuildInfo()
	return build(context.Background(), ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}))
})

// build builds the controller under bin/test and returns its path.
func build(ctx context.Context, race bool) (string, error) {
	root, err := gobuild.Path()
	if err != nil {
		return "", err
	}
	path, args := filepath.Join(root, "bin", "test", "background"), []string{"build"}
	if race {
		path, args = path+"-race", append(args, "-race")
	}
	return path, gobuild.Exclusively(filepath.Dir(path), func() error {
		_, err := gobuild.Go(ctx, root, append(args, "-o", path, "./cmd/background")...)
		return err
	})
}
