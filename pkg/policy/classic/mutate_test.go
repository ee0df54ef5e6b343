package classic_test

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/understudy/understudy/pkg/expr/jmes"
	"github.com/understudy/understudy/pkg/policy"
	"github.com/understudy/understudy/pkg/world"
	"github.com/understudy/understudy/pkg/world/worldtest"
)

const (
	anyPod    = `targets: [{apiVersion: v1, kind: Pod}]`
	labelling = `patchStrategicMerge: {metadata: {labels: {seen: "true"}}}`
	otherPod  = `{apiVersion: v1, kind: Pod, metadata: {name: db, namespace: team, labels: {app: db}}, spec: {containers: [{name: a}, {name: b}]}}`
)

func selections(t testing.TB, head string, in policy.Input, parts ...string) ([]policy.Selection, error) {
	t.Helper()
	_, selected, err := mustCompile(t, head, oneRule(append(parts, onPods)...)).Mutate[0].Select(t.Context(), in)
	return selected, err
}

func selectTarget(t *testing.T, head, target string) ([]policy.Selection, error) {
	t.Helper()
	return selections(t, head, creation(t, worldOf(t), pod), `mutate: {targets: [{`+target+`}], `+labelling+`}`)
}

// patchOther runs a rule on otherPod, and checks that the rule leaves its inputs alone.
func patchOther(t *testing.T, mutate string) (*unstructured.Unstructured, policy.Outcome, error) {
	t.Helper()
	in, target := creation(t, worldOf(t), pod), worldtest.Object(t, otherPod)
	selected, err := selections(t, clusterPolicy, in, `mutate: {`+mutate+`}`)
	require.NoError(t, err)
	patched, outcome, err := selected[0].Patch(t.Context(), target)
	assert.Equal(t, worldtest.Object(t, otherPod), target)
	assert.Equal(t, worldtest.Object(t, pod), in.Object)
	return patched, outcome, err
}

func TestTargetsAreReadByNameOrListed(t *testing.T) {
	type want struct {
		resource, namespace, name string
		required, accepts         bool
	}
	for target, want := range map[string]want{
		`apiVersion: v1, kind: Pod, namespace: "{{ request.namespace }}", name: db`: {"pods", "team", "db", true, true},
		`apiVersion: v1, kind: Pod, name: db`:                                       {"pods", "", "", false, true},
		`apiVersion: "*", kind: Pod, namespace: team, name: "w*"`:                   {"pods", "team", "", false, false},
		`kind: Pod, namespace: "x*"`:                                                {"pods", "", "", false, false},
		`apiVersion: v1, kind: Node, name: db`:                                      {"nodes", "", "db", false, true},
		`apiVersion: v1, kind: Node/status, name: "d*"`:                             {"nodes/status", "", "", false, true},
		`apiVersion: apps/v1, kind: Deployment/scale, namespace: team, name: db`:    {"deployments.apps/scale", "team", "db", true, true},
	} {
		selected, err := selectTarget(t, clusterPolicy, target)
		require.NoError(t, err, target)
		require.Len(t, selected, 1, target)
		s := selected[0]
		assert.Equal(t, []any{want.resource, want.namespace, want.name, want.required}, []any{s.Resource.String(), s.Namespace, s.Name, s.Required}, target)
		assert.Equal(t, want.accepts, s.Accepts == nil || s.Accepts(worldtest.Object(t, otherPod)), target)
	}
}

func TestAVariableNeverWidensATarget(t *testing.T) {
	const annotation = "request.object.metadata.annotations."
	for target, message := range map[string]string{
		`name: "{{ ` + annotation + `empty }}"`:      "gives an empty string",
		`name: "app-{{ ` + annotation + `empty }}*"`: "gives an empty string",
		`namespace: "{{ request.oldObject }}"`:       "gives an empty string",
		`name: "{{ ` + annotation + `star }}"`:       "gives a wildcard",
		`namespace: "{{ ` + annotation + `path }}"`:  "cannot be a name",
		`apiVersion: "{{ ` + annotation + `star }}"`: "gives a wildcard",
	} {
		selected, err := selectTarget(t, clusterPolicy, `kind: Pod, `+target)
		assertRefused(t, err, message)
		assert.Empty(t, selected)
	}
}

func TestANamespacedPolicyPatchesOnlyInItsNamespace(t *testing.T) {
	selected, err := selectTarget(t, namespacedPolicy, `apiVersion: v1, kind: Pod`)
	require.NoError(t, err)
	assert.Equal(t, "team", selected[0].Namespace)
	for _, target := range []string{`apiVersion: v1, kind: Node`, `kind: Pod, namespace: "{{ request.name }}"`} {
		_, err = selectTarget(t, namespacedPolicy, target)
		assert.ErrorIs(t, err, world.ErrConfined, target)
	}
}

func TestHintsHaveOnlyWhatIsLiteral(t *testing.T) {
	rule := mustCompile(t, clusterPolicy, oneRule(onPods, `mutate: {`+labelling+`, targets: [
		{apiVersion: v1, kind: Secret, namespace: team, name: "a*"}, {apiVersion: v1, kind: Node/status, name: "{{ request.name }}"}]}`)).Mutate[0]
	assert.Equal(t, []policy.TargetHint{{Kind: worldtest.Secrets.GVK(), Namespace: "team"}, {}}, rule.Hints)
}

