package e2e

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestASynchronizedTargetFollowsItsTrigger(t *testing.T) {
	bothFamilies(t, func(s *scene) {
		s.mirror(synchronized)
		trigger, target := s.mirrored("a")
		first := target.get()

		trigger.patch("data: {k: null, other: value}")
		target.await("data: {k: null, other: value}")
		target.assertSame(first)

		trigger.patch("metadata: {labels: {trigger: null}}")
		target.awaitGone()

		trigger.patch("metadata: {labels: {trigger: $id}}")
		target.awaitExists()

		trigger.delete()
		target.awaitGone()
		s.drain()
	})
}

func TestASynchronizedTargetIsRepairedEveryTime(t *testing.T) {
	bothFamilies(t, func(s *scene) {
		s.mirror(synchronized)
		_, target := s.mirrored("a")
		s.drain()

		for range 2 {
			old, deletedAt := target.get(), time.Now()
			target.delete()
			target.awaitSuccessor(old)
			assert.Greater(s, time.Since(deletedAt), 400*time.Millisecond, "the name is left free for a moment")

			target.patch("data: {k: tampered}")
			target.await("data: {k: v}")
		}
	})
}

func TestAnUnsynchronizedTargetIsLeftToItsUsers(t *testing.T) {
	bothFamilies(t, func(s *scene) {
		policy := s.mirror()
		trigger, edited := s.mirrored("edited")
		_, deleted := s.mirrored("deleted")
		s.drain()

		before := edited.patch("data: {k: mine}")
		deleted.delete()
		s.settle()
		trigger.delete()
		policy.delete()

		s.settle()
		edited.assertUntouched(before)
		deleted.assertAbsent()
	})
}

func TestAnIrrelevantTriggerUpdateWritesNothing(t *testing.T) {
	bothFamilies(t, func(s *scene) {
		s.mirror(synchronized)
		trigger, _ := s.mirrored("a")
		s.settle()
		writes := s.watchWrites()

		trigger.patch("metadata: {annotations: {note: irrelevant}}")

		s.drain()
		s.settle()
		assert.Empty(s, writes())
	})
}

func TestATargetGoesWhenItsPreconditionStopsHolding(t *testing.T) {
	bothWays(t, func(s *scene) {
		s.rules(`
preconditions: {all: [{key: "{{ request.object.data.k }}", operator: Equals, value: v}]}
generate: {synchronize: true, data: {data: {k: v}}}`,
			`generate: {synchronize: true, name: sibling, data: {data: {k: v}}}`,
			`generate: {name: unsynchronized, data: {data: {k: v}}}`)
		trigger, target := s.mirrored("a")
		sibling, unsynchronized := s.configMap("sibling").awaitExists(), s.configMap("unsynchronized").awaitExists()

		trigger.patch("data: {k: other}")

		target.awaitGone()
		s.settle()
		s.configMap("sibling").assertSame(sibling)
		s.configMap("unsynchronized").assertSame(unsynchronized)
	})
}

func TestATargetRenamedThroughAVariableReplacesTheOldOne(t *testing.T) {
	bothWays(t, func(s *scene) {
		s.rules(`generate: {synchronize: true, name: "{{ request.object.data.name }}", data: {data: {k: v}}}`)
		trigger := s.trigger("a", "data: {name: old}")
		s.configMap("old").awaitExists()

		trigger.patch("data: {name: new}")

		s.configMap("new").awaitExists()
		s.configMap("old").awaitGone()
	})
}

func TestAnEvaluationErrorDeletesNothing(t *testing.T) {
	bothFamilies(t, func(s *scene) {
		policy := s.mirror(synchronized)
		trigger, target := s.mirrored("a")
		before := target.get()

		trigger.patch("data: null")

		policy.awaitWarning("data")
		s.settle()
		target.assertUntouched(before)
	})
}

func TestOperationsDecideWhenARuleFiresButNotWhetherItRepairs(t *testing.T) {
	bothWays(t, func(s *scene) {
		s.rules(`
match: {any: [{resources: {kinds: [ConfigMap], selector: $ours, operations: [CREATE]}}]}
generate: {synchronize: true, data: {data: {k: v, for: "{{ request.name }}"}}}`)
		trigger, target := s.mirrored("a")

		trigger.patch("data: {k: updated}")
		target.patch("data: {for: tampered}")
		before := target.await("data: {for: a}")

		trigger.delete()
		s.settle()
		target.assertSame(before)
	})
}

func TestTargetsFollowAConfigMapThatTheirRuleReads(t *testing.T) {
	bothWays(t, func(s *scene) {
		settings := s.configMap("settings").with("data: {k: v}")
		s.rules(`
context: [{name: settings, configMap: {namespace: $id, name: settings}}]
generate: {synchronize: true, data: {data: "{{ settings.data }}"}}`)
		_, a := s.mirrored("a")
		_, b := s.mirrored("b")

		settings.patch("data: {k: edited}")

		a.await("data: {k: edited}")
		b.await("data: {k: edited}")
	})
}

func TestATargetFollowsTheLabelsOfItsTriggersNamespace(t *testing.T) {
	bothWays(t, func(s *scene) {
		s.namespace("$id").patch("metadata: {labels: {tier: gold}}")
		s.rules(`
match: {any: [{resources: {kinds: [ConfigMap], selector: $ours, namespaceSelector: {matchLabels: {tier: gold}}}}]}
generate: {synchronize: true, data: {data: {k: v}}}`)
		_, target := s.mirrored("a")

		s.namespace("$id").patch("metadata: {labels: {tier: null}}")

		target.awaitGone()
	})
}

func TestAGeneratedTriggerTakesItsOwnTargetsWithIt(t *testing.T) {
	bothWays(t, func(s *scene) {
		s.rules(`generate: {synchronize: true, kind: Secret, name: middle, data: {metadata: {labels: {trigger: $id}}}}`, `
skipBackgroundRequests: false
match: {any: [{resources: {kinds: [Secret], selector: $ours}}]}
generate: {synchronize: true, name: end, data: {data: {k: v}}}`)
		trigger := s.trigger("a", "")
		s.secret("middle").admitCreation()
		s.configMap("end").awaitExists()

		trigger.delete()

		s.secret("middle").awaitGone()
		s.configMap("end").awaitGone()
	})
}

func TestTwoRulesThatTriggerEachOtherStopAndSayWhy(t *testing.T) {
	s := standalone(t)
	policy := s.rules(`
skipBackgroundRequests: false
generate: {synchronize: true, kind: Secret, name: "$name-s", data: {metadata: {labels: {trigger: $id}}}}`, `
skipBackgroundRequests: false
match: {any: [{resources: {kinds: [Secret], selector: $ours}}]}
generate: {synchronize: true, name: "$name-c", data: {metadata: {labels: {trigger: $id}}}}`)

	s.trigger("a", "")

	policy.awaitWarning("loop")
	s.assertAtRest()
	assert.Less(t, len(s.configMap("").list("trigger")), 20)
}

func TestASynchronizedTargetWithAPassedTTLDoesNotLoop(t *testing.T) {
	bothWays(t, func(s *scene) {
		policy := s.rules(`generate: {synchronize: true, data: {metadata: {labels: {cleanup.kyverno.io/ttl: "2020-01-01"}}}}`)

		s.trigger("a", "")

		policy.awaitWarning("TTL")
		s.assertAtRest()
	})
}
