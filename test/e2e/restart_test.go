package e2e

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/understudy/understudy/test/harness"
)

func TestARestartWritesNothing(t *testing.T) {
	privateBothWays(t, func(s *scene) {
		s.start()
		s.secret("source").create("stringData: {k: v}")
		stamped := s.configMap("target").with("")
		s.cel = true
		s.mirror(synchronized, forExisting)
		s.rules(
			`generate: {synchronize: true, generateExisting: true, kind: Secret, name: password, data: {stringData: {k: "{{ random('[a-z]{20}') }}"}}}`,
			"generate: {synchronize: true, kind: Secret, name: copy, clone: {namespace: $id, name: source}}",
			mutateTarget+`  mutateExistingOnPolicyUpdate: true
  patchStrategicMerge: {data: {stamped: "true", at: "{{ time_now_utc() }}"}}`)
		trigger, _ := s.mirrored("a")
		password := s.secret("password").awaitExists()
		s.secret("copy").awaitExists()
		stamped.await(`data: {stamped: "true"}`)
		s.drain()
		s.settle()
		s.stop()
		writes := s.watchWrites()

		s.start()

		s.settle()
		assert.Empty(s, writes())
		trigger.patch("metadata: {annotations: {note: irrelevant}}")
		s.drain()
		s.settle()
		s.secret("password").assertUntouched(password)
	})
}

func TestATargetThatDependsOnItsRequestSurvivesARestartAndComesBackTheSame(t *testing.T) {
	privateBothWays(t, func(s *scene) {
		s.start()
		s.rules(`
preconditions: {all: [{key: "{{ request.operation }}", operator: Equals, value: CREATE}]}
generate: {synchronize: true, data: {data: {k: v, operation: "{{ request.operation }}"}}}`)
		targets := []handle{s.configMap("a-out")}
		if s.mode != harness.Standalone {
			s.policy("ClusterPolicy", "$id-user").define("background: false", `generate: {synchronize: true, name: user, data: {data: {k: "{{ request.userInfo.username }}"}}}`)
			targets = append(targets, s.configMap("user"))
		}
		s.trigger("a", "")
		before := map[handle]*harness.Object{}
		for _, target := range targets {
			before[target] = target.awaitExists()
		}
		s.drain()

		s.stop()
		s.start()

		s.settle()
		for target, old := range before {
			target.assertUntouched(old)
			target.delete()
			assert.Equal(s, old.Object["data"], target.awaitSuccessor(old).Object["data"])
		}
	})
}

func TestWhatHappenedDuringDowntimeIsRepaired(t *testing.T) {
	privateBothWays(t, func(s *scene) {
		s.start()
		source := s.secret("source").with("stringData: {k: v}")
		s.cel = true
		s.mirror(synchronized)
		const kept = `generate: {synchronize: true, kind: Secret, name: "$name-copy", clone: {namespace: $id, name: source}}`
		s.rules(kept, `generate: {name: "$name-once", data: {data: {k: v}}}`, `generate: {synchronize: true, name: "$name-rule", data: {data: {k: v}}}`)
		doomedPolicy := s.policy("ClusterPolicy", "$id-doomed").define("", `generate: {synchronize: true, name: "$name-policy", data: {data: {k: v}}}`)
		triggers := []string{"gone", "changed", "tampered", "robbed"}
		for _, name := range triggers {
			s.mirrored(name)
			s.secret(name + "-copy").awaitExists()
			for _, suffix := range []string{"-once", "-rule", "-policy"} {
				s.configMap(name + suffix).awaitExists()
			}
		}
		s.drain()
		s.stop()

		// No request is made for these changes, as if Kyverno had been down too.
		s.configMap("gone").delete()
		s.configMap("changed").patch("data: {k: changed}")
		s.configMap("tampered-out").patch("data: {k: tampered}")
		s.configMap("robbed-out").delete()
		s.secret("robbed-copy").delete()
		s.configMap("robbed-once").delete()
		source.patch("data: {k: bmV3}")
		doomedPolicy.delete()
		s.rules(kept, `generate: {name: "$name-once", data: {data: {k: v}}}`)
		s.trigger("new", "data: {k: v}")
		s.start()

		s.configMap("gone-out").awaitGone()
		s.secret("gone-copy").awaitGone()
		s.configMap("changed-out").await("data: {k: changed}")
		s.configMap("tampered-out").await("data: {k: v}")
		s.secret("changed-copy").await("data: {k: bmV3}")
		for _, name := range triggers {
			s.configMap(name + "-rule").awaitGone()
			s.configMap(name + "-policy").awaitGone()
		}
		s.configMap("new-out").awaitExists()
		s.configMap("new-once").awaitExists()
		s.configMap("robbed-out").await("data: {k: v}")
		s.secret("robbed-copy").await("data: {k: bmV3}")
		s.settle()
		s.configMap("robbed-once").assertAbsent()
		s.configMap("gone-once").assertExists()
	})
}

func TestARestoredBackupLosesNothing(t *testing.T) {
	privateBothWays(t, func(s *scene) {
		s.start()
		policy := s.mirror(synchronized)
		_, target := s.mirrored("a")
		trigger := s.configMap("a")
		s.drain()
		s.stop()
		backup := map[handle]*harness.Object{}
		for _, object := range []handle{policy, trigger, target} {
			backup[object] = object.get()
			object.delete()
		}

		// The target comes back first, to a running controller that finds no policy and no trigger.
		s.start()
		restored := target.restore(backup[target])
		s.settle()
		policy.restore(backup[policy])
		s.settle()
		target.assertSame(restored)
		heir := trigger.restore(backup[trigger])

		target.await("metadata: {labels: {generate.kyverno.io/trigger-uid: " + string(heir.GetUID()) + "}}")
		trigger.patch("data: {k: edited}")
		target.await("data: {k: edited}")
		target.assertSame(restored)
	})
}

// The state of the last leader lacks the policy, which shows that all of its rules are new.
func TestStandaloneCatchesUpWithAPolicyThatWasMadeAndEditedDuringDowntime(t *testing.T) {
	s := private(t, harness.Standalone)
	s.start()
	s.stop()
	s.trigger("older", "")
	nextSecond()
	s.rules("generate: {data: {data: {k: first}}}")
	nextSecond()
	s.trigger("newer", "")
	nextSecond()
	s.rules("generate: {data: {data: {k: second}}}")

	s.start()

	s.configMap("newer-out").await("data: {k: second}")
	s.settle()
	s.configMap("older-out").assertAbsent()
}

func TestATargetThatIsDeletedRightAfterACrashComesBack(t *testing.T) {
	s := private(t, harness.BesideKyverno)
	s.start()
	s.cel = true
	s.mirror(synchronized)
	// Each round crashes at another point between two saves of the state. Many requests bring one forward.
	for round, count := range []int{1, 1, 10} {
		var targets []handle
		for i := range count {
			name := fmt.Sprint("t", round, "-", i)
			s.trigger(name, "data: {k: v}")
			targets = append(targets, s.configMap(name+"-out"))
		}
		for _, target := range targets {
			target.awaitExists()
		}
		s.drain()
		s.kill()
		s.lease().discard()
		for _, target := range targets {
			target.delete()
		}

		s.start()

		for _, target := range targets {
			target.await("data: {k: v}")
		}
	}
}
