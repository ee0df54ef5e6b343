package e2e

import (
	"testing"
	"time"
)

const released = `
metadata:
  labels: {generate.kyverno.io/policy-name: null, generate.kyverno.io/policy-namespace: null, generate.kyverno.io/rule-name: null}`

func TestEditingARulesDataUpdatesTargetsInPlace(t *testing.T) {
	bothWays(t, func(s *scene) {
		s.rules(
			"generate: {synchronize: true, data: {metadata: {labels: {dropped: v}}, data: {k: v, dropped: v}}}",
			"generate: {name: once, data: {data: {k: v}}}")
		_, target := s.mirrored("a")
		before, once := target.get(), s.configMap("once").awaitExists()

		s.rules("generate: {synchronize: true, data: {data: {k: edited}}}", "generate: {name: once, data: {data: {k: edited}}}")

		target.await("metadata: {labels: {dropped: null}}, data: {k: edited, dropped: null}")
		target.assertSame(before)
		s.settle()
		s.configMap("once").assertHas("data: {k: v}")
		s.configMap("once").assertSame(once)
	})
}

func TestRenamingAClassicTargetReleasesTheOldOne(t *testing.T) {
	const each = `generate: {synchronize: true, foreach: [{list: "['x']", apiVersion: v1, kind: ConfigMap, namespace: $id, data: {data: {k: v}}, name: `
	eachCase(t, map[string][2]string{
		"plain":   {"generate: {synchronize: true, data: {data: {k: v}}, name: ", "}"},
		"foreach": {each, "}]}"},
	}, func(s *scene, around [2]string) {
		s.rules(around[0] + "a-out" + around[1])
		trigger, old := s.mirrored("a")
		before := old.get()

		s.rules(around[0] + "renamed" + around[1])

		s.configMap("renamed").awaitExists()
		old.await(released)
		trigger.delete()
		s.configMap("renamed").awaitGone()
		old.assertSame(before)
	})
}

func TestRemovingARuleDeletesOnlyItsOwnSynchronizedTargets(t *testing.T) {
	bothWays(t, func(s *scene) {
		const stays = "generate: {synchronize: true, data: {data: {k: v}}}"
		s.rules(stays,
			"generate: {synchronize: true, name: removed, data: {data: {k: v}}}",
			"generate: {synchronize: true, orphanDownstreamOnPolicyDelete: true, name: orphan, data: {data: {k: v}}}")
		_, target := s.mirrored("a")
		s.configMap("removed").awaitExists()
		before, orphan := target.get(), s.configMap("orphan").awaitExists()

		s.rules(stays)

		s.configMap("removed").awaitGone()
		s.settle()
		target.assertSame(before)
		s.configMap("orphan").assertSame(orphan)
	})
}

func TestDeletingAPolicyDeletesItsSynchronizedTargets(t *testing.T) {
	bothFamilies(t, func(s *scene) {
		policy := s.mirror(synchronized)
		_, a := s.mirrored("a")
		_, b := s.mirrored("b")

		policy.delete()

		a.awaitGone()
		b.awaitGone()
	})
}

func TestAnOrphaningPolicyLeavesItsTargets(t *testing.T) {
	bothFamilies(t, func(s *scene) {
		s.mirror(synchronized)
		_, target := s.mirrored("a")
		before := target.get()
		policy := s.mirror(synchronized, orphaning)
		s.settle()

		policy.delete()

		s.settle()
		target.assertSame(before)
		target.assertHas("metadata: {labels: {generate.kyverno.io/policy-name: $id}}")
	})
}

