package e2e

import (
	"testing"
)

func TestABrokenPolicySaysWhyAndChangesNothing(t *testing.T) {
	type broken struct{ kind, spec, rule, cause string }
	const healthy = "generate: {name: unwanted, data: {data: {k: v}}}"
	eachCase(t, map[string]broken{
		"JMESPath":        {kind: "ClusterPolicy", rule: `generate: {data: {data: {k: "{{ request.[ }}"}}}`, cause: "second"},
		"operator":        {kind: "ClusterPolicy", rule: "preconditions: {all: [{key: a, operator: Resembles, value: b}]}, " + healthy, cause: "Resembles"},
		"generating CEL":  {kind: "GeneratingPolicy", spec: celGenerating("nonesuch()"), cause: "nonesuch"},
		"mutating CEL":    {kind: "MutatingPolicy", spec: mutateExisting + "variables: [{name: v, expression: nonesuch()}]" + celAddLabel, cause: "nonesuch"},
		"deleting CEL":    {kind: "NamespacedDeletingPolicy", spec: often + "conditions: [{name: c, expression: nonesuch()}]", cause: "nonesuch"},
		"schedule":        {kind: "CleanupPolicy", spec: "schedule: whenever", cause: "whenever"},
		"impossible date": {kind: "DeletingPolicy", spec: `schedule: "0 0 31 2 *"`, cause: "31 2"},
	}, func(s *scene, row broken) {
		s.policy("ClusterPolicy", "$id-healthy").define("", "generate: {name: served, data: {data: {k: v}}}")
		policy := s.policy(row.kind, "$id")
		if row.rule == "" {
			policy.define(row.spec)
		} else {
			policy.define("", healthy, row.rule)
		}

		trigger := s.trigger("a", "data: {k: v}")

		policy.awaitWarning(row.cause)
		s.configMap("served").awaitExists()
		s.settle()
		s.configMap("unwanted").assertAbsent()
		s.configMap("a-out").assertAbsent()
		trigger.assertHas(unpatched)
	})
}

func TestBreakingAPolicyKeepsItsTargetsAndLosesNoTrigger(t *testing.T) {
	bothFamilies(t, func(s *scene) {
		policy := s.mirror(synchronized)
		_, target := s.mirrored("a")
		before := target.get()

		if s.cel {
			policy.define(celSynchronized + celGenerating("nonesuch()"))
		} else {
			policy.define("", `generate: {synchronize: true, data: {data: {k: "{{ request.[ }}"}}}`)
		}
		policy.awaitWarning()
		s.trigger("meanwhile", "data: {k: v}")
		s.settle()
		target.assertUntouched(before)

		s.mirror(synchronized)
		s.configMap("meanwhile-out").await("data: {k: v}")
		target.assertSame(before)
	})
}

func TestATargetThatTheServerRefusesFailsAlone(t *testing.T) {
	bothWays(t, func(s *scene) {
		policy := s.rules(`
generate:
  foreach:
  - {list: "['Not_A_Name', 'valid']", apiVersion: v1, kind: ConfigMap, namespace: $id, name: "{{ element }}", data: {data: {k: v}}}`)

		s.trigger("a", "")

		s.configMap("valid").awaitExists()
		policy.awaitWarning("first", "Not_A_Name")
	})
}
