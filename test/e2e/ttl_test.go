package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/understudy/understudy/test/controlplane"
	"github.com/understudy/understudy/test/harness"
)

func ttl(value string) string {
	return fmt.Sprintf("metadata: {labels: {cleanup.kyverno.io/ttl: %q}}", value)
}

func TestAnObjectIsDeletedOnceAndNoSoonerThanItsTTL(t *testing.T) {
	bothWays(t, func(s *scene) {
		writes := s.watchWrites()
		date := time.Now().UTC().Add(3 * time.Second).Truncate(time.Second)
		due := map[string]time.Time{
			"duration": s.configMap("duration").create(ttl("3s")).GetCreationTimestamp().Add(3 * time.Second),
			s.id:       s.gadget("$id").create(ttl("2seconds")).GetCreationTimestamp().Add(2 * time.Second),
			"date":     date,
		}
		s.secret("date").create(ttl(date.Format("2006-01-02T150405Z")))
		later := s.configMap("later").with(ttl("1d"))

		s.configMap("duration").awaitGone()
		s.gadget("$id").awaitGone()
		s.secret("date").awaitGone()

		s.settle()
		later.assertExists()
		deletions := slices.DeleteFunc(writes(), func(r controlplane.Request) bool { return r.Verb != "delete" })
		require.Len(s, deletions, len(due))
		for _, deletion := range deletions {
			assert.False(s, deletion.Time.Before(due[deletion.Name]), "%s was early", deletion)
		}
	})
}

func TestChangingATTLTakesEffectAtOnce(t *testing.T) {
	bothWays(t, func(s *scene) {
		// An annotation keeps each object until its TTL has been changed, however slow the machine is.
		const held = `metadata: {labels: {cleanup.kyverno.io/ttl: 3s}, annotations: {understudy/keep: "true"}}`
		extended, removed, kept := s.configMap("extended").with(held), s.configMap("removed").with(held), s.configMap("kept").with(held)
		shortened := s.configMap("shortened").with(ttl("1h"))

		extended.patch("metadata: {labels: {cleanup.kyverno.io/ttl: 1h}, annotations: null}")
		removed.patch("metadata: {labels: null, annotations: null}")
		shortened.patch(ttl("4s"))

		shortened.awaitGone()
		s.settle()
		extended.assertExists()
		removed.assertExists()
		kept.assertExists()

		kept.patch("metadata: {annotations: null}")
		kept.awaitGone()
	})
}

func TestATTLCountsFromTheAnnotation(t *testing.T) {
	bothWays(t, func(s *scene) {
		from := func(value, start string) string {
			return fmt.Sprintf("metadata: {labels: {cleanup.kyverno.io/ttl: %s}, annotations: {understudy/ttl-from: %q}}", value, start)
		}
		renewed := s.configMap("renewed").with(from("1s", time.Now().Add(time.Hour).Format(time.RFC3339)))
		unreadable := s.configMap("unreadable").with(from("1s", "yesterday"))

		s.configMap("stale").with(from("1h", time.Now().Add(-2*time.Hour).Format(time.RFC3339))).awaitGone()

		unreadable.awaitWarning("understudy/ttl-from")
		s.configMap("witness").with(ttl("2s")).awaitGone()
		renewed.assertExists()
		unreadable.assertExists()
	})
}

func TestAnUnreadableTTLDeletesNothingAndGetsAWarning(t *testing.T) {
	s := beside(t)
	var objects []handle
	for i, value := range []string{"soon", "30", "6M", "1y2d", "1.5d", "999999d"} {
		// Counted from long ago, any reading of the value would have passed.
		object := s.configMap(fmt.Sprint("v", i)).with(fmt.Sprintf(
			`metadata: {labels: {cleanup.kyverno.io/ttl: %q}, annotations: {understudy/ttl-from: "2001-01-01T00:00:00Z"}}`, value))
		object.awaitWarning(value)
		objects = append(objects, object)
	}

	s.configMap("v4").awaitWarning("36h")
	s.settle()
	for _, object := range objects {
		object.assertExists()
	}
}

func TestAnExpiryUsesThePropagationAnnotation(t *testing.T) {
	s := beside(t)
	owner := s.configMap("owner").with("metadata: {annotations: {cleanup.kyverno.io/propagation-policy: Orphan}}")
	dependent := s.dependentOf(owner)

	owner.patch(ttl("1s"))

	owner.awaitGone()
	dependent.await("metadata: {ownerReferences: null}")
}

func TestAnExpiredObjectWithAFinalizerIsDeletedOnlyOnce(t *testing.T) {
	s := beside(t)
	writes := s.watchWrites()

	held := s.configMap("held").with("metadata: {labels: {cleanup.kyverno.io/ttl: 1s}, finalizers: [example.com/hold]}")

	held.awaitThat(func(object *harness.Object) error {
		return covers("terminating", object.GetDeletionTimestamp() != nil, true)
	})
	held.patch("data: {k: v}")
	s.assertOneWrite(writes, "configmaps")
}

func TestTTLCoversKindsAndRightsThatComeLate(t *testing.T) {
	bothWays(t, func(s *scene) {
		s.defineThings()
		expired := s.thing("a").with(ttl("1s"))
		s.settle()
		expired.assertExists()

		s.grantThings("list", "watch", "delete")

		expired.awaitGone()
		resource := "resource_group=$id.example.com"
		s.awaitMetric(1, "kyverno_ttl_controller_info", resource)
		s.awaitMetric(1, "kyverno_ttl_controller_deletedobjects_total", resource)
		s.thing("later").create(ttl("1h"))
		s.settle()
		assert.Equal(s, 1, int(s.metric("kyverno_ttl_controller_deletedobjects_total", resource)), "only what is done counts")
	})
}
