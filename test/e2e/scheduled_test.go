package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"

	"github.com/understudy/understudy/test/harness"
)

const (
	often = "\nschedule: '@every 2s'\n"

	classicDone = `conditions: {all: [{key: "{{ target.data.state }}", operator: Equals, value: done}]}`
	celDone     = `conditions: [{name: done, expression: "object.data.state == 'done'"}]`
)

// scheduledKind is a kind that deletes on a schedule, with a condition that holds for finished objects.
type scheduledKind struct{ kind, done, deletions string }

var scheduledKinds = map[string]scheduledKind{
	"ClusterCleanupPolicy":     {"ClusterCleanupPolicy", classicDone, "kyverno_cleanup_controller_deletedobjects_total"},
	"CleanupPolicy":            {"CleanupPolicy", classicDone, "kyverno_cleanup_controller_deletedobjects_total"},
	"DeletingPolicy":           {"DeletingPolicy", celDone, "kyverno_deleting_controller_deletedobjects_total"},
	"NamespacedDeletingPolicy": {"NamespacedDeletingPolicy", celDone, "kyverno_deleting_controller_deletedobjects_total"},
}

func TestAScheduledPolicyDeletesWhatItSelectsAndNothingElse(t *testing.T) {
	eachCase(t, scheduledKinds, func(s *scene, row scheduledKind) {
		const done = "data: {state: done}"
		s.namespace("$id-other").create("")
		doomed, foreign := s.trigger("doomed", done), s.configMap("foreign").in("$id-other").asTrigger(done)
		spared := []handle{
			s.trigger("busy", "data: {state: busy}"),
			s.configMap("unlabelled").with(done),
			s.trigger("filtered", done),
			s.trigger("kept", `metadata: {annotations: {understudy/keep: "true"}}, `+done),
		}

		policy := s.install(row.kind, often+row.done)

		doomed.awaitGone()
		policy.awaitRunAfter(time.Now())
		if policy.namespace == "" {
			foreign.assertAbsent()
		} else {
			foreign.assertExists()
		}
		for _, object := range spared {
			object.assertExists()
		}
		s.awaitMetric(1, row.deletions, "policy_name=$id")
	})
}

func TestAScheduleSurvivesAnErrorOnOneCandidate(t *testing.T) {
	eachCase(t, scheduledKinds, func(s *scene, row scheduledKind) {
		broken := s.trigger("a-broken", "data: {k: v}")
		policy := s.install(row.kind, often+row.done)
		policy.awaitWarning("state")

		for i := range 2 {
			s.trigger(fmt.Sprint("done-", i), "data: {state: done}").awaitGone()
		}

		broken.assertExists()
	})
}

func TestNothingIsDeletedBeforeItsSlotOrWhilePaused(t *testing.T) {
	bothWays(t, func(s *scene) {
		candidate := s.trigger("a", "")
		s.install("DeletingPolicy", `schedule: "0 0 1 1 * 2099"`)
		s.install("NamespacedDeletingPolicy", `schedule: "0 0 1 1 * 2001"`)
		paused := s.install("ClusterCleanupPolicy", `schedule: "@every 24h"`)
		paused.patch(`metadata: {labels: {understudy/paused: "true"}}, spec: {schedule: "@every 1s"}`)

		s.settle()
		s.settle()
		candidate.assertExists()

		paused.patch("metadata: {labels: {understudy/paused: null}}")
		candidate.awaitGone()
	})
}

func TestCleanupContextIsLoadedForEachCandidate(t *testing.T) {
	bothWays(t, func(s *scene) {
		for name, state := range map[string]string{"a": "done", "b": "busy", "c": "done"} {
			s.widget(name).create("spec: {state: " + state + "}")
			s.trigger(name, "")
		}

		s.install("CleanupPolicy", often+`
context: [{name: state, apiCall: {urlPath: "/apis/example.com/v1/namespaces/$id/widgets/{{ target.metadata.name }}", jmesPath: spec.state}}]
conditions: {all: [{key: "{{ state }}", operator: Equals, value: done}]}`).awaitRunAfter(time.Now())

		s.configMap("a").awaitGone()
		s.configMap("c").awaitGone()
		s.configMap("b").assertExists()
	})
}

func TestASelectorOrAnExclusionOnlyEverNarrowsWhatIsDeleted(t *testing.T) {
	bothWays(t, func(s *scene) {
		plain, doomed, excluded := s.tenant("plain"), s.trigger("doomed", ""), s.trigger("excluded", "")
		since := time.Now()

		cleanup := s.install("ClusterCleanupPolicy", often+`
match: {any: [{resources: {kinds: [Namespace], selector: $ours, namespaceSelector: {matchLabels: {tier: gold}}}}]}`)
		deleting := s.install("DeletingPolicy", often+`
matchConstraints:
  objectSelector: $ours
  resourceRules: [`+configMapRule+`]
  excludeResourceRules: [{apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: [DELETE], resourceNames: [excluded]}]`)

		cleanup.awaitRunAfter(since)
		deleting.awaitRunAfter(since)
		doomed.awaitGone()
		plain.assertHas("metadata: {deletionTimestamp: null}")
		excluded.assertExists()
	})
}

