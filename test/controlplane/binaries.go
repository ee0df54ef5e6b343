package controlplane

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/understudy/understudy/test/gobuild"
)

// assetsVariable names a folder of ready binaries, as it does for envtest.
const assetsVariable = "KUBEBUILDER_ASSETS"

// Binaries are the paths of the control plane's programs.
type Binaries struct {
	Etcd, APIServer, ControllerManager string
}

// FindBinaries returns the programs in $KUBEBUILDER_ASSETS if that is set, and otherwise the pinned
// ones, which it builds on first use. envtest's bundles have no kube-controller-manager, so that
// one alone may be missing from the folder.
func FindBinaries(ctx context.Context) (Binaries, error) {
	var binaries Binaries
	assets := os.Getenv(assetsVariable)
	for _, program := range []struct {
		path      *string
		name, pkg string
		optional  bool
	}{
		{&binaries.Etcd, "etcd", "go.etcd.io/etcd/server/v3", false},
		{&binaries.APIServer, "kube-apiserver", "k8s.io/kubernetes/cmd/kube-apiserver", false},
		{&binaries.ControllerManager, "kube-controller-manager", "k8s.io/kubernetes/cmd/kube-controller-manager", true},
	} {
		if assets != "" {
			*program.path = filepath.Join(assets, program.name)
			_, err := os.Stat(*program.path)
			if err == nil {
				continue
			}
			if !program.optional {
				return Binaries{}, fmt.Errorf("%s: %w", assetsVariable, err)
			}
		}
		var err error
		if *program.path, err = pinned(ctx, program.name, program.pkg); err != nil {
			return Binaries{}, fmt.Errorf("building %s: %w", program.name, err)
		}
	}
	return binaries, nil
}

// pinned returns a program from the cache, after building it if need be.
func pinned(ctx context.Context, name, pkg string) (string, error) {
	module, err := gobuild.Path("test", "controlplane", "binaries")
	if err != nil {
		return "", err
	}
	dir, err := cacheDir(module)
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, name)
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	return path, gobuild.Exclusively(dir, func() error {
		if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		fmt.Fprintf(os.Stderr, "Building %s into %s. This happens once and can take several minutes.\n", name, dir)
		version, err := gobuild.Go(ctx, module, "list", "-m", "-f", "{{.Version}}", "k8s.io/kubernetes")
		if err != nil {
			return err
		}
		// An interrupted build must not leave something that looks finished.
		partial := path + ".partial"
		if _, err := gobuild.Go(ctx, module, "build", "-ldflags", linkerFlags(version), "-o", partial, pkg); err != nil {
			return err
		}
		return os.Rename(partial, path)
	})
}

func cacheDir(module string) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	sums, err := os.ReadFile(filepath.Join(module, "go.sum"))
	if err != nil {
		return "", err
	}
	digest := sha256.Sum256(sums)
	return filepath.Join(cache, "understudy", fmt.Sprintf("controlplane-%s-%s-%x", runtime.GOOS, runtime.GOARCH, digest[:6])), nil
}

// linkerFlags stamp the version, which the servers report and choose their feature gates by.
func linkerFlags(version string) string {
	major, rest, _ := strings.Cut(strings.TrimPrefix(version, "v"), ".")
	minor, _, _ := strings.Cut(rest, ".")
	return fmt.Sprintf("-s -w -X %[1]s.gitVersion=%[2]s -X %[1]s.gitMajor=%[3]s -X %[1]s.gitMinor=%[4]s",
		"k8s.io/component-base/version", version, major, minor)
}
