package e2e

import (
	"testing"
)

func TestAnUnsynchronizedRuleLeavesATakenNameAlone(t *testing.T) {
	bothFamilies(t, func(s *scene) {
		before := s.configMap("a-out").create("data: {k: mine}")
		s.mirror()

		s.trigger("a", "data: {k: v}")

		s.drain()
		s.settle()
		s.configMap("a-out").assertUntouched(before)
	})
}

func TestAClassicSynchronizedRuleAdoptsATakenNameAndLaterReleasesIt(t *testing.T) {
	bothWays(t, func(s *scene) {
		before := s.configMap("a-out").create("data: {k: mine}")
		policy := s.mirror(synchronized)

		trigger, target := s.mirrored("a")
		target.assertHas("metadata: {labels: {generate.kyverno.io/policy-name: $id}}")
		policy.awaitEvent("", "dopted", "a-out")

		trigger.delete()
		target.await(released)
		s.settle()
		target.assertSame(before)
	})
}

func TestACELPolicyReportsATakenNameAndUsesItOnceFree(t *testing.T) {
	bothWays(t, func(s *scene) {
		s.cel = true
		target := s.configMap("a-out")
		before := target.create("data: {k: mine}")
		policy := s.mirror(synchronized)

		s.trigger("a", "data: {k: v}")
		policy.awaitWarning("a-out")
		target.assertUntouched(before)

		target.delete()
		target.await("data: {k: v}")
	})
}

func TestWithinARuleTheTriggerThatChangedLastHasTheTarget(t *testing.T) {
	bothWays(t, func(s *scene) {
		s.rules(`generate: {synchronize: true, name: shared, data: {data: "{{ request.object.data }}"}}`)
		shared := s.configMap("shared")
		a := s.trigger("a", "data: {k: a}")
		shared.await("data: {k: a}")
		nextSecond()

		s.trigger("b", "data: {k: b}")
		shared.await("data: {k: b}")
		nextSecond()
		a.patch("data: {k: again}")
		shared.await("data: {k: again}")
		s.assertAtRest()

		a.delete()
		shared.await("data: {k: b}")
	})
}

func TestAcrossRulesTheFirstKeepsTheTargetUntilItGoes(t *testing.T) {
	bothWays(t, func(s *scene) {
		first := s.mirror(synchronized)
		_, target := s.mirrored("a")
		before := target.get()

		second := s.policy("ClusterPolicy", "$id-rival").define("", "generate: {synchronize: true, generateExisting: true, data: {data: {k: rival}}}")

		second.awaitWarning("a-out")
		s.assertAtRest()
		target.assertUntouched(before)

		first.delete()
		target.await("metadata: {labels: {generate.kyverno.io/policy-name: $id-rival}}, data: {k: rival}")
	})
}

func TestPoliciesOfTheSameNameKeepTheirTargetsApart(t *testing.T) {
	bothWays(t, func(s *scene) {
		s.cel = true
		cluster := s.mirror(synchronized)
		s.install("NamespacedGeneratingPolicy", `
evaluation: {synchronize: {enabled: true}}
generate: [{template: {value: "{apiVersion: v1, kind: ConfigMap, metadata: {name: namespaced}}"}}]`)
		s.rules("generate: {synchronize: true, name: classic, data: {data: {k: v}}}")
		_, target := s.mirrored("a")
		namespaced, classic := s.configMap("namespaced").awaitExists(), s.configMap("classic").awaitExists()

		cluster.delete()

		target.awaitGone()
		s.settle()
		s.configMap("namespaced").assertSame(namespaced)
		s.configMap("classic").assertSame(classic)
	})
}
