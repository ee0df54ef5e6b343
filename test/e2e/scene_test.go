package e2e

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/understudy/understudy/test/controlplane"
	"github.com/understudy/understudy/test/harness"
)

// quiet outlasts the pauses that the controller makes on purpose before it acts.
const quiet = time.Second

var sceneCount atomic.Int32

// scene is one test's share of a cluster. It has a namespace named id.
type scene struct {
	*testing.T
	// ctx outlives the test, for the sake of its clean-up.
	ctx     context.Context
	id      string
	mode    harness.Mode
	cluster *harness.Cluster
	// controller is nil while it is down.
	controller *harness.Controller
	// cel makes mirror write a GeneratingPolicy.
	cel bool
	// leaveSeat lets another test in, ahead of a long wait.
	leaveSeat func()

	policies  []handle
	requests  []handle
	sentinels int
}

// beside and standalone share a running controller.
func beside(t *testing.T) *scene     { return newScene(t, besideSite, besideSite.mode) }
func standalone(t *testing.T) *scene { return newScene(t, standaloneSite, standaloneSite.mode) }

// private has a cluster to itself, on which no controller has run yet.
func private(t *testing.T, mode harness.Mode) *scene { return newScene(t, privateSite, mode) }

func bothWays(t *testing.T, test func(*scene)) {
	t.Parallel()
	t.Run("beside Kyverno", func(t *testing.T) { test(beside(t)) })
	t.Run("standalone", func(t *testing.T) { test(standalone(t)) })
}

func privateBothWays(t *testing.T, test func(*scene)) {
	t.Parallel()
	t.Run("beside Kyverno", func(t *testing.T) { test(private(t, harness.WithCleanup)) })
	t.Run("standalone", func(t *testing.T) { test(private(t, harness.Standalone)) })
}

// bothFamilies runs a test of mirror's policy as a ClusterPolicy and as a GeneratingPolicy, both ways.
func bothFamilies(t *testing.T, test func(*scene)) {
	t.Parallel()
	t.Run("classic", func(t *testing.T) { bothWays(t, test) })
	t.Run("CEL", func(t *testing.T) { bothWays(t, func(s *scene) { s.cel = true; test(s) }) })
}

// eachCase runs every row of a table both ways.
func eachCase[Case any](t *testing.T, cases map[string]Case, test func(*scene, Case)) {
	t.Parallel()
	for name, row := range cases {
		t.Run(name, func(t *testing.T) { bothWays(t, func(s *scene) { test(s, row) }) })
	}
}

func newScene(t *testing.T, at *site, mode harness.Mode) *scene {
	t.Parallel()
	require.NoError(t, at.open())
	at.seats <- struct{}{}
	s := &scene{
		T: t, ctx: context.WithoutCancel(t.Context()), id: fmt.Sprintf("case%04d", sceneCount.Add(1)),
		mode: mode, cluster: at.cluster, controller: at.controller, leaveSeat: sync.OnceFunc(func() { <-at.seats }),
	}
	t.Cleanup(s.leaveSeat)
	t.Cleanup(func() {
		if t.Failed() {
			s.explain()
		}
		leftovers := slices.Concat(s.policies, s.requests)
		if at == privateSite {
			s.kill()
			leftovers = append(leftovers, s.lease(), s.configMap("understudy-state").in(harness.Namespace))
		}
		for _, leftover := range leftovers {
			leftover.discard()
		}
	})
	s.namespace("$id").create("")
	return s
}

// explain logs what the controller has said about the scene.
func (s *scene) explain() {
	if s.controller == nil {
		return
	}
	var lines []string
	for line := range strings.Lines(s.controller.Output()) {
		if strings.Contains(line, s.id) {
			lines = append(lines, line)
		}
	}
	s.Logf("the controller's log of %s ends:\n%s", s.id, strings.Join(lines[max(0, len(lines)-12):], ""))
}

// start starts a private scene's controller and waits until it leads.
func (s *scene) start(args ...string) {
	s.Helper()
	s.controller = s.launch(harness.ControllerOptions{Args: append([]string{longLease}, args...)})
	require.NoError(s, s.controller.AwaitLeader(s.ctx))
}

