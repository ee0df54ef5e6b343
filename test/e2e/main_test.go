package e2e

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/test/harness"
)

var patience = flag.Duration("patience", 2*time.Minute, "how long to wait for something that should happen")

const (
	// scopedToken is what the shared controllers send to services.
	scopedToken = "token-for-services"
	// longLease keeps a controller leading through a stall of a busy machine.
	longLease = "--leaderElectionRetryPeriod=15s"
	// sharedSeats is how many tests use one shared controller at a time.
	sharedSeats = 8

	fixtures = `
apiVersion: v1
kind: ConfigMap
metadata: {name: kyverno, namespace: kyverno}
data: {resourceFilters: "[ConfigMap,*,filtered*]"}
---
apiVersion: v1
kind: Namespace
metadata: {name: sentinel}
---
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: sentinel, labels: {reports.kyverno.io/disabled: "true"}}
spec:
  rules:
  - name: echo
    match: {any: [{resources: {kinds: [ConfigMap], selector: {matchLabels: {trigger: sentinel}}}}]}
    generate: {apiVersion: v1, kind: ConfigMap, namespace: sentinel, name: "{{ request.object.metadata.name }}-out", data: {data: {k: v}}}`
)

// site is a cluster that starts when a test first needs it.
type site struct {
	// mode is empty where each test starts its own controller.
	mode  harness.Mode
	seats chan struct{}

	once       sync.Once
	err        error
	cluster    *harness.Cluster
	controller *harness.Controller
}

var (
	besideSite     = &site{mode: harness.WithCleanup, seats: make(chan struct{}, sharedSeats)}
	standaloneSite = &site{mode: harness.Standalone, seats: make(chan struct{}, sharedSeats)}
	privateSite    = &site{seats: make(chan struct{}, 1)}
)

func TestMain(m *testing.M) {
	// The sites' seats bound the load. Tests that wait for one must not hold up those of another site.
	if err := flag.Set("test.parallel", "1000"); err != nil {
		panic(err)
	}
	code := m.Run()
	if err := errors.Join(besideSite.close(), standaloneSite.close(), privateSite.close()); err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

func (s *site) open() error {
	s.once.Do(func() { s.err = s.start(context.Background()) })
	return s.err
}

func (s *site) start(ctx context.Context) (err error) {
	if s.cluster, err = harness.Start(ctx, harness.Options{Audit: true, Reports: true}); err != nil {
		return err
	}
	if err := s.cluster.InstallKinds(ctx,
		api.Kind{Group: "example.com", Version: "v1", Name: "Widget", Plural: "widgets", Namespaced: true},
		api.Kind{Group: "example.com", Version: "v1", Name: "Gadget", Plural: "gadgets"},
	); err != nil {
		return err
	}
	if err := s.cluster.Grant(ctx, "e2e",
		harness.Rule("", "secrets"), harness.Rule("", "services"), harness.Rule("", "namespaces"),
		harness.Rule("apps", "deployments"), harness.Rule("apps", "deployments/scale"),
		harness.Rule("example.com", "widgets"), harness.Rule("example.com", "gadgets"),
	); err != nil {
		return err
	}
	if _, err := s.cluster.Apply(ctx, fixtures); err != nil || s.mode == "" {
		return err
	}

	token := filepath.Join(s.cluster.Dir, "scoped-token")
	if err := os.WriteFile(token, []byte(scopedToken), 0o600); err != nil {
		return err
	}
	s.controller, err = s.cluster.StartController(ctx, harness.ControllerOptions{
		Mode: s.mode,
		Args: []string{
			"--v=4", "--enablePolicyException=true", "--exceptionNamespace=*", "--enableReporting=generate,mutateExisting",
			"--httpBlocklist=", "--ttlReconciliationInterval=3s", longLease,
		},
		Env: []string{"KYVERNO_SCOPED_TOKEN_PATH=" + token, "DOCKER_CONFIG=" + s.cluster.Dir},
	})
	if err != nil {
		return err
	}
	return s.controller.AwaitLeader(ctx)
}

func (s *site) close() (err error) {
	if s.controller != nil {
		err = s.controller.Stop()
	}
	if s.cluster != nil {
		err = errors.Join(err, s.cluster.Stop())
	}
	return err
}
