package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

// mutateTarget begins a rule that patches the scene's ConfigMap "target".
const mutateTarget = `
mutate:
  targets: [{apiVersion: v1, kind: ConfigMap, namespace: $id, name: target}]
`

func (s *scene) deployment(name string) handle {
	s.Helper()
	return s.object("apps/v1", "Deployment", name).with(`
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {containers: [{name: app, image: "app:latest"}, {name: proxy, image: "proxy:1"}]}`)
}

func TestEachStyleOfPatchChangesAnExistingObject(t *testing.T) {
	eachCase(t, map[string]struct{ patch, want string }{
		"strategic merge": {
			`patchStrategicMerge: {data: {+(old): ignored, +(by): "$name", copy: "{{ target.data.old }}", dropped: null}}`,
			"data: {old: v, by: a, copy: v, dropped: null}",
		},
		"JSON 6902": {
			`patchesJson6902: '[{"op": "remove", "path": "/data/dropped"}, {"op": "add", "path": "/metadata/labels/by", "value": "$name"}]'`,
			"metadata: {labels: {by: a}}, data: {old: v, dropped: null}",
		},
		"foreach": {
			`foreach: [{list: "split(request.object.data.keys, ',')", patchStrategicMerge: {data: {"{{ element }}": "$name"}}}]`,
			"data: {one: a, two: a, old: v}",
		},
	}, func(s *scene, row struct{ patch, want string }) {
		target := s.configMap("target").with("data: {old: v, dropped: v}")
		policy := s.rules(mutateTarget + "  " + row.patch)
		writes := s.watchWrites()

		trigger := s.trigger("a", `data: {keys: "one,two"}`)

		mutated := target.await(row.want)
		assert.Empty(s, mutated.GetAnnotations())
		s.drain()
		trigger.patch("data: {unrelated: v}")
		s.drain()
		s.assertOneWrite(writes, "configmaps")
		policy.delete()
		s.settle()
		target.assertUntouched(mutated)
	})
}

func TestAnAnchorPicksTheListItemsToPatch(t *testing.T) {
	bothWays(t, func(s *scene) {
		web := s.deployment("web")
		s.rules(`
mutate:
  targets: [{apiVersion: apps/v1, kind: Deployment, namespace: $id, name: web}]
  patchStrategicMerge: {spec: {template: {spec: {containers: [{(image): "*:latest", workingDir: /patched}]}}}}`)

		s.trigger("a", "")

		web.await("spec: {template: {spec: {containers: [{name: app, workingDir: /patched}, {name: proxy, workingDir: null}]}}}")
	})
}

func TestTargetsArePickedByGlobSelectorAndPrecondition(t *testing.T) {
	bothWays(t, func(s *scene) {
		const fitting = "metadata: {labels: {app: web}}, spec: {open: true}"
		picked := s.widget("web-1").with(fitting)
		spared := []handle{
			s.widget("db-1").with(fitting),
			s.widget("web-unlabelled").with("spec: {open: true}"),
			s.widget("web-closed").with("metadata: {labels: {app: web}}, spec: {open: false}"),
		}
		s.rules(`
mutate:
  targets:
  - apiVersion: example.com/v1
    kind: Widget
    namespace: $id
    name: "web-*"
    selector: {matchLabels: {app: web}}
    context: [{name: own, variable: {jmesPath: target.metadata.name}}]
    preconditions: {all: [{key: "{{ target.spec.open }}", operator: Equals, value: true}]}
  patchStrategicMerge: {spec: {patched: "{{ own }}"}}`)

		s.trigger("a", "")

		picked.await("spec: {patched: web-1}")
		s.settle()
		for _, widget := range spared {
			widget.assertHas("spec: {patched: null}")
		}
	})
}

func TestASubresourceCanBeTheTarget(t *testing.T) {
	bothWays(t, func(s *scene) {
		web := s.deployment("web")
		s.rules(`
mutate:
  targets: [{apiVersion: apps/v1, kind: Deployment/scale, namespace: $id, name: "w*"}]
  patchStrategicMerge: {spec: {replicas: 3}}`)

		s.trigger("a", "")

		web.await("spec: {replicas: 3}")
	})
}

