package e2e

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	eventsv1 "k8s.io/api/events/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/understudy/understudy/test/harness"
)

func TestSuccessEventsFollowTheSetting(t *testing.T) {
	s := private(t, harness.WithCleanup)
	s.start("--omitEvents=")
	policy := s.mirror(synchronized)
	_, unannounced := s.mirrored("early")
	s.settle()
	assert.Empty(t, unannounced.events())

	settings := s.configMap("kyverno").in(harness.Namespace)
	settings.patch(`data: {generateSuccessEvents: "true"}`)
	t.Cleanup(func() { settings.patch("data: {generateSuccessEvents: null}") })
	s.settle()
	_, target := s.mirrored("a")

	onTarget := target.awaitEvent("Normal")
	assert.Equal(t, "PolicyApplied", onTarget.Reason)
	assert.Equal(t, "None", onTarget.Action)
	assert.Equal(t, "kyverno-generate", onTarget.ReportingController)
	assert.Equal(t, s.expand("Created ConfigMap a-out as a result of applying policy $id/first"), onTarget.Note)
	onPolicy := policy.awaitEvent("Normal")
	assert.Equal(t, "Resource Generated", onPolicy.Action)
	assert.Equal(t, policy.get().GetUID(), onPolicy.Regarding.UID)
	require.NotNil(t, onPolicy.Related)
	assert.Equal(t, "a-out", onPolicy.Related.Name)

	s.configMap("target").create("")
	mutating := s.policy("ClusterPolicy", "$id-mutate").define("", mutateTarget+"  patchStrategicMerge: {data: {k: v}}")
	s.trigger("b", "data: {k: v}")
	assert.Equal(t, "Resource Mutated", mutating.awaitEvent("Normal").Action)

	cleaning := s.install("ClusterCleanupPolicy", often)
	assert.Equal(t, "Resource Cleaned Up", cleaning.awaitEvent("Normal").Action)

	s.stop()
	cleaning.delete()
	s.start("--omitEvents=PolicyApplied")
	_, omitted := s.mirrored("late")
	s.settle()
	assert.Empty(t, omitted.events())
}

func TestAFailureIsAWarningOnThePolicyThatNamesTheTrigger(t *testing.T) {
	bothWays(t, func(s *scene) {
		policy := s.rules(`generate: {data: {data: {k: "{{ request.object.data.absent }}"}}}`)
		s.trigger("a", "data: {k: v}")

		event := policy.awaitEvent("Warning", "$id", "first", "absent")

		assert.Equal(s, "PolicyError", event.Reason)
		assert.Equal(s, "kyverno-generate", event.ReportingController)
		assert.Equal(s, policy.get().GetUID(), event.Regarding.UID)
		require.NotNil(s, event.Related)
		assert.Equal(s, "a", event.Related.Name)
	})
}

func (h handle) events() []eventsv1.Event {
	h.s.Helper()
	list, err := h.s.cluster.Client.EventsV1().Events(cmp.Or(h.namespace, metav1.NamespaceDefault)).List(h.s.ctx, metav1.ListOptions{
		FieldSelector: "regarding.name=" + h.name + ",regarding.kind=" + h.kind,
	})
	require.NoError(h.s, err)
	return list.Items
}

// awaitEvent waits for an event about the object whose note has all the words. The type may be empty.
func (h handle) awaitEvent(eventType string, words ...string) (found eventsv1.Event) {
	h.s.Helper()
	h.s.eventually(func() error {
		var notes []string
		for _, found = range h.events() {
			if (eventType == "" || found.Type == eventType) && h.s.mentions(found.Note, words...) == nil {
				return nil
			}
			notes = append(notes, found.Type+": "+found.Note)
		}
		return fmt.Errorf("%s has no %s event with %q, only %q", h, eventType, words, notes)
	})
	return found
}

func (h handle) awaitWarning(words ...string) {
	h.s.Helper()
	h.awaitEvent("Warning", words...)
}

func (s *scene) mentions(text string, words ...string) error {
	if slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(text, s.expand(word)) }) {
		return fmt.Errorf("%q lacks one of %q", text, words)
	}
	return nil
}
