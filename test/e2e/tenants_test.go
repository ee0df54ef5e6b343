package e2e

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/test/harness"
)

func TestANamespacedPolicyCannotReachAnotherNamespace(t *testing.T) {
	const (
		other = `"{{ request.object.data.other }}"`
		leak  = `generate: {data: {data: {k: "{{ to_string(read) }}"}}}`
	)
	template := func(document string) string {
		return `generate: [{template: {interpolate: cel, value: '` + document + `'}}]`
	}
	eachCase(t, map[string]anyPolicy{
		"target":         {kind: "Policy", rule: "generate: {namespace: " + other + ", data: {data: {k: v}}}"},
		"cluster target": {kind: "Policy", rule: "generate: {apiVersion: example.com/v1, kind: Gadget, name: $id, data: {spec: {k: v}}}"},
		"clone":          {kind: "Policy", rule: "generate: {clone: {namespace: " + other + ", name: private}}"},
		"cloneList":      {kind: "Policy", rule: "generate: {namespace: $id, cloneList: {namespace: " + other + ", kinds: [v1/ConfigMap]}}"},
		"configMap":      {kind: "Policy", rule: "context: [{name: read, configMap: {namespace: " + other + ", name: private}}], " + leak},
		"apiCall": {kind: "Policy", rule: `context: [{name: read, apiCall: ` +
			`{urlPath: "/api/v1/namespaces/$id/../{{ request.object.data.other }}/configmaps/private"}}], ` + leak},
		"mutation": {kind: "Policy", rule: "mutate: {patchStrategicMerge: {data: {k: changed}}, " +
			"targets: [{apiVersion: v1, kind: ConfigMap, namespace: " + other + ", name: private}]}"},
		"CEL target": {kind: "NamespacedGeneratingPolicy", spec: template(
			`{apiVersion: v1, kind: ConfigMap, metadata: {name: a-out, namespace: "(( object.data.other ))"}}`)},
		"CEL cluster target": {kind: "NamespacedGeneratingPolicy", spec: template(`{apiVersion: example.com/v1, kind: Gadget, metadata: {name: $id}}`)},
		"CEL read": {kind: "NamespacedGeneratingPolicy", spec: `generate: [{expression: ` +
			`'generator.Apply([resource.Get("v1", "configmaps", object.data.other, "private")])'}]`},
		"cleanup context": {kind: "CleanupPolicy", spec: often + `
context: [{name: read, apiCall: {urlPath: "/api/v1/namespaces/{{ target.data.other }}/configmaps/private"}}]
conditions: {all: [{key: "{{ read.data.k }}", operator: Equals, value: v}]}`},
	}, func(s *scene, row anyPolicy) {
		s.namespace("$id-other").create("")
		private := s.configMap("private").in("$id-other")
		before := private.create("data: {k: v}")
		policy := row.install(s)

		trigger := s.trigger("a", "data: {other: $id-other}")

		policy.awaitWarning()
		s.settle()
		private.assertUntouched(before)
		trigger.assertExists()
		assert.Len(s, private.list(""), 1)
		assert.Len(s, trigger.list(""), 1)
		s.gadget("$id").assertAbsent()
	})
}

func TestANamespacedPolicyIgnoresTriggersElsewhere(t *testing.T) {
	bothWays(t, func(s *scene) {
		s.policy("Policy", "$id").define("", "generate: {generateExisting: true, data: {data: {k: v}}}")
		s.namespace("$id-other").create("")

		s.configMap("foreign").in("$id-other").asTrigger("")
		s.mirrored("own")

		s.settle()
		s.configMap("foreign-out").assertAbsent()
	})
}

func TestANamespacedPolicyCannotCallAService(t *testing.T) {
	bothWays(t, func(s *scene) {
		var called atomic.Bool
		url := s.serve(func(http.ResponseWriter, *http.Request) { called.Store(true) })
		classic := s.policy("Policy", "$id").define("", calling(url))
		cel := s.install("NamespacedGeneratingPolicy", strings.Replace(celGenerating(`string(http.Get("`+url+`").k)`), `"$id", `, "", 1))

		s.trigger("a", "")

		classic.awaitWarning()
		cel.awaitWarning()
		assert.False(s, called.Load())
	})
}

func TestMarksCopiedToAnotherObjectChangeAndRevealNothing(t *testing.T) {
	bothWays(t, func(s *scene) {
		source := s.secret("source").with("stringData: {k: v}")
		s.rules(cloneSource)
		s.tenant("a")
		genuine := s.secret("copy").in("$id-a")
		genuine.awaitExists()
		s.settle()
		genuineBefore, sourceBefore := genuine.get(), source.get()

		// One copy of the marks keeps the trigger, and the other names a namespace that is no tenant.
		outsider := s.namespace("$id-outsider").create("")
		var imitations []handle
		for name, triggerUID := range map[string]string{"copy": genuineBefore.GetLabels()[api.TriggerUIDLabel], "other": string(outsider.GetUID())} {
			imitation := s.secret(name).in("$id-outsider")
			object, labels := imitation.build(map[string]any{}), genuineBefore.GetLabels()
			labels[api.TriggerUIDLabel] = triggerUID
			object.SetLabels(labels)
			object.SetAnnotations(genuineBefore.GetAnnotations())
			stored := imitation.store(object)
			if s.mode != harness.Standalone {
				s.submit(harness.Resync(stored, false))
				s.submit(harness.Resync(stored, true))
			}
			imitations = append(imitations, imitation)
		}
		s.settle()

		for _, imitation := range imitations {
			if object := imitation.find(); object != nil {
				assert.Nil(s, object.Object["data"])
			}
			imitation.discard()
		}
		s.settle()
		assert.Empty(s, imitations[0].list(""))
		genuine.assertUntouched(genuineBefore)
		source.assertUntouched(sourceBefore)
	})
}