func TestManyTriggersEachAddToOneTargetExactlyOnce(t *testing.T) {
	bothWays(t, func(s *scene) {
		const count = 12
		target := s.widget("target").with("spec: {names: [], count: 0}")
		const targets = "targets: [{apiVersion: example.com/v1, kind: Widget, namespace: $id, name: target}]"
		s.rules(
			`mutate: {`+targets+`, patchesJson6902: '[{"op": "add", "path": "/spec/names/-", "value": "$name"}]'}`,
			"mutate: {"+targets+", patchStrategicMerge: {spec: {count: \"{{ add(target.spec.count, `1`) }}\"}}}")

		var names []any
		for i := range count {
			names = append(names, s.trigger(fmt.Sprint("t", i), "").name)
		}

		target.await(fmt.Sprintf("spec: {count: %d, names: [%s]}", count, strings.Repeat("{}, ", count)))
		s.drain()
		s.settle()
		target.assertHas(fmt.Sprintf("spec: {count: %d}", count))
		spec, _ := target.get().Object["spec"].(map[string]any)
		assert.ElementsMatch(s, names, spec["names"])
	})
}

func TestATargetNameThatRendersEmptyIsAnError(t *testing.T) {
	bothWays(t, func(s *scene) {
		bystander := s.widget("bystander").create("")
		policy := s.rules(`
mutate:
  targets: [{apiVersion: example.com/v1, kind: Widget, namespace: $id, name: "{{ request.object.data.name }}"}]
  patchStrategicMerge: {spec: {patched: true}}`)

		s.trigger("a", `data: {name: ""}`)

		policy.awaitWarning("first", "name")
		s.widget("bystander").assertUntouched(bystander)
	})
}

func TestAMutationWaitsForANamedTargetThatComesLate(t *testing.T) {
	bothWays(t, func(s *scene) {
		policy := s.rules(mutateTarget + "  patchStrategicMerge: {data: {k: v}}")
		s.trigger("a", "")
		policy.awaitWarning("first", "target")

		s.configMap("target").with("").await("data: {k: v}")
		s.drain()
	})
}

func TestOnlyARuleThatAsksForItMutatesOnPolicyUpdate(t *testing.T) {
	bothWays(t, func(s *scene) {
		target := s.configMap("target").with("")
		s.trigger("a", "")
		nextSecond()

		for _, value := range []string{"created", "edited"} {
			s.rules(
				mutateTarget+"  mutateExistingOnPolicyUpdate: true\n  patchStrategicMerge: {data: {asked: "+value+"}}",
				mutateTarget+"  patchStrategicMerge: {data: {unasked: v}}",
				"generate: {generateExisting: true, data: {data: {k: v}}}")
			target.await("data: {asked: " + value + "}")
		}

		s.configMap("a-out").awaitExists()
		s.settle()
		target.assertHas("data: {unasked: null}")
	})
}

func TestAnEditReachesTheTargetsThatAFailingPassHasPatched(t *testing.T) {
	bothWays(t, func(s *scene) {
		broken := s.widget("broken").with("spec: {}")
		// With more triggers than workers, the edit finds some of the failed work waiting rather than running.
		healthy := make([]handle, 80)
		for i := range healthy {
			healthy[i] = s.widget(s.trigger(fmt.Sprint("t", i), "").name).with("spec: {size: small}")
		}
		nextSecond()

		for _, value := range []string{"created", "edited"} {
			policy := s.rules(`
mutate:
  mutateExistingOnPolicyUpdate: true
  targets:
  - {apiVersion: example.com/v1, kind: Widget, namespace: $id, name: "$name"}
  - {apiVersion: example.com/v1, kind: Widget, namespace: $id, name: broken}
  patchStrategicMerge: {spec: {patched: "` + value + `-{{ target.spec.size }}"}}`)

			for _, widget := range healthy {
				widget.await("spec: {patched: " + value + "-small}")
			}
			policy.awaitWarning("first", "broken")
			s.settle()
		}

		broken.assertHas("spec: {patched: null}")
	})
}

func TestADeletionCanTriggerAMutation(t *testing.T) {
	bothWays(t, func(s *scene) {
		target := s.configMap("target").with("")
		s.policy("Policy", "$id").define("", `
match: {any: [{resources: {kinds: [ConfigMap], selector: $ours, operations: [DELETE]}}]}`+
			mutateTarget+`  patchStrategicMerge: {data: {last: "{{ request.object.data.k }}"}}`)
		trigger := s.trigger("a", "data: {k: v}")
		s.settle()
		target.assertHas("data: {last: null}")

		trigger.delete()

		target.await("data: {last: v}")
	})
}
