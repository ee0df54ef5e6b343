package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/understudy/understudy/pkg/api"
)

// cloneSource gives each tenant a copy of the scene's Secret "source".
const cloneSource = `
match: $tenants
generate: {synchronize: true, kind: Secret, namespace: "$name", name: copy, clone: {namespace: $id, name: source}}`

func TestATargetHasKyvernosLabelsExactly(t *testing.T) {
	bothWays(t, func(s *scene) {
		s.policy("Policy", "$id").define("", `generate: {data: {metadata: {labels: {own: label, app.kubernetes.io/managed-by: helm}}, data: {k: v}}}`)

		trigger, target := s.mirrored("a")

		stored := target.get()
		assert.Equal(s, map[string]string{
			"own":                                   "label",
			"app.kubernetes.io/managed-by":          "kyverno",
			"generate.kyverno.io/policy-name":       s.id,
			"generate.kyverno.io/policy-namespace":  s.id,
			"generate.kyverno.io/rule-name":         "first",
			"generate.kyverno.io/trigger-group":     "",
			"generate.kyverno.io/trigger-version":   "v1",
			"generate.kyverno.io/trigger-kind":      "ConfigMap",
			"generate.kyverno.io/trigger-namespace": s.id,
			"generate.kyverno.io/trigger-uid":       string(trigger.get().GetUID()),
		}, stored.GetLabels())
		assert.NotEmpty(s, stored.GetAnnotations()[api.RecordAnnotation])
		assert.Empty(s, stored.GetOwnerReferences())
	})
}

func TestACopyNamesItsSourceAndDropsWhatBelongsToIt(t *testing.T) {
	bothWays(t, func(s *scene) {
		owner := s.configMap("owner").create("")
		source := s.secret("source").create(fmt.Sprintf(`
metadata:
  finalizers: [example.com/hold]
  ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: owner, uid: %s}]
  labels: {own: label, kustomize.toolkit.fluxcd.io/name: apps}
  annotations:
    own: annotation
    kubectl.kubernetes.io/last-applied-configuration: "{}"
    argocd.argoproj.io/tracking-id: app
    meta.helm.sh/release-name: release
stringData: {k: v}`, owner.GetUID()))
		s.rules(cloneSource)

		tenant := s.tenant("a")

		copied := s.secret("copy").in("$id-a")
		copied.await("data: {k: dg==}")
		copied.assertHas(fmt.Sprintf(`
metadata:
  finalizers: null
  ownerReferences: null
  annotations:
    own: annotation
    kubectl.kubernetes.io/last-applied-configuration: null
    argocd.argoproj.io/tracking-id: null
    meta.helm.sh/release-name: null
  labels:
    own: label
    kustomize.toolkit.fluxcd.io/name: null
    generate.kyverno.io/policy-namespace: ""
    generate.kyverno.io/trigger-kind: Namespace
    generate.kyverno.io/trigger-namespace: ""
    generate.kyverno.io/trigger-uid: %s
    generate.kyverno.io/source-group: ""
    generate.kyverno.io/source-version: v1
    generate.kyverno.io/source-kind: Secret
    generate.kyverno.io/source-namespace: $id
    generate.kyverno.io/source-uid: %s`, tenant.get().GetUID(), source.GetUID()))
	})
}

