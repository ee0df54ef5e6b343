package model

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/test/controlplane"
	"github.com/understudy/understudy/test/harness"
)

const (
	// patience bounds every wait for the controller. Only a test that fails uses it up.
	patience = 90 * time.Second
	roleName = "model"
)

var (
	modes     = []harness.Mode{harness.BesideKyverno, harness.Standalone}
	lostLease = regexp.MustCompile(`(?i)lost the lease`)
)

// stage is a cluster whose controller reaches the API server through a proxy.
type stage struct {
	*harness.Cluster
	mode  harness.Mode
	proxy *proxy
	// identity is the controller's own account, through the proxy.
	identity *rest.Config
	options  harness.ControllerOptions
	// controller is replaced from one goroutine at a time.
	controller *harness.Controller
	replicas   int
	// gate is held for reading during a step, and for writing by a fault that no step may overlap.
	gate sync.RWMutex
}

// newStage starts a cluster and its controller. retryPeriod is a sixth of the Lease's duration.
func newStage(t *testing.T, mode harness.Mode, retryPeriod time.Duration) *stage {
	t.Helper()
	ctx := t.Context()
	cluster, err := harness.Start(ctx, harness.Options{
		Audit: true, Controllers: []string{controlplane.RoleAggregation},
	})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, cluster.Stop()) })
	s := &stage{Cluster: cluster, mode: mode}
	t.Cleanup(func() { s.keepLogs(t) })
	require.NoError(t, s.furnish(ctx))

	s.proxy, err = startProxy(cluster.AdminConfig())
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.proxy.close()) })
	account, err := cluster.ServiceAccountConfig(ctx, harness.Namespace, harness.ServiceAccount)
	require.NoError(t, err)
	s.identity = s.proxy.via(account)
	kubeconfig, err := cluster.WriteKubeconfig("proxied", s.identity)
	require.NoError(t, err)
	s.options = harness.ControllerOptions{
		Mode: mode, Kubeconfig: kubeconfig,
		Args: []string{"--watchTimeout=3s", "--leaderElectionRetryPeriod=" + retryPeriod.String()},
	}
	require.NoError(t, s.start(ctx))
	require.NoError(t, s.controller.AwaitLeader(ctx))
	return s
}

// keepLogs puts the controllers' logs of a failed test where `go test -artifacts` keeps them.
func (s *stage) keepLogs(t *testing.T) {
	for replica := 0; t.Failed() && replica <= s.replicas; replica++ {
		name := replicaName(replica) + ".log"
		if log, err := os.ReadFile(filepath.Join(s.Dir, name)); err == nil {
			assert.NoError(t, os.WriteFile(filepath.Join(t.ArtifactDir(), name), log, 0o600))
		}
	}
}

func replicaName(n int) string { return fmt.Sprint("replica-", n) }

// inEachMode runs a subtest for each way to run, all at once whatever -parallel says: they mostly wait.
func inEachMode(t *testing.T, modes []harness.Mode, test func(t *testing.T, mode harness.Mode)) {
	t.Helper()
	var group sync.WaitGroup
	for _, mode := range modes {
		group.Go(func() { t.Run(string(mode), func(t *testing.T) { test(t, mode) }) })
	}
	group.Wait()
}

// furnish adds the kinds, namespaces and rights that histories use.
func (s *stage) furnish(ctx context.Context) error {
	errs := []error{s.Install(ctx, s.mode), s.define(ctx, widgets), s.define(ctx, gadgets)}
	names := []string{triggerNamespace, sourceNamespace}
	for unit := range policyCount * triggerCount {
		names = append(names, targetNamespace(unit/triggerCount, unit%triggerCount))
	}
	for _, name := range names {
		_, err := s.CreateNamespace(ctx, name, nil)
		errs = append(errs, err)
	}
	// The role is bound directly, because aggregation can lag for long after the API server restarts.
	_, err := s.Apply(ctx, fmt.Sprintf(`
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: %[1]s}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: %[1]s}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: %[1]s}
subjects: [{kind: ServiceAccount, namespace: %s, name: %s}]`, roleName, harness.Namespace, harness.ServiceAccount))
	return errors.Join(append(errs, err, s.grantAllBut(ctx, secrets))...)
}