func TestPatchesAreRenderedForTheirTarget(t *testing.T) {
	for mutate, spec := range map[string]string{
		`patchStrategicMerge: {spec: {hostname: "{{ request.name }}-{{ target.metadata.name }}"}}`:                                  `{hostname: web-db, containers: [{name: a}, {name: b}]}`,
		`patchesJson6902: "[{op: add, path: /spec/containers/0/image, value: '{{ request.object.metadata.annotations.braces }}'}]"`: `{containers: [{name: a, image: "{{ request.namespace }}"}, {name: b}]}`,

		`foreach: [{list: target.spec.containers, patchStrategicMerge: {spec: {containers: [{name: "{{ element.name }}", tty: true}]}}}]`: `{containers: [{name: a, tty: true}, {name: b, tty: true}]}`,

		`foreach: [{list: target.spec.containers, order: Ascending, patchStrategicMerge: {spec: {containers: [{name: "{{ element.name }}"}]}}}]`: `{containers: [{name: b}, {name: a}]}`,

		`foreach: [{list: target.spec.containers, order: Descending, patchesJson6902: "[{op: remove, path: '/spec/containers/{{ elementIndex }}'}]"}]`: `{containers: []}`,

		`foreach: [{list: target.spec.containers, foreach: [{list: request.object.spec.containers,
			preconditions: {all: [{key: "{{ elementIndex0 }}", operator: Equals, value: "{{ elementIndex1 }}"}]},
			patchesJson6902: "[{op: add, path: '/spec/containers/{{ elementIndex0 }}/image', value: '{{ element.name }}'}]"}]},
			{list: request.name, patchStrategicMerge: {spec: {containers: [{(image): side, args: ["{{ request.object.metadata.name }}"]}]}}}]`: `{containers: [{name: b, image: side, args: [web]}, {name: a, image: main}]}`,
	} {
		patched, _, err := patchOther(t, anyPod+`, `+mutate)
		require.NoError(t, err, mutate)
		assert.Equal(t, worldtest.Object(t, spec).Object, patched.Object["spec"], mutate)
	}
}

func TestTargetsThatNeedNoWriteArePassedOver(t *testing.T) {
	for mutate, verdict := range map[string]policy.Verdict{
		anyPod + `, patchStrategicMerge: {metadata: {labels: {app: "{{ @ }}"}}}`:                                        policy.Applies,
		`targets: [{kind: Pod, preconditions: [{key: "{{ target.kind }}", operator: Equals, value: x}]}], ` + labelling: policy.Unmet,
		`targets: [{kind: Pod, namespace: team, name: db, selector: {matchLabels: {app: web}}}], ` + labelling:          policy.Unmatched,
	} {
		patched, outcome, err := patchOther(t, mutate)
		require.NoError(t, err)
		assert.Nil(t, patched, mutate)
		assert.Equal(t, verdict, outcome.Verdict, mutate)
	}
}

func TestAFailingPatchGivesNothing(t *testing.T) {
	for mutate, message := range map[string]string{
		`patchStrategicMerge: {metadata: {namespace: other}}`:                                                       "cannot change its target's",
		`patchesJson6902: "[{op: replace, path: '/{{ request.object.metadata.annotations.secret }}/a', value: 1}]"`: "the path does not exist",
		`patchStrategicMerge: {spec: "{{ {\"$patch\": 'delete'} }}"}`:                                               "would act as an anchor",
		`foreach: [{list: request.name, ` + labelling + `}, {list: target.nope, ` + labelling + `}]`:                "foreach[1]: list",
	} {
		patched, _, err := patchOther(t, anyPod+`, `+mutate)
		assertRefused(t, err, message)
		assert.Nil(t, patched)
	}
}

func TestEachTargetGetsItsOwnContextAndSharesTheRules(t *testing.T) {
	w := contextWorld(t)
	selected, err := selections(t, clusterPolicy, creation(t, w, pod),
		`context: [{name: cm, configMap: {name: base}}, {name: ahead, variable: {jmesPath: target.metadata.name}}]`,
		`mutate: {targets: [{kind: Pod, context: [{name: own, variable: {jmesPath: target.metadata.labels}}]}],
			patchStrategicMerge: {spec: {hostname: "{{ cm.data.c }} {{ ahead }} {{ keys(own) }}"}}}`)
	require.NoError(t, err)
	var group sync.WaitGroup
	for text, want := range map[string]string{pod: `3 web ["app","tier"]`, otherPod: `3 db ["app"]`} {
		target := worldtest.Object(t, text)
		group.Go(func() {
			patched, _, err := selected[0].Patch(t.Context(), target)
			if assert.NoError(t, err) {
				assert.Subset(t, patched.Object["spec"], map[string]any{"hostname": want})
			}
		})
	}
	group.Wait()
	assert.Equal(t, 1, w.Reads())
}

func TestNestedLoopsAreCappedTogether(t *testing.T) {
	selected, err := selections(t, clusterPolicy, withItems(t, 1000), `mutate: {`+anyPod+`, foreach: [{list: request.object.items,
		foreach: [{list: request.object.items, preconditions: {any: []}, `+labelling+`}]}]}`)
	require.NoError(t, err)
	_, _, err = selected[0].Patch(t.Context(), worldtest.Object(t, otherPod))
	assert.ErrorIs(t, err, jmes.ErrLimit)
}

func BenchmarkPatchForEachOf1000(b *testing.B) {
	for name, patch := range map[string]string{
		"merge":      `patchStrategicMerge: {spec: {containers: [{name: a, env: [{name: "{{ element }}", value: v}]}]}}`,
		"operations": `patchesJson6902: "[{op: add, path: '/metadata/annotations/{{ element }}', value: v}]"`,
	} {
		b.Run(name, func(b *testing.B) {
			selected, err := selections(b, clusterPolicy, withItems(b, 1000), `mutate: {`+anyPod+`, foreach: [{list: request.object.items, `+patch+`}]}`)
			require.NoError(b, err)
			target := worldtest.Object(b, otherPod)
			b.ReportAllocs()
			for b.Loop() {
				_, _, err := selected[0].Patch(b.Context(), target)
				require.NoError(b, err)
			}
		})
	}
}