func TestAScheduledDeletionUsesThePolicysPropagation(t *testing.T) {
	bothWays(t, func(s *scene) {
		owner := s.trigger("owner", "")
		dependent := s.dependentOf(owner)

		s.install("DeletingPolicy", often+"deletionPropagationPolicy: Orphan")

		owner.awaitGone()
		dependent.await("metadata: {ownerReferences: null}")
	})
}

func TestASlotMissedDuringDowntimeGivesOneRun(t *testing.T) {
	s := private(t, harness.WithCleanup)
	policy, missed := s.install("DeletingPolicy", often), s.trigger("missed", "")
	slot := policy.get().GetCreationTimestamp().UTC().Add(time.Second)
	policy.patch(`spec: {schedule: "TZ=UTC ` + slot.Format("5 4 15 2 1 * 2006") + `"}`)
	time.Sleep(time.Until(slot.Add(time.Second)))

	s.start()
	missed.awaitGone()
	ran := policy.awaitRunAfter(slot)
	s.stop()
	later := s.trigger("later", "")
	s.start()

	s.settle()
	later.assertExists()
	policy.assertUntouched(ran)
}

func TestNothingIsDeletedWhileWhatCouldSpareItMayNotBeRead(t *testing.T) {
	t.Parallel()
	const (
		settings   = `{apiGroups: [""], resources: [configmaps], resourceNames: [kyverno], verbs: [get, list, watch]}`
		exceptions = `{apiGroups: [policies.kyverno.io], resources: [policyexceptions], verbs: [get, list, watch]}`
		// Aggregation cannot take a right away, so the controller gets an account of its own.
		otherRights = `
rules:
- {apiGroups: [kyverno.io, coordination.k8s.io, events.k8s.io, example.com], resources: ["*"], verbs: ["*"]}
- apiGroups: [policies.kyverno.io]
  resources: [deletingpolicies, deletingpolicies/status, namespaceddeletingpolicies,
    generatingpolicies, namespacedgeneratingpolicies, mutatingpolicies, namespacedmutatingpolicies]
  verbs: ["*"]
- {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [configmaps], verbs: [create]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [understudy-state, kyverno-metrics], verbs: ["*"]}
- `
	)
	for resource, row := range map[string]struct{ held, withheld string }{
		"configmaps":       {exceptions, settings},
		"policyexceptions": {settings, exceptions},
	} {
		t.Run(resource, func(t *testing.T) {
			s := private(t, harness.WithCleanup)
			require.NoError(t, s.cluster.Install(s.ctx, s.mode))
			s.object("v1", "ServiceAccount", "limited").create("")
			grant := func(name, rules string) {
				const rbac = "rbac.authorization.k8s.io/v1"
				s.Cleanup(s.object(rbac, "ClusterRole", name).in("").with(rules).discard)
				s.Cleanup(s.object(rbac, "ClusterRoleBinding", name).in("").with(
					"roleRef: {kind: ClusterRole, name: " + name + "}, subjects: [{kind: ServiceAccount, namespace: $id, name: limited}]").discard)
			}
			grant("$id", otherRights+row.held)
			require.NoError(t, s.cluster.AwaitAccess(s.ctx, s.expand("system:serviceaccount:$id:limited"),
				authorizationv1.ResourceAttributes{Verb: "list", Resource: "namespaces"}, true))
			kubeconfig, err := s.cluster.ServiceAccountKubeconfig(s.ctx, s.id, "limited")
			require.NoError(t, err)
			s.controller = s.launch(harness.ControllerOptions{Kubeconfig: kubeconfig, Args: []string{longLease, "--enablePolicyException=true"}})
			require.NoError(t, s.controller.AwaitLeader(s.ctx))
			candidate := s.widget("a").asTrigger("")

			policy := s.install("DeletingPolicy", often+`
matchConstraints: {objectSelector: $ours, resourceRules: [{apiGroups: [example.com], apiVersions: [v1], resources: [widgets]}]}`)

			policy.awaitWarning("forbidden", `resource "`+resource+`"`)
			time.Sleep(quiet)
			candidate.assertExists()

			grant("$id-late", "rules: ["+row.withheld+"]")
			candidate.awaitGone()
		})
	}
}

func (s *scene) dependentOf(owner handle) handle {
	s.Helper()
	return s.configMap("dependent").with(fmt.Sprintf(
		"metadata: {ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: %s, uid: %s}]}", owner.name, owner.get().GetUID()))
}

// awaitRunAfter waits for a scheduled policy's lastExecutionTime to pass a time.
func (h handle) awaitRunAfter(since time.Time) *harness.Object {
	h.s.Helper()
	return h.awaitThat(func(policy *harness.Object) error {
		ran, err := time.Parse(time.RFC3339, field(policy, "status", "lastExecutionTime"))
		if err == nil && !ran.After(since) {
			return fmt.Errorf("it last ran at %s", ran)
		}
		return err
	})
}
