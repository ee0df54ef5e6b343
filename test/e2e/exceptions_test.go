package e2e

import (
	"testing"
	"time"
)

// except creates an exception for the trigger "exempt", and waits until the controller has had time to
// see it. The extra text is more of its spec.
func (s *scene) except(kind, extra string) handle {
	s.Helper()
	exception, spec := s.object("policies.kyverno.io/v1", "PolicyException", "$id"), `
policyRefs: [{kind: `+kind+`, name: $id}], matchConditions: [{name: exempt, expression: "object.metadata.name == 'exempt'"}]`
	if kind == "ClusterPolicy" {
		exception.apiVersion, spec = "kyverno.io/v2", `
exceptions: [{policyName: $id, ruleNames: ["fir*"]}], match: {any: [{resources: {names: [exempt]}}]}`
	}
	exception.create("spec: {" + spec[1:] + extra + "}")
	s.Cleanup(exception.discard)
	s.settle()
	return exception
}

func expiring(at time.Time) string { return `, expiresAt: "` + at.UTC().Format(time.RFC3339) + `"` }

func TestAnExceptionExemptsATriggerFromGeneration(t *testing.T) {
	bothFamilies(t, func(s *scene) {
		policy := s.mirror(synchronized)
		s.except(policy.kind, "")

		s.trigger("exempt", "data: {k: v}")
		s.mirrored("other")

		s.drain()
		s.settle()
		s.configMap("exempt-out").assertAbsent()
	})
}

func TestAnExceptionFreezesAClassicTargetThatExists(t *testing.T) {
	bothWays(t, func(s *scene) {
		policy := s.mirror(synchronized)
		trigger, target := s.mirrored("exempt")
		before := target.get()
		exception := s.except(policy.kind, "")

		trigger.patch("data: {k: edited}")
		s.settle()
		target.assertSame(before)
		target.assertHas("data: {k: v}")

		exception.delete()
		target.await("data: {k: edited}")
	})
}

func TestAnExceptionSkipsOnlyTheRulesThatItNames(t *testing.T) {
	bothWays(t, func(s *scene) {
		target := s.configMap("target").with("")
		s.except("ClusterPolicy", "")
		s.rules(mutateTarget+"  patchStrategicMerge: {data: {first: ran}}", mutateTarget+"  patchStrategicMerge: {data: {second: ran}}")

		s.trigger("exempt", "")

		target.await("data: {second: ran}")
		s.drain()
		s.settle()
		target.assertHas("data: {first: null}")
	})
}

func TestAnExceptionSparesAnObjectFromMutation(t *testing.T) {
	bothWays(t, func(s *scene) {
		exempt, other := s.trigger("exempt", ""), s.trigger("other", "")
		s.except("NamespacedMutatingPolicy", "")

		s.install("NamespacedMutatingPolicy", mutateExisting+celAddLabel)

		other.await(patched)
		s.settle()
		exempt.assertHas(unpatched)
	})
}

func TestAnExpiredExceptionExemptsNothing(t *testing.T) {
	bothWays(t, func(s *scene) {
		s.cel = true
		s.except("GeneratingPolicy", expiring(time.Now().Add(-time.Hour)))
		s.mirror()

		s.mirrored("exempt")
	})
}

func TestAnExceptionSparesAnObjectFromDeletionUntilItExpires(t *testing.T) {
	bothWays(t, func(s *scene) {
		exempt, other := s.trigger("exempt", ""), s.trigger("other", "")
		exception := s.except("DeletingPolicy", expiring(time.Now().Add(time.Hour)))
		policy := s.install("DeletingPolicy", often)
		other.awaitGone()
		policy.awaitRunAfter(time.Now())
		exempt.assertExists()

		exception.patch("spec: {" + expiring(time.Now().Add(3 * time.Second))[1:] + "}")

		exempt.awaitGone()
	})
}

func TestAnExceptionCanHandValuesToAPolicy(t *testing.T) {
	bothWays(t, func(s *scene) {
		s.except("GeneratingPolicy", ", allowedValues: [one, two]")
		s.install("GeneratingPolicy", celGenerating(`exceptions.allowedValues.join(",")`))

		s.trigger("exempt", "")

		s.configMap("exempt-out").await(`data: {k: "one,two"}`)
	})
}

func TestAnExceptionSeesTheOldObjectThoughItsRuleDoesNot(t *testing.T) {
	t.Parallel()
	for name, key := range map[string]string{"directly": "request.oldObject.data.k || ''", "through the context": "before"} {
		t.Run(name, func(t *testing.T) {
			bothWays(t, func(s *scene) {
				s.rules(`
match: {any: [{resources: {kinds: [ConfigMap], selector: $ours, operations: [UPDATE]}}]}
context: [{name: before, variable: {jmesPath: request.oldObject.data.k, default: ""}}]
generate: {data: {data: {k: v}}}`)
				s.except("ClusterPolicy", `, conditions: {all: [{key: "{{ `+key+` }}", operator: Equals, value: spare}]}`)
				trigger := s.trigger("exempt", "data: {k: spare}")
				s.settle()

				trigger.patch("data: {k: second}")
				s.drain()
				s.settle()
				s.configMap("exempt-out").assertAbsent()

				trigger.patch("data: {k: third}")
				s.configMap("exempt-out").awaitExists()
			})
		})
	}
}
