package e2e

import (
	"encoding/json"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/understudy/understudy/test/harness"
)

func TestTheBinaryExplainsItself(t *testing.T) {
	t.Parallel()
	binary, err := harness.Binary()
	require.NoError(t, err)
	run := func(args ...string) (string, error) {
		// Should the flags be taken, there is no cluster to reach.
		output, err := exec.CommandContext(t.Context(), binary, append(args, "--kubeconfig="+t.TempDir()+"/absent")...).CombinedOutput()
		return string(output), err
	}

	output, err := run("--version")
	require.NoError(t, err)
	assert.Regexp(t, `v\d+\.\d+|dev`, output)

	for _, flag := range []string{"--nonesuch", "--controllers=generate,nonesuch"} {
		output, err = run(flag)
		require.Error(t, err)
		assert.Contains(t, output, "nonesuch")
	}
}

func TestKyvernosFlagsAreAcceptedAndEveryLogLineIsJSON(t *testing.T) {
	s := private(t, harness.BesideKyverno)
	s.start(strings.Fields(`
		--disableMetrics=false --otelConfig=prometheus --resyncPeriod=15m --enableConfigMapCaching=true
		--controllerRuntimeMetricsAddress=0 --enableDeferredLoading=true --maxAPICallResponseLength=2000000
		--apiCallTimeout=30s --maxGlobalContextEntries=0 --loggingFormat=json --v=2 -v=4
		--omitEvents=PolicyApplied,PolicySkipped --enablePolicyException=false --exceptionNamespace=
		--enableReporting= --allowedResults=pass,fail --imagePullSecrets= --enableTracing=false --tracingPort=4317
		--metricsKeyAlgorithm=RSA -genWorkers=10 --maxQueuedEvents=1000 --maxBackgroundReports=10000
		--clientRateLimitQPS=300 --clientRateLimitBurst=300 --eventsRateLimitQPS=1000 --eventsRateLimitBurst=2000
		--crdWatcher=false --autoMemLimitEnabled=true --autoMemLimitRatio=0.9
		--allowInsecureRegistry=false --protectManagedResources=false --dumpPayload=false --cleanupServerPort=9443
		--webhookServerPort=9443 --caSecretName=ca --tlsSecretName=tls --servicePort=443 --ttlReconciliationInterval=1m`)...)
	s.mirror(synchronized)
	trigger, target := s.mirrored("a")
	trigger.delete()
	target.awaitGone()
	for _, url := range []string{s.controller.MetricsURL + "/healthz", s.controller.MetricsURL + "/readyz", s.controller.ProfileURL + "/debug/pprof/heap"} {
		_, err := harness.Fetch(s.ctx, url)
		require.NoError(t, err)
	}
	controller := s.controller

	s.stop()

	deletionLogged := false
	for line := range strings.Lines(controller.Output()) {
		assert.True(t, json.Valid([]byte(line)), line)
		deletionLogged = deletionLogged || s.mentions(line, "delet", "$id", "a-out", "reason") == nil
	}
	assert.Equal(t, 1, strings.Count(controller.Output(), "controllerRuntimeMetricsAddress"), "a flag without effect is logged once")
	assert.True(t, deletionLogged, "a deletion is logged with its reason")
}

func TestAKubeconfigIsAllThatItNeedsAndCleanupIsOffByDefault(t *testing.T) {
	s := private(t, harness.BesideKyverno)
	expired := s.configMap("expired").with(ttl("0s"))
	s.controller = s.launch(harness.ControllerOptions{Args: []string{longLease}, Env: []string{
		"KYVERNO_NAMESPACE=", "KYVERNO_POD_NAME=", "KYVERNO_SERVICEACCOUNT_NAME=", "INIT_CONFIG=", "METRICS_CONFIG=",
	}})
	require.NoError(t, s.controller.AwaitLeader(s.ctx))
	s.mirror()

	s.mirrored("a")

	s.settle()
	expired.assertExists()
}

func TestWithCleanupAloneItStandsInForTheCleanupController(t *testing.T) {
	s := private(t, harness.WithCleanup)
	const name = "kyverno-cleanup-controller"
	require.NoError(t, s.cluster.Grant(s.ctx, s.id, harness.Rule("coordination.k8s.io", "leases")))
	t.Cleanup(func() { assert.NoError(t, s.cluster.Revoke(s.ctx, s.id)) })
	lease := s.lease()
	lease.name = name
	t.Cleanup(lease.discard)
	s.mirror()
	s.trigger("a", "data: {k: v}")

	s.start("--controllers=cleanup")

	s.configMap("expiring").with(ttl("2s")).awaitGone()
	lease.assertHas("spec: {holderIdentity: understudy-0}")
	s.lease().assertAbsent()
	s.configMap("a-out").assertAbsent()
	s.requests[0].assertHas("status: {state: Pending}")
}

func TestTheLeaseIsHandedOverOnShutdownAndLosingItEndsTheProcess(t *testing.T) {
	s := private(t, harness.BesideKyverno)
	s.start()
	s.lease().assertHas("spec: {holderIdentity: understudy-0}")
	standby := s.launch(harness.ControllerOptions{Name: "understudy-1", Args: []string{"--leaderElectionRetryPeriod=4s"}})
	require.NoError(t, standby.AwaitReady(s.ctx))
	s.mirror(synchronized)
	s.mirrored("a")
	idle, err := standby.Metrics(s.ctx)
	require.NoError(t, err)
	assert.Zero(t, idle.Sum("understudy_leader")+idle.Sum("understudy_outcomes_total"))

	s.stop()

	assert.NotEqual(t, "understudy-0", field(s.lease().get(), "spec", "holderIdentity"), "the Lease is released")
	s.controller = standby
	s.mirrored("b")
	s.lease().assertHas("spec: {holderIdentity: understudy-1}")

	s.lease().patch("spec: {holderIdentity: someone-else, leaseDurationSeconds: 3600}")

	select {
	case <-standby.Done():
		require.Error(t, standby.Wait())
		s.lease().assertHas("spec: {holderIdentity: someone-else}")
	case <-time.After(*patience):
		t.Fatal("the process outlived its Lease")
	}
}