// launch starts a replica that ends with the test.
func (s *scene) launch(options harness.ControllerOptions) *harness.Controller {
	s.Helper()
	options.Mode = s.mode
	controller, err := s.cluster.StartController(s.ctx, options)
	require.NoError(s, err)
	s.Cleanup(controller.Kill)
	return controller
}

func (s *scene) stop() {
	s.Helper()
	require.NoError(s, s.controller.Stop())
	s.controller = nil
}

func (s *scene) kill() {
	if s.controller != nil {
		s.controller.Kill()
		s.controller = nil
	}
}

// eventually repeats a check until it passes.
func (s *scene) eventually(check func() error) {
	s.Helper()
	if s.controller == nil {
		require.NoError(s, harness.Await(s.ctx, *patience, func(context.Context) error { return check() }))
		return
	}
	ctx, cancel := context.WithCancelCause(s.ctx)
	defer cancel(nil)
	require.NoError(s, harness.Await(ctx, *patience, func(context.Context) error {
		select {
		case <-s.controller.Done():
			cancel(fmt.Errorf("the controller has ended: %w", s.controller.Wait()))
		default:
		}
		return check()
	}))
}

// settle comes before an assertion that nothing has happened. It waits until the controller has served
// a trigger that is newer than all that the test has done, and then a little longer.
func (s *scene) settle() {
	s.Helper()
	s.sentinels++
	name := fmt.Sprint("s", strings.TrimPrefix(s.id, "case"), "-", s.sentinels)
	created := s.configMap(name).in("sentinel").create("metadata: {labels: {trigger: sentinel}}")
	if s.mode != harness.Standalone {
		s.submit(harness.Created(created).Generate("sentinel", "echo"))
	}
	s.configMap(name + "-out").in("sentinel").awaitExists()
	time.Sleep(quiet)
}

// nextSecond makes what follows newer than what came before, as timestamps have no fractions.
func nextSecond() { time.Sleep(time.Until(time.Now().Truncate(time.Second).Add(time.Second))) }

// watchCalls returns a function that lists the controller's calls since this one whose URI has the scene's id.
func (s *scene) watchCalls() func() []controlplane.Request {
	s.Helper()
	mark, err := s.cluster.AuditMark()
	require.NoError(s, err)
	return func() []controlplane.Request {
		requests, err := s.cluster.Requests(harness.User, mark)
		require.NoError(s, err)
		return slices.DeleteFunc(requests, func(r controlplane.Request) bool { return !strings.Contains(r.URI, s.id) })
	}
}

// watchWrites returns a function that lists the controller's writes since this call to objects whose
// name or namespace has the scene's id. Events and reports are left out.
func (s *scene) watchWrites() func() []controlplane.Request {
	s.Helper()
	calls := s.watchCalls()
	return func() (writes []controlplane.Request) {
		for _, r := range calls() {
			if r.IsWrite() && r.Resource != "events" && r.Resource != "ephemeralreports" {
				writes = append(writes, r)
			}
		}
		return writes
	}
}

// assertAtRest checks that the controller has stopped writing to the scene's objects.
func (s *scene) assertAtRest() {
	s.Helper()
	s.settle()
	writes := s.watchWrites()
	s.settle()
	assert.Empty(s, writes())
}

// assertOneWrite checks that, once things are quiet, the writes have one to a resource.
func (s *scene) assertOneWrite(writes func() []controlplane.Request, resource string) {
	s.Helper()
	s.settle()
	assert.Len(s, slices.DeleteFunc(writes(), func(r controlplane.Request) bool { return r.Resource != resource }), 1)
}

// awaitMetric waits until the series with these labels add up to at least a value.
func (s *scene) awaitMetric(least float64, name string, labels ...string) {
	s.Helper()
	s.eventually(func() error {
		if got := s.metric(name, labels...); got < least {
			return fmt.Errorf("%s%v is %v, not %v", name, labels, got, least)
		}
		return nil
	})
}

func (s *scene) metric(name string, labels ...string) float64 {
	s.Helper()
	metrics, err := s.controller.Metrics(s.ctx)
	require.NoError(s, err)
	return metrics.Sum(name, strings.Fields(s.expand(strings.Join(labels, " ")))...)
}
