package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/test/harness"
)

func (h handle) awaitRecord() *harness.Object {
	h.s.Helper()
	return h.awaitThat(func(object *harness.Object) error {
		return covers("has a record", object.GetAnnotations()[api.RecordAnnotation] != "", true)
	})
}

// asKyvernos creates the object as Kyverno's controller would, for a policy's first rule and a ConfigMap.
func (h handle) asKyvernos(policy string, trigger types.UID, content string) *harness.Object {
	h.s.Helper()
	object := h.build(h.s.parse(content + `
metadata:
  labels:
    app.kubernetes.io/managed-by: kyverno
    generate.kyverno.io/policy-name: ` + policy + `
    generate.kyverno.io/policy-namespace: ""
    generate.kyverno.io/rule-name: first
    generate.kyverno.io/trigger-group: ""
    generate.kyverno.io/trigger-version: v1
    generate.kyverno.io/trigger-kind: ConfigMap
    generate.kyverno.io/trigger-namespace: $id
    generate.kyverno.io/trigger-uid: ` + string(trigger)))
	stored, err := h.client().Create(h.s.ctx, object, metav1.CreateOptions{FieldManager: "Kyverno"})
	require.NoError(h.s, err)
	return stored
}

func TestKyvernosObjectsAreTakenOverInPlaceAndItsLeftoversSpared(t *testing.T) {
	privateBothWays(t, func(s *scene) {
		s.policy("ClusterPolicy", "$id").define("useServerSideApply: true", "generate: {synchronize: true, data: {data: {k: v, dropped: v}}}")
		trigger := s.configMap("a").create(labelled)
		const content = "data: {k: v, dropped: v}"
		inherited := s.configMap("a-out").asKyvernos("$id", trigger.GetUID(), content)
		ofNoPolicy := s.configMap("of-no-policy").asKyvernos("$id-gone", trigger.GetUID(), content)
		ofNoTrigger := s.configMap("b-out").asKyvernos("$id", "aaaaaaaa-0000-4000-8000-000000000000", content)
		writes := s.watchWrites()

		s.start()

		target := s.configMap("a-out")
		target.awaitRecord()
		s.assertOneWrite(writes, "configmaps")
		s.awaitMetric(2, "understudy_leftovers")

		s.policy("ClusterPolicy", "$id").define("useServerSideApply: true", "generate: {synchronize: true, data: {data: {k: v}}}")
		target.await("data: {k: v, dropped: null}")
		target.assertSame(inherited)

		s.configMap("a").delete()
		target.awaitGone()
		s.configMap("of-no-policy").assertUntouched(ofNoPolicy)
		s.configMap("b-out").assertUntouched(ofNoTrigger)
	})
}

// Whoever restores a target owns its labels, and so used to pass for Kyverno, whose fields are trusted.
func TestAnEditDuringDowntimeByWhoeverRestoredTheTargetIsReverted(t *testing.T) {
	privateBothWays(t, func(s *scene) {
		s.start()
		s.mirror(synchronized)
		_, edited := s.mirrored("a")
		_, extended := s.mirrored("b")
		s.drain()
		s.stop()
		restored := map[handle]*harness.Object{}
		for _, target := range []handle{edited, extended} {
			backup := target.get()
			target.delete()
			restored[target] = target.restore(backup)
		}
		s.start()
		for target, object := range restored {
			target.awaitThat(func(now *harness.Object) error {
				return covers("its record has its UID", strings.Contains(now.GetAnnotations()[api.RecordAnnotation], string(object.GetUID())), true)
			})
		}
		s.stop()
		edited.patch("data: {k: tampered}")
		extended.patch("data: {stray: v}")

		s.start()

		edited.await("data: {k: v}")
		extended.await("data: {k: v, stray: null}")
	})
}

// Whoever creates a Secret owns its default type, which then looks like a field that was added.
func TestARestartWritesNothingToAnAdoptedTargetWithDefaults(t *testing.T) {
	privateBothWays(t, func(s *scene) {
		s.start()
		target := s.secret("adopted").with("stringData: {k: old}")
		s.rules("generate: {synchronize: true, kind: Secret, name: adopted, data: {stringData: {k: v}}}")
		s.trigger("a", "")
		target.await("data: {k: dg==}")
		s.drain()
		s.stop()
		writes := s.watchWrites()

		s.start()

		s.settle()
		assert.Empty(s, writes())
	})
}

func TestKyvernosCopyIsTakenOverWhenItsSourceComesLate(t *testing.T) {
	privateBothWays(t, func(s *scene) {
		trigger := s.configMap("a").create(labelled)
		nextSecond()
		s.rules("generate: {synchronize: true, kind: Secret, name: copy, clone: {namespace: $id, name: source}}")
		target := s.secret("copy")
		inherited := target.asKyvernos("$id", trigger.GetUID(), "stringData: {k: old}")
		s.start()
		s.settle()

		s.secret("source").create("stringData: {k: v}")

		target.await("data: {k: dg==}")
		target.assertSame(inherited)
	})
}
