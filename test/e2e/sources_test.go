package e2e

import (
	"strings"
	"testing"
)

func TestCopiesFollowTheirSource(t *testing.T) {
	bothWays(t, func(s *scene) {
		source := s.secret("source").with("stringData: {k: v, dropped: v}")
		s.rules(cloneSource, strings.NewReplacer("synchronize: true", "synchronize: false", "name: copy", "name: once").Replace(cloneSource))
		s.tenant("a")
		s.tenant("b")
		a, b, once := s.secret("copy").in("$id-a"), s.secret("copy").in("$id-b"), s.secret("once").in("$id-a")
		b.awaitExists()
		first, snapshot := a.awaitExists(), once.awaitExists()

		source.patch("data: {k: bmV3, dropped: null}")
		a.await("data: {k: bmV3, dropped: null}")
		b.await("data: {k: bmV3, dropped: null}")
		a.assertSame(first)

		source.delete()
		a.awaitGone()
		b.awaitGone()

		source.create("stringData: {k: v}")
		a.await("data: {k: dg==}")
		once.assertUntouched(snapshot)
	})
}

func TestDeletingOneNamespaceLeavesTheOtherCopiesAndItIsServedAgainWhenRemade(t *testing.T) {
	bothWays(t, func(s *scene) {
		source := s.secret("source").with("stringData: {k: v}")
		s.rules(cloneSource)
		s.tenant("a")
		s.tenant("b")
		doomed := s.tenant("c")
		a, b, c := s.secret("copy").in("$id-a"), s.secret("copy").in("$id-b"), s.secret("copy").in("$id-c")
		aBefore, bBefore, cBefore := a.awaitExists(), b.awaitExists(), c.awaitExists()
		s.settle()
		sourceBefore := source.get()

		doomed.delete()
		s.leaveSeat()
		doomed.awaitGone()
		s.tenant("c")

		c.awaitSuccessor(cBefore)
		s.drain()
		a.assertUntouched(aBefore)
		b.assertUntouched(bBefore)
		source.assertUntouched(sourceBefore)
	})
}

func TestCopiesAppearWhenTheirSourceComesLate(t *testing.T) {
	eachCase(t, map[string]string{"synchronized": "synchronize: true", "unsynchronized": "synchronize: false"}, func(s *scene, synchronize string) {
		policy := s.rules(strings.Replace(cloneSource, "synchronize: true", synchronize, 1))
		s.tenant("a")
		policy.awaitWarning("source")

		s.secret("source").create("stringData: {k: v}")

		s.secret("copy").in("$id-a").await("data: {k: dg==}")
		s.drain()
	})
}

func TestACloneListFollowsItsSelector(t *testing.T) {
	bothWays(t, func(s *scene) {
		const shared = `metadata: {labels: {shared: "true"}}`
		leaving, joining, deleted := s.secret("leaving").with(shared), s.secret("joining").with(""), s.secret("deleted").with(shared)
		s.configMap("staying").create(shared)
		s.rules(`
match: $tenants
generate:
  synchronize: true
  namespace: "$name"
  cloneList: {namespace: $id, kinds: [v1/Secret, v1/ConfigMap], selector: {matchLabels: {shared: "true"}}}`)
		s.tenant("a")
		leaving.in("$id-a").awaitExists()
		deleted.in("$id-a").awaitExists()
		staying := s.configMap("staying").in("$id-a").awaitExists()
		joining.in("$id-a").assertAbsent()

		joining.patch(shared)
		leaving.patch("metadata: {labels: {shared: null}}")
		joined := joining.in("$id-a").awaitExists()
		leaving.in("$id-a").awaitGone()

		deleted.delete()
		deleted.in("$id-a").awaitGone()
		s.settle()
		joining.in("$id-a").assertSame(joined)
		s.configMap("staying").in("$id-a").assertSame(staying)
	})
}

func TestAChangeTravelsDownAChainOfClones(t *testing.T) {
	bothWays(t, func(s *scene) {
		source := s.secret("source").with("stringData: {k: v}")
		s.rules(
			"generate: {synchronize: true, kind: Secret, name: end, clone: {namespace: $id, name: middle}}",
			"generate: {synchronize: true, kind: Secret, name: middle, clone: {namespace: $id, name: source}}")
		s.trigger("a", "")
		s.secret("end").await("data: {k: dg==}")

		source.patch("data: {k: bmV3}")

		s.secret("end").await("data: {k: bmV3}")
		s.assertAtRest()
	})
}

func TestASourceIsNeverClonedOntoItself(t *testing.T) {
	bothWays(t, func(s *scene) {
		source := s.secret("source").with("stringData: {k: v}")
		s.rules("generate: {synchronize: true, kind: Secret, name: source, clone: {namespace: $id, name: source}}")
		trigger := s.trigger("a", "")
		s.drain()
		s.settle()

		trigger.delete()

		s.settle()
		source.assertHas("metadata: {labels: {generate.kyverno.io/policy-name: null}}, data: {k: dg==}")
	})
}