func TestDeletingAPolicyKeepsClonesButNotACloneList(t *testing.T) {
	bothWays(t, func(s *scene) {
		source := s.secret("source").with("stringData: {k: v}")
		policy := s.rules(cloneSource, `
match: $tenants
generate: {synchronize: true, namespace: "$name", cloneList: {namespace: $id, kinds: [v1/Secret]}}`)
		s.tenant("a")
		clone, listed := s.secret("copy").in("$id-a"), source.in("$id-a")
		before := clone.awaitExists()
		listed.awaitExists()
		s.drain()

		policy.delete()
		listed.awaitGone()
		s.settle()
		clone.assertSame(before)

		s.rules(cloneSource)
		source.patch("data: {k: bmV3}")
		clone.await("data: {k: bmV3}")
		clone.assertSame(before)
	})
}

func TestSwitchingSynchronizationOffLeavesTargetsAlone(t *testing.T) {
	bothFamilies(t, func(s *scene) {
		s.mirror(synchronized)
		trigger, target := s.mirrored("a")
		policy := s.mirror()
		s.settle()

		edited := target.patch("data: {k: mine}")
		trigger.delete()
		policy.delete()

		s.settle()
		target.assertSame(edited)
		target.assertHas("data: {k: mine}")
	})
}

func TestEveryTargetIsThereAfterAPolicyIsRemadeTwentyTimes(t *testing.T) {
	bothFamilies(t, func(s *scene) {
		policy := s.mirror(synchronized)
		_, a := s.mirrored("a")
		_, b := s.mirrored("b")
		saved := policy.get()

		for range 20 {
			policy.discard()
			policy.restore(saved)
		}

		s.settle()
		a.await("data: {k: v}")
		b.await("data: {k: v}")
		s.settle()
		a.assertExists()
		b.assertExists()
	})
}

func TestAPausedPolicyWritesAndDeletesNothingUntilResumed(t *testing.T) {
	bothFamilies(t, func(s *scene) {
		policy := s.mirror(synchronized)
		doomed, doomedTarget := s.mirrored("doomed")
		_, edited := s.mirrored("edited")
		policy.patch(`metadata: {annotations: {understudy/paused: "true"}}`)
		s.settle()

		doomed.delete()
		edited.patch("data: {k: tampered}")
		s.trigger("new", "data: {k: v}")
		s.settle()
		doomedTarget.assertExists()
		edited.assertHas("data: {k: tampered}")
		s.configMap("new-out").assertAbsent()

		policy.patch("metadata: {annotations: {understudy/paused: null}}")
		doomedTarget.awaitGone()
		edited.await("data: {k: v}")
		s.configMap("new-out").awaitExists()
	})
}

func TestATargetMarkedKeepIsNeverDeleted(t *testing.T) {
	bothFamilies(t, func(s *scene) {
		policy := s.mirror(synchronized)
		trigger, labelled := s.mirrored("labelled")
		_, annotated := s.mirrored("annotated")
		_, plain := s.mirrored("plain")
		labelled.patch(`metadata: {labels: {understudy/keep: "true"}}`)
		annotated.patch(`metadata: {annotations: {understudy/keep: "true"}}`)

		trigger.delete()
		policy.delete()

		plain.awaitGone()
		s.settle()
		labelled.assertExists()
		annotated.assertExists()
	})
}

func TestAnnotatingAPolicyBringsNoUnsynchronizedTargetBack(t *testing.T) {
	bothFamilies(t, func(s *scene) {
		policy := s.mirror(forExisting)
		_, target := s.mirrored("a")
		s.drain()
		s.settle()
		target.delete()

		policy.patch("metadata: {annotations: {note: irrelevant}}")

		s.settle()
		target.assertAbsent()
	})
}

func TestAPasswordOutlastsASlowReplacementOfItsPolicy(t *testing.T) {
	bothWays(t, func(s *scene) {
		const rule = `generate: {synchronize: true, kind: Secret, name: password, data: {stringData: {k: "{{ random('[a-z]{20}') }}"}}}`
		policy := s.rules(rule)
		s.trigger("a", "")
		password := s.secret("password")
		before := password.awaitExists()
		s.drain()

		policy.delete()
		time.Sleep(time.Second)
		s.rules(rule)

		s.settle()
		password.assertUntouched(before)
		policy.delete()
		password.awaitGone()
	})
}