func TestForeachMakesATargetForEachElementAndPrunesThoseDropped(t *testing.T) {
	bothWays(t, func(s *scene) {
		s.secret("source").create("stringData: {k: v}")
		s.rules(`
generate:
  synchronize: true
  foreach:
  - list: split(request.object.data.names, ',')
    context: [{name: loud, variable: {jmesPath: to_upper(element)}}]
    preconditions: {all: [{key: "{{ element }}", operator: NotEquals, value: skipped}]}
    apiVersion: v1
    kind: ConfigMap
    namespace: $id
    name: "{{ element }}"
    data: {data: {position: "at {{ elementIndex }}", loud: "{{ loud }}"}}
  - list: split(request.object.data.names, ',')
    apiVersion: v1
    kind: Secret
    namespace: $id
    name: "{{ element }}"
    clone: {namespace: $id, name: source}`)

		trigger := s.trigger("a", `data: {names: "one,skipped,two"}`)

		one := s.configMap("one").await("data: {position: at 0, loud: ONE}")
		s.configMap("two").await("data: {position: at 2, loud: TWO}")
		s.secret("two").await("data: {k: dg==}")
		s.configMap("skipped").assertAbsent()

		trigger.patch("data: {names: one}")
		s.configMap("two").awaitGone()
		s.secret("two").awaitGone()
		s.configMap("one").assertSame(one)

		trigger.delete()
		s.configMap("one").awaitGone()
		s.secret("one").awaitGone()
	})
}

func TestContextEntriesFeedATarget(t *testing.T) {
	bothWays(t, func(s *scene) {
		s.configMap("sizes").create("data: {small: 1Gi}")
		s.widget("w").create("spec: {count: 2}")
		s.rules(`
context:
- {name: size, variable: {jmesPath: request.object.data.size, default: small}}
- {name: sizes, configMap: {namespace: $id, name: sizes}}
- {name: count, apiCall: {urlPath: "/apis/example.com/v1/namespaces/{{ request.namespace }}/widgets", jmesPath: "items[0].spec.count"}}
- {name: fallback, apiCall: {urlPath: /api/v1/namespaces/$id/configmaps/absent, default: none}}
- {name: unused, configMap: {namespace: $id, name: absent}}
generate:
  data:
    data:
      memory: '{{ multiply(sizes.data."{{ size }}", count) }}'
      fallback: "{{ fallback }}"`)

		s.trigger("a", "data: {k: v}")

		s.configMap("a-out").await("data: {memory: 2Gi, fallback: none}")
	})
}

func TestOnlyTriggersThatARuleSelectsAreServed(t *testing.T) {
	const ours = "kinds: [ConfigMap], selector: $ours"
	eachCase(t, map[string]string{
		"names":             `match: {any: [{resources: {` + ours + `, names: ["cho*"]}}]}`,
		"namespaces":        `match: {resources: {` + ours + `, namespaces: ["*-gold"]}}`,
		"namespaceSelector": `match: {all: [{resources: {` + ours + `}}, {resources: {kinds: [ConfigMap], namespaceSelector: {matchLabels: {tier: gold}}}}]}`,
		"annotations":       `match: {any: [{resources: {` + ours + `, annotations: {"example.com/*": "y?s"}}}]}`,
		"exclude":           `exclude: {any: [{resources: {names: [other]}}]}`,
		"preconditions":     `preconditions: {all: [{key: "{{ request.object.data.size }}", operator: GreaterThan, value: 1Gi}]}`,
	}, func(s *scene, selection string) {
		s.namespace("$id-gold").create("metadata: {labels: {tier: gold}}")
		s.rules(selection + ", generate: {data: {data: {k: v}}}")

		s.trigger("other", "data: {size: 1Mi}")
		s.configMap("chosen").in("$id-gold").asTrigger(`metadata: {annotations: {example.com/wanted: "yes"}}, data: {size: 2Gi}`)

		s.configMap("chosen-out").awaitExists()
		s.drain()
		s.settle()
		s.configMap("other-out").assertAbsent()
	})
}

func TestResourceFiltersSpareTriggersButNotTargets(t *testing.T) {
	bothWays(t, func(s *scene) {
		s.rules(`generate: {name: "filtered-for-$name", data: {data: {k: v}}}`)

		s.trigger("filtered", "")
		s.trigger("a", "")

		s.configMap("filtered-for-a").awaitExists()
		s.drain()
		s.settle()
		s.configMap("filtered-for-filtered").assertAbsent()
	})
}