func (s *stage) define(ctx context.Context, k kind) error {
	if err := s.InstallKinds(ctx, api.Kind{Group: k.group, Version: "v1", Name: k.name, Plural: k.plural, Namespaced: true}); err != nil {
		return err
	}
	return harness.Await(ctx, patience, func(ctx context.Context) error {
		_, err := s.Dynamic.Resource(k.resource()).List(ctx, metav1.ListOptions{Limit: 1})
		return err
	})
}

// undefine removes a CRD, and with it the objects of its kind.
func (s *stage) undefine(ctx context.Context, k kind) error {
	at := address{definitions, "", k.plural + "." + k.group}
	if err := s.delete(ctx, at); err != nil {
		return err
	}
	return s.AwaitGone(ctx, patience, definitions.apiVersion(), definitions.name, "", at.name)
}

// grantedKinds are those for which the shipped roles give no rights.
var grantedKinds = []kind{secrets, gadgets, widgets}

// grantAllBut gives the controller every right on grantedKinds, except for some verbs on one of them.
func (s *stage) grantAllBut(ctx context.Context, limited kind, verbs ...string) error {
	role := &rbacv1.ClusterRole{Name: roleName}
	for _, k := range grantedKinds {
		rule := harness.Rule(k.group, k.plural)
		rule.Verbs = slices.DeleteFunc(rule.Verbs, func(verb string) bool { return k == limited && slices.Contains(verbs, verb) })
		if len(rule.Verbs) > 0 {
			role.Rules = append(role.Rules, rule)
		}
	}
	if _, err := s.Client.RbacV1().ClusterRoles().Update(ctx, role, metav1.UpdateOptions{}); err != nil {
		return err
	}
	for _, verb := range harness.Rule(limited.group, limited.plural).Verbs {
		access := authorizationv1.ResourceAttributes{Verb: verb, Group: limited.group, Resource: limited.plural}
		if err := s.AwaitAccess(ctx, harness.User, access, !slices.Contains(verbs, verb)); err != nil {
			return err
		}
	}
	return nil
}

// start runs the controller of the current replica, without waiting for it.
func (s *stage) start(ctx context.Context) error {
	s.options.Name = replicaName(s.replicas)
	controller, err := s.StartController(ctx, s.options)
	if err == nil {
		s.controller = controller
	}
	return err
}

// supervise restarts a controller that has ended because it lost the Lease, as a kubelet does. Any
// other end is an error.
func (s *stage) supervise(ctx context.Context) error {
	select {
	case <-s.controller.Done():
	default:
		return nil
	}
	if err := checkEnd(s.controller); err != nil {
		return err
	}
	return s.start(ctx)
}

// checkEnd returns an error unless a controller that has ended did so over its Lease.
func checkEnd(controller *harness.Controller) error {
	if lostLease.MatchString(controller.Output()) {
		return nil
	}
	return errors.Join(errors.New("the controller ended by itself"), controller.Wait())
}

// checkWell returns an error unless the controller leads, is ready, has fresh watches and empty queues.
func (s *stage) checkWell(ctx context.Context) error {
	if _, err := harness.Fetch(ctx, s.controller.MetricsURL+"/readyz"); err != nil {
		return err
	}
	metrics, err := s.controller.Metrics(ctx)
	if err != nil {
		return err
	}
	for name, want := range map[string]float64{"understudy_leader": 1, "understudy_watch_stale_seconds": 0, "understudy_queue_depth": 0} {
		if metrics[name] == nil || metrics.Sum(name) != want {
			return fmt.Errorf("%s should be %v: %v", name, want, metrics[name].GetMetric())
		}
	}
	return nil
}
