package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/understudy/understudy/test/harness"
)

func TestWithServerSideApplyOtherWritersFieldsSurvive(t *testing.T) {
	bothFamilies(t, func(s *scene) {
		s.mirror(synchronized, serverSide)
		trigger, target := s.mirrored("a")
		var managers []string
		for _, entry := range target.get().GetManagedFields() {
			managers = append(managers, entry.Manager+" "+string(entry.Operation))
		}
		assert.Equal(s, []string{"kyverno-generate Apply"}, managers)

		target.patch("data: {k: tampered, theirs: kept}")
		target.await("data: {k: v}")
		trigger.patch("data: {k: null, new: v}")

		target.await("data: {k: null, new: v, theirs: kept}")
		s.assertAtRest()
	})
}

func TestWithoutServerSideApplyForeignContentGoesAndForeignMetadataStays(t *testing.T) {
	bothFamilies(t, func(s *scene) {
		const metadata = "metadata: {labels: {theirs: kept}, annotations: {theirs: kept}, finalizers: [example.com/hold]}"
		s.mirror(synchronized)
		_, target := s.mirrored("a")

		target.patch(metadata + ", data: {theirs: reverted}")

		target.await(metadata + ", data: {k: v, theirs: null}")
	})
}

func TestATargetsStatusSurvivesARepair(t *testing.T) {
	bothWays(t, func(s *scene) {
		s.rules("generate: {synchronize: true, apiVersion: example.com/v1, kind: Widget, data: {spec: {size: 1}}}")
		s.trigger("a", "")
		target := s.widget("a-out")
		target.awaitExists()

		target.patch("spec: {size: 2, extra: true}, status: {phase: Running}")

		target.await("spec: {size: 1, extra: null}, status: {phase: Running}")
	})
}

func TestATargetThatAWebhookChangesSettlesAfterOneWrite(t *testing.T) {
	bothWays(t, func(s *scene) {
		s.webhook("Mutating", func(object *harness.Object) string {
			if object.GetName() != "a-out" {
				return ""
			}
			return `[{"op": "add", "path": "/data/k", "value": "replaced"}, {"op": "add", "path": "/data/added", "value": "v"}]`
		})
		s.mirror(synchronized)
		writes := s.watchWrites()

		s.trigger("a", "data: {k: v}")

		s.configMap("a-out").await("data: {k: replaced, added: v}")
		s.assertOneWrite(writes, "configmaps")
	})
}

func TestATargetThatGetsDefaultsSettlesAfterOneWrite(t *testing.T) {
	bothWays(t, func(s *scene) {
		s.rules("generate: {synchronize: true, kind: Service, data: {spec: {ports: [{port: 80}]}}}")
		writes := s.watchWrites()

		s.trigger("a", "")

		s.object("v1", "Service", "a-out").await("spec: {type: ClusterIP, ports: [{protocol: TCP}]}")
		s.assertOneWrite(writes, "services")
	})
}

func TestAChangeToAnImmutableFieldIsReported(t *testing.T) {
	bothWays(t, func(s *scene) {
		policy := s.rules(`generate: {synchronize: true, data: {immutable: true, data: "{{ request.object.data }}"}}`)
		trigger, target := s.mirrored("a")
		before := target.get()

		trigger.patch("data: {k: changed}")

		policy.awaitWarning("immutable")
		target.assertUntouched(before)
	})
}

func TestARoleBindingIsRecreatedOnlyIfTheNewOneMayBeMade(t *testing.T) {
	bothWays(t, func(s *scene) {
		const rbac = "rbac.authorization.k8s.io"
		for _, name := range []string{"old", "new"} {
			s.object(rbac+"/v1", "Role", name).create(`rules: [{apiGroups: [""], resources: [configmaps], verbs: [get]}]`)
		}
		s.object(rbac+"/v1", "Role", "beyond").create(`rules: [{apiGroups: [example.com], resources: [ungranted], verbs: [get]}]`)
		policy := s.rules(`
generate:
  synchronize: true
  apiVersion: ` + rbac + `/v1
  kind: RoleBinding
  data:
    roleRef: {apiGroup: ` + rbac + `, kind: Role, name: "{{ request.object.data.role }}"}
    subjects: [{apiGroup: ` + rbac + `, kind: Group, name: team}]`)
		trigger, binding := s.trigger("a", "data: {role: old}"), s.object(rbac+"/v1", "RoleBinding", "a-out")
		binding.await("roleRef: {name: old}")

		trigger.patch("data: {role: new}")
		recreated := binding.await("roleRef: {name: new}")

		trigger.patch("data: {role: beyond}")
		policy.awaitWarning("a-out")
		binding.assertUntouched(recreated)
	})
}

func TestASlowWebhookHoldsUpOnlyItsOwnTarget(t *testing.T) {
	bothWays(t, func(s *scene) {
		held, release := make(chan struct{}, 100), make(chan struct{})
		s.webhook("Validating", func(object *harness.Object) string {
			if object.GetName() == "slow-out" {
				held <- struct{}{}
				select {
				case <-release:
				case <-s.Context().Done():
				}
			}
			return ""
		})
		s.mirror(synchronized)
		s.trigger("slow", "data: {k: v}")
		s.eventually(func() error { return covers("held", len(held) > 0, true) })

		s.mirrored("healthy")

		s.configMap("slow-out").assertAbsent()
		close(release)
		s.configMap("slow-out").awaitExists()
	})
}
