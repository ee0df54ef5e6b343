package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

const celSynchronized = "\nevaluation: {synchronize: {enabled: true}}\n"

// celGenerating is the part of a spec that makes "<trigger>-out" with the value of an expression as k.
func celGenerating(expression string) string {
	return "\ngenerate:\n- expression: |\n    " + strings.Replace(celMirror, "object.data", `{"k": `+expression+`}`, 1)
}

func TestACELTargetHasKyvernosLabelsExactly(t *testing.T) {
	bothWays(t, func(s *scene) {
		s.cel = true
		s.mirror()

		trigger, target := s.mirrored("a")

		assert.Equal(s, map[string]string{
			"app.kubernetes.io/managed-by":          "kyverno",
			"generate.kyverno.io/policy-name":       s.id,
			"generate.kyverno.io/trigger-group":     "",
			"generate.kyverno.io/trigger-version":   "v1",
			"generate.kyverno.io/trigger-kind":      "ConfigMap",
			"generate.kyverno.io/trigger-namespace": s.id,
			"generate.kyverno.io/trigger-name":      "a",
			"generate.kyverno.io/trigger-uid":       string(trigger.get().GetUID()),
		}, target.get().GetLabels())
	})
}

func TestATemplateRendersEachDocumentWithVariablesAndConditions(t *testing.T) {
	bothWays(t, func(s *scene) {
		s.install("GeneratingPolicy", celSynchronized+`
matchConditions: [{name: wanted, expression: "object.data.size != '0'"}]
variables: [{name: size, expression: "int(object.data.size) * 2"}]
generate:
- template:
    interpolate: cel
    value: |
      apiVersion: example.com/v1
      kind: Widget
      metadata: {name: "(( object.metadata.name ))-out", namespace: "(( namespaceObject.metadata.name ))"}
      spec: {size: "(( variables.size ))", serial: 9007199254740993}
      ---
      apiVersion: example.com/v1
      kind: Gadget
      metadata: {name: $id}`)

		trigger := s.trigger("a", `data: {size: "2"}`)
		s.widget("a-out").await("spec: {size: 4, serial: 9007199254740993}")
		s.gadget("$id").awaitExists()

		trigger.patch(`data: {size: "0"}`)
		s.widget("a-out").awaitGone()
		s.gadget("$id").awaitGone()
	})
}

func TestAFetchedObjectIsKeptInStepWithItsSource(t *testing.T) {
	bothWays(t, func(s *scene) {
		owner := s.configMap("owner").create("")
		source := s.widget("source").with(fmt.Sprintf(
			"metadata: {ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: owner, uid: %s}]}, spec: {k: v}", owner.GetUID()))
		s.namespace("$id-a").create("")
		policy := s.install("GeneratingPolicy", celSynchronized+`
generate: [{expression: 'generator.Apply("$id-a", [resource.Get("example.com/v1", "widgets", "$id", "source")])'}]`)
		s.trigger("a", "")
		copied := source.in("$id-a")
		copied.await(fmt.Sprintf("metadata: {ownerReferences: null, labels: {generate.kyverno.io/source-uid: %s}}", source.get().GetUID()))

		source.patch("spec: {k: edited}")
		copied.await("metadata: {ownerReferences: null}, spec: {k: edited}")

		source.delete()
		copied.awaitGone()
		source.create("spec: {k: again}")
		last := copied.await("spec: {k: again}")

		policy.delete()
		s.settle()
		copied.assertSame(last)
	})
}

func TestAFetchedListFollowsItsSelector(t *testing.T) {
	bothWays(t, func(s *scene) {
		const shared = `metadata: {labels: {shared: "true"}}`
		leaving := s.secret("leaving").with(shared)
		s.namespace("$id-a").create("")
		s.install("GeneratingPolicy", celSynchronized+`
generate: [{expression: 'generator.Apply("$id-a", [resource.List("v1", "secrets", "$id", {"shared": "true"})])'}]`)
		s.trigger("a", "")
		leaving.in("$id-a").awaitExists()

		joining := s.secret("joining").with(shared)
		leaving.patch("metadata: {labels: {shared: null}}")

		joining.in("$id-a").awaitExists()
		leaving.in("$id-a").awaitGone()
	})
}

func TestEditingACELPolicyUpdatesInPlaceAndPrunesOldNames(t *testing.T) {
	bothWays(t, func(s *scene) {
		s.install("GeneratingPolicy", celSynchronized+celGenerating(`"v"`))
		_, target := s.mirrored("a")
		before := target.get()

		s.install("GeneratingPolicy", celSynchronized+celGenerating(`"edited"`))
		target.await("data: {k: edited}")
		target.assertSame(before)

		s.install("GeneratingPolicy", celSynchronized+strings.Replace(celGenerating(`"v"`), "-out", "-renamed", 1))
		s.configMap("a-renamed").awaitExists()
		target.awaitGone()
	})
}

func TestAnUpdateKeepsTheTargetsOfACELPolicyThatListsOnlyCreate(t *testing.T) {
	bothWays(t, func(s *scene) {
		s.install("GeneratingPolicy", celSynchronized+`
matchConstraints: {objectSelector: $ours, resourceRules: [`+strings.Replace(configMapRule, ", UPDATE", "", 1)+`]}`+celGenerating(`"v"`))
		trigger, target := s.mirrored("a")
		before := target.get()

		trigger.patch("data: {k: updated}")
		s.drain()
		s.settle()
		target.assertUntouched(before)

		trigger.delete()
		target.awaitGone()
	})
}

func TestACELPolicyThatListsDeleteGeneratesFromTheOldObject(t *testing.T) {
	bothWays(t, func(s *scene) {
		s.install("GeneratingPolicy", `
matchConstraints: {objectSelector: $ours, resourceRules: [`+strings.Replace(configMapRule, "CREATE, UPDATE", "DELETE", 1)+`]}
generate: [{expression: '`+strings.ReplaceAll(celMirror, "object.", "oldObject.")+`'}]`)
		trigger := s.trigger("a", "data: {k: v}")
		s.settle()
		s.configMap("a-out").assertAbsent()

		trigger.delete()

		s.configMap("a-out").await("data: {k: v}")
	})
}

func TestANamespacedGeneratingPolicySynchronizesWithinItsNamespace(t *testing.T) {
	bothWays(t, func(s *scene) {
		spec := celSynchronized + strings.Replace(celGenerating("object.data.k"), `"$id", `, "", 1)
		policy := s.install("NamespacedGeneratingPolicy", spec)
		s.namespace("$id-other").create("")
		s.configMap("foreign").in("$id-other").asTrigger("data: {k: v}")
		a, aTarget := s.mirrored("a")
		_, bTarget := s.mirrored("b")

		a.delete()
		aTarget.awaitGone()
		s.install("NamespacedGeneratingPolicy", strings.Replace(spec, "object.data.k", `"edited"`, 1))
		bTarget.await("data: {k: edited}")
		s.configMap("foreign-out").assertAbsent()
		s.configMap("foreign-out").in("$id-other").assertAbsent()

		policy.delete()
		bTarget.awaitGone()
	})
}

func TestATriggerWithALongNameIsServed(t *testing.T) {
	bothFamilies(t, func(s *scene) {
		s.mirror(synchronized)

		trigger, target := s.mirrored(strings.Repeat("long-", 20) + "name")

		trigger.delete()
		target.awaitGone()
	})
}