func TestARuleThatListsDeleteGeneratesWhenItsTriggerGoes(t *testing.T) {
	bothWays(t, func(s *scene) {
		s.rules(`
match: {any: [{resources: {kinds: [ConfigMap], selector: $ours, operations: [DELETE]}}]}
generate: {synchronize: true, data: {data: {last: "{{ request.object.data.k }}", operation: "{{ request.operation }}"}}}`)
		trigger, target := s.trigger("a", "data: {k: v}"), s.configMap("a-out")
		s.settle()
		target.assertAbsent()

		trigger.delete()

		made := target.await("data: {last: v, operation: DELETE}")
		s.settle()
		target.assertUntouched(made)
	})
}

func TestARuleThatNamesItsTargetsAfreshMakesOneForEachUpdate(t *testing.T) {
	bothWays(t, func(s *scene) {
		s.rules(`
match: {any: [{resources: {kinds: [ConfigMap], selector: $ours, operations: [UPDATE]}}]}
generate:
  synchronize: true
  name: "edit-{{ random('[a-z]{12}') }}"
  data: {data: {was: "{{ request.oldObject.data.k }}"}}`)
		trigger := s.trigger("a", "data: {k: v0}")
		s.settle()

		for i := 1; i <= 3; i++ {
			trigger.patch(fmt.Sprintf("data: {k: v%d}", i))
			s.configMap("").awaitCount(api.PolicyNameLabel, i, i)
		}

		s.settle()
		var earlier []string
		for _, target := range s.configMap("").list(api.PolicyNameLabel) {
			earlier = append(earlier, field(&target, "data", "was"))
		}
		assert.ElementsMatch(s, []string{"v0", "v1", "v2"}, earlier)
	})
}

func TestBracesInDataAreNeverEvaluated(t *testing.T) {
	bothFamilies(t, func(s *scene) {
		const data = `data: {classic: "{{ request.object.metadata.uid }}", cel: "(( object.metadata.uid ))", reference: "$(./../cel)"}`
		s.mirror(synchronized)

		s.trigger("a", data)

		s.configMap("a-out").await(data)
	})
}

// The API server reads an apply as YAML, which used to fold some of these into spaces and refuse others.
func TestEveryCharacterOfAValueReachesTheTarget(t *testing.T) {
	s := beside(t)
	s.mirror(synchronized)
	for name, value := range map[string]string{
		"breaks":   `a \u0085 b \u2028 c \u2029 d`,
		"controls": `\u007f\u0080\u009f\u0000\u001b\ufffe\uffff`,
		"others":   `\ufeff<é&\u00a0\U0001F600\\u0085>\t\r\n`,
	} {
		data := `data: {k: "` + value + `"}`
		s.trigger(name, data)
		s.configMap(name + "-out").await(data)
	}
	s.assertAtRest()
}

func TestATargetCanHaveAKeyTooLongForYAML(t *testing.T) {
	s := beside(t)
	key := strings.Repeat("k", 1100)
	s.rules(`generate: {synchronize: true, apiVersion: example.com/v1, kind: Widget, data: {spec: "{{ parse_json(request.object.data.k) }}"}}`)

	s.trigger("a", `data: {k: '{"`+key+`": "v"}'}`)

	s.widget("a-out").await("spec: {? " + key + " : v}")
	s.assertAtRest()
}

func TestAClusterScopedCustomTargetKeepsLargeIntegers(t *testing.T) {
	bothWays(t, func(s *scene) {
		s.rules(`generate: {synchronize: true, apiVersion: example.com/v1, kind: Gadget, namespace: "", name: $id, data: {spec: {serial: 9007199254740993}}}`)

		trigger := s.trigger("a", "")

		s.gadget("$id").await("spec: {serial: 9007199254740993}")
		trigger.delete()
		s.gadget("$id").awaitGone()
	})
}

func TestGenerateExistingServesOlderTriggers(t *testing.T) {
	bothFamilies(t, func(s *scene) {
		s.trigger("a", "data: {k: a}")
		s.trigger("b", "data: {k: b}")
		nextSecond()

		s.mirror(forExisting)

		s.configMap("a-out").await("data: {k: a}")
		s.configMap("b-out").await("data: {k: b}")
	})
}
