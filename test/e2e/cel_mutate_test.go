package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

const (
	mutateExisting = "\nevaluation: {mutateExisting: {enabled: true}}\n"
	// celTargetWidgets picks the Widgets that have the label target: $id.
	celTargetWidgets = `
targetMatchConstraints:
  objectSelector: {matchLabels: {target: $id}}
  resourceRules: [{apiGroups: [example.com], apiVersions: [v1], resources: [widgets], operations: ["*"]}]
`
	celAddLabel = `
mutations:
- patchType: ApplyConfiguration
  applyConfiguration: {expression: 'Object{metadata: Object.metadata{labels: {"patched": "true"}}}'}
`
	patched   = `metadata: {labels: {patched: "true"}}`
	unpatched = "metadata: {labels: {patched: null}}"
)

func TestAMutatingPolicyPatchesTheExistingObjectsThatItMatches(t *testing.T) {
	bothWays(t, func(s *scene) {
		fitting, spared := s.trigger("fitting", "data: {k: v}"), s.trigger("spared", "data: {k: other}")
		filtered := s.trigger("filtered", "data: {k: v}")

		s.install("MutatingPolicy", mutateExisting+`matchConditions: [{name: wanted, expression: "object.data.k == 'v'"}]`+celAddLabel)

		fitting.await(patched + ", data: {k: v}")
		s.assertAtRest()
		spared.assertHas(unpatched)
		filtered.assertHas(unpatched)
	})
}

// It used to cache every object of the kind, for requests that never come.
func TestAMutatingPolicyThatNoRequestFiresWatchesNothing(t *testing.T) {
	bothWays(t, func(s *scene) {
		s.defineThings()
		s.grantThings()
		thing := s.thing("a").with("")
		calls := s.watchCalls()

		s.install("MutatingPolicy", `
evaluation: {admission: {enabled: false}, mutateExisting: {enabled: true}}
matchConstraints: {resourceRules: [{apiGroups: [$id.example.com], apiVersions: [v1], resources: [things], operations: [CREATE]}]}`+celAddLabel)

		thing.await(patched)
		s.settle()
		for _, request := range calls() {
			// The watch for TTLs has a selector.
			if request.Group == s.id+".example.com" && !strings.Contains(request.URI, "labelSelector") {
				assert.NotEqual(s, "watch", request.Verb)
			}
		}
	})
}

func TestATriggerMakesAMutatingPolicyPatchItsTargets(t *testing.T) {
	bothWays(t, func(s *scene) {
		s.install("MutatingPolicy", mutateExisting+celTargetWidgets+`
targetMatchConditions: [{name: open, expression: "object.spec.open == true"}]
variables: [{name: by, expression: request.object.metadata.name}]
mutations:
- patchType: JSONPatch
  jsonPatch: {expression: '[JSONPatch{op: "add", path: "/spec/by", value: variables.by}]'}`)
		s.settle()
		open := s.widget("open").with("metadata: {labels: {target: $id}}, spec: {open: true}")
		closed := s.widget("closed").with("metadata: {labels: {target: $id}}, spec: {open: false}")
		unlabelled := s.widget("unlabelled").with("spec: {open: true}")

		s.trigger("a", "")

		open.await("spec: {by: a}")
		s.drain()
		s.settle()
		closed.assertHas("spec: {by: null}")
		unlabelled.assertHas("spec: {by: null}")
	})
}

func TestAMutatingPolicyCanFetchItsTargetsWithAnExpression(t *testing.T) {
	bothWays(t, func(s *scene) {
		named, other := s.secret("named").with(""), s.secret("other").with("")
		s.install("MutatingPolicy", mutateExisting+`
targetMatchConstraints: {expression: 'resource.Get("v1", "secrets", "$id", object.data.secret)'}`+celAddLabel)

		s.trigger("a", "data: {secret: named}")

		named.await(patched)
		other.assertHas(unpatched)
	})
}

func TestANamespaceSelectorNarrowsNamespacesAsTargets(t *testing.T) {
	bothWays(t, func(s *scene) {
		gold := s.namespace("$id-gold").with("metadata: {labels: {target: $id, tier: gold}}")
		plain := s.namespace("$id-plain").with("metadata: {labels: {target: $id}}")

		s.install("MutatingPolicy", mutateExisting+`
targetMatchConstraints:
  objectSelector: {matchLabels: {target: $id}}
  namespaceSelector: {matchLabels: {tier: gold}}
  resourceRules: [{apiGroups: [""], apiVersions: [v1], resources: [namespaces], operations: ["*"]}]`+celAddLabel)
		s.trigger("a", "")

		gold.await(patched)
		s.settle()
		plain.assertHas(unpatched)
	})
}

func TestANamespacedMutatingPolicyPatchesOnlyItsOwnNamespace(t *testing.T) {
	bothWays(t, func(s *scene) {
		s.namespace("$id-other").create("")
		own := s.widget("w").with("metadata: {labels: {target: $id}}")
		foreign := own.in("$id-other").with("metadata: {labels: {target: $id}}")

		s.install("NamespacedMutatingPolicy", mutateExisting+celTargetWidgets+celAddLabel)
		s.trigger("a", "")

		own.await(patched)
		s.drain()
		s.settle()
		foreign.assertHas(unpatched)
	})
}

func TestAnErrorOnOneTargetOfAMutatingPolicyIsReportedAndTheOthersGoOn(t *testing.T) {
	bothWays(t, func(s *scene) {
		broken := s.widget("a-broken").with("metadata: {labels: {target: $id}}, spec: {}")
		healthy := s.widget("b-healthy").with("metadata: {labels: {target: $id}}, spec: {open: true}")

		policy := s.install("MutatingPolicy", mutateExisting+celTargetWidgets+`targetMatchConditions: [{name: open, expression: "object.spec.open == true"}]`+celAddLabel)
		s.trigger("a", "")

		healthy.await(patched)
		policy.awaitWarning("a-broken", "open")
		broken.assertHas(unpatched)
	})
}
