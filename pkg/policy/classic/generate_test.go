package classic_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/understudy/understudy/pkg/expr/jmes"
	"github.com/understudy/understudy/pkg/policy"
	"github.com/understudy/understudy/pkg/policy/classic"
	"github.com/understudy/understudy/pkg/world"
	"github.com/understudy/understudy/pkg/world/worldtest"
)

var sources = []string{
	`{apiVersion: v1, kind: Secret, metadata: {name: a, namespace: vault, labels: {for: web}}, data: {k: "{{ request.name }}"}}`,
	`{apiVersion: v1, kind: Secret, metadata: {name: b, namespace: vault, labels: {for: db}}}`,
	`{apiVersion: v1, kind: Secret, metadata: {name: c, namespace: other, labels: {for: web}}}`,
	`{apiVersion: v1, kind: ConfigMap, metadata: {name: d, namespace: vault, labels: {for: web}}}`,
}

func render(t *testing.T, generate string) (policy.Rendering, error) {
	t.Helper()
	return generateRule(t, onPods, `generate: {`+generate+`}`).Render(t.Context(), creation(t, worldOf(t, sources...), pod))
}

func namesOf(rendering policy.Rendering) []string {
	var names []string
	for _, target := range rendering.Targets {
		names = append(names, target.Object.GetNamespace()+"/"+target.Object.GetName())
	}
	return names
}

func TestDataIsRenderedUnderTheRulesIdentity(t *testing.T) {
	rendering, err := render(t, `apiVersion: v1, kind: ConfigMap, namespace: "{{ request.namespace }}", name: "{{ request.name }}-config", data: {
		kind: Secret, metadata: {name: ignored, namespace: ignored, labels: {priority: "{{ request.object.spec.priority }}", app: "{{ @ }}"}},
		data: {text: "{{ request.object.metadata.annotations.braces }}"}}`)
	require.NoError(t, err)
	assert.Equal(t, []policy.Target{{Object: worldtest.Object(t, `{apiVersion: v1, kind: ConfigMap,
		metadata: {name: web-config, namespace: team, labels: {priority: "3", app: web}}, data: {text: "{{ request.namespace }}"}}`)}}, rendering.Targets)
}

func TestChangingOneRenderingLeavesTheNextAlone(t *testing.T) {
	rule, in := generateRule(t, onPods, `generate: {`+toConfigMap+`, data: {metadata: {labels: {a: b}}, data: {c: d}}}`), creation(t, worldOf(t), pod)
	first, err := rule.Render(t.Context(), in)
	require.NoError(t, err)
	want := first.Targets[0].Object.DeepCopy()
	first.Targets[0].Object.SetLabels(nil)
	delete(first.Targets[0].Object.Object, "data")
	second, err := rule.Render(t.Context(), in)
	require.NoError(t, err)
	assert.Equal(t, want, second.Targets[0].Object)
}

func TestBadTargetsAreErrorsThatRepeatNoData(t *testing.T) {
	const annotation = "request.object.metadata.annotations."
	for generate, message := range map[string]string{
		`apiVersion: v1, kind: Secret, namespace: a, name: "{{ ` + annotation + `empty }}"`: "gives an empty string",
		`apiVersion: v1, kind: Secret, namespace: a, name: "{{ request.oldObject }}"`:       "gives an empty string",
		`apiVersion: v1, kind: Secret, name: a, namespace: "{{ ` + annotation + `path }}"`:  "cannot be a name",
		`apiVersion: v1, namespace: a, name: a, kind: "{{ ` + annotation + `secret }}"`:     "no matches for kind",
		`apiVersion: v1, kind: Secret, name: a`:                                             "a namespaced kind needs one",
		`apiVersion: v1, kind: Node, name: a, namespace: a`:                                 "cluster-scoped kind cannot",
		toConfigMap + `, data: "{{ ` + annotation + `secret }}"`:                            "must be an object",
		toConfigMap + `, data: {metadata: {labels: {a: ["{{ request.name }}"]}}}`:           "must be a string",
		toConfigMap + `, data: {a: "{{ request.object.nope }}"}`:                            `key "nope" does not exist`,

		`namespace: a, cloneList: {kinds: [v1/Secret], namespace: "{{ ` + annotation + `empty }}"}`:                                 "gives an empty string",
		`namespace: a, cloneList: {kinds: [v1/Secret], namespace: b, selector: {matchLabels: {a: "{{ ` + annotation + `path }}"}}}`: "cannot be a label's",
	} {
		rendering, err := render(t, generate)
		assertRefused(t, err, message)
		assert.Empty(t, rendering.Targets)
	}
	_, err := render(t, `apiVersion: acme.io/v1, kind: Widget, name: a`)
	assert.True(t, meta.IsNoMatchError(err))
}

func TestACloneIsItsSourceUnderAnotherName(t *testing.T) {
	rendering, err := render(t, `apiVersion: v1, kind: Secret, namespace: team, name: copy, clone: {namespace: vault, name: a}`)
	require.NoError(t, err)
	want := worldtest.Object(t, sources[0])
	want.SetNamespace("team")
	want.SetName("copy")
	assert.Equal(t, []policy.Target{{Object: want, Source: worldtest.Object(t, sources[0]), Orphan: true}}, rendering.Targets)
}

func TestAnAbsentSourceIsMissingButAnUnreadableOneIsAnError(t *testing.T) {
	rule := generateRule(t, onPods, `generate: {`+toConfigMap+`, clone: {namespace: vault, name: late}}`)
	w := worldOf(t)
	rendering, err := rule.Render(t.Context(), creation(t, w, pod))
	require.NoError(t, err)
	assert.Equal(t, policy.Rendering{Missing: []policy.MissingSource{{Kind: "ConfigMap", Namespace: "vault", Name: "late"}}}, rendering)
	w.ReadError = errors.New("forbidden")
	rendering, err = rule.Render(t.Context(), creation(t, w, pod))
	assert.ErrorIs(t, err, w.ReadError)
	assert.Empty(t, rendering.Missing)
}

func TestNothingIsClonedOntoItself(t *testing.T) {
	for _, generate := range []string{
		`apiVersion: v1, kind: Secret, namespace: vault, name: a, clone: {namespace: vault, name: a}`,
		`namespace: vault, cloneList: {namespace: vault, kinds: [v1/Secret]}`,
	} {
		rendering, err := render(t, generate)
		require.NoError(t, err)
		assert.Equal(t, policy.Rendering{}, rendering)
	}
}

func TestACloneListCopiesWhatItsSelectorPicks(t *testing.T) {
	for selector, want := range map[string][]string{
		`{}`: {"team/a", "team/b", "team/d"},
		`{matchLabels: {for: "{{ request.name }}"}}`:                                        {"team/a", "team/d"},
		`{matchExpressions: [{key: for, operator: NotIn, values: ["{{ request.name }}"]}]}`: {"team/b"},
		`{matchLabels: {for: "{{ request.oldObject }}"}}`:                                   nil,
		`{matchLabels: {for: db, "{{ 'for' }}": web}}`:                                      nil,
	} {
		rendering, err := render(t, `namespace: team, cloneList: {namespace: vault, kinds: [v1/Secret, ConfigMap], selector: `+selector+`}`)
		require.NoError(t, err)
		assert.Equal(t, want, namesOf(rendering), selector)
		for _, target := range rendering.Targets {
			assert.Equal(t, "vault", target.Source.GetNamespace())
			assert.False(t, target.Orphan)
		}
	}
}

func TestForEachGoesOnPastSkippedAndFailingElements(t *testing.T) {
	rule := generateRule(t, onPods, `context: [{name: items, variable: {value: [{id: a}, null, {id: skip}, {}, {id: e}]}}]`, `generate: {foreach: [
		{list: items, apiVersion: v1, kind: Secret, namespace: team, name: "{{ c }}-{{ elementIndex0 }}",
		 context: [{name: c, variable: {jmesPath: element.id}}], preconditions: {all: [{key: "{{ c }}", operator: NotEquals, value: skip}]}},
		{list: request.nope, `+toConfigMap+`},
		{list: request.name, apiVersion: v1, kind: Secret, namespace: "{{ element }}", name: a, clone: {namespace: vault, name: a}}]}`)
	rendering, err := rule.Render(t.Context(), creation(t, worldOf(t, sources...), pod))
	assert.ErrorContains(t, err, "foreach[0]: element 3")
	assert.ErrorContains(t, err, "foreach[1]: list")
	assert.Equal(t, []string{"team/a-0", "team/e-4", "web/a"}, namesOf(rendering))
	assert.Equal(t, []schema.GroupVersionKind{worldtest.Secrets.GVK(), worldtest.ConfigMaps.GVK()}, rule.Kinds)
}

func TestElementsThatNameOneTargetGiveOne(t *testing.T) {
	for synchronize, want := range map[string]string{"true": "side", "false": "main"} {
		rendering, err := render(t, `synchronize: `+synchronize+`, foreach: [{list: request.object.spec.containers, `+toConfigMap+`, data: {from: "{{ element.name }}"}}]`)
		require.NoError(t, err)
		require.Len(t, rendering.Targets, 1)
		assert.Equal(t, want, rendering.Targets[0].Object.Object["from"])
	}
}

const eachItem = `{list: request.object.items, apiVersion: v1, kind: Secret, namespace: team, name: "{{ element }}", data: {data: {i: "#{{ elementIndex }}"}}}`

// withItems is a trigger that has a list of distinct names.
func withItems(t testing.TB, count int) policy.Input {
	in, items := creation(t, worldOf(t), pod), make([]any, count)
	for i := range items {
		items[i] = fmt.Sprint("item-", i)
	}
	in.Object.Object["items"] = items
	return in
}

func TestLongListsAreRenderedUpToTheLimits(t *testing.T) {
	once, twice := generateRule(t, onPods, `generate: {foreach: [`+eachItem+`]}`), generateRule(t, onPods, `generate: {foreach: [`+eachItem+`, `+eachItem+`]}`)
	rendering, err := once.Render(t.Context(), withItems(t, classic.MaxForEachLength))
	require.NoError(t, err)
	assert.Len(t, rendering.Targets, classic.MaxForEachLength)
	for rule, count := range map[*policy.GenerateRule]int{once: classic.MaxForEachLength + 1, twice: classic.MaxTargets} {
		rendering, err = rule.Render(t.Context(), withItems(t, count))
		assert.ErrorIs(t, err, jmes.ErrLimit)
		assert.Empty(t, rendering.Targets)
	}
	failing := generateRule(t, onPods, `generate: {foreach: [{list: request.object.items, `+toConfigMap+`, data: "{{ element }}"}]}`)
	_, err = failing.Render(t.Context(), withItems(t, 1000))
	assert.ErrorContains(t, err, "and 997 more")
}

func TestLoopsCannotRenderWithoutBound(t *testing.T) {
	in := withItems(t, 100)
	in.Object.Object["large"] = strings.Repeat("x", 1<<20)
	const each, large = `list: request.object.items, `, `{a: "{{ request.object.large }}"}`
	rendering, err := generateRule(t, onPods, `generate: {foreach: [{`+each+toConfigMap+`, data: `+large+`}]}`).Render(t.Context(), in)
	assert.ErrorIs(t, err, jmes.ErrLimit)
	assert.Empty(t, rendering.Targets)

	selected, err := selections(t, clusterPolicy, in, `mutate: {`+anyPod+`, foreach: [{`+each+`patchStrategicMerge: `+large+`}]}`)
	require.NoError(t, err)
	_, _, err = selected[0].Patch(t.Context(), worldtest.Object(t, otherPod))
	assert.ErrorIs(t, err, jmes.ErrLimit)
}

func TestANamespacedPolicyIsConfinedAfterSubstitution(t *testing.T) {
	const elsewhere = `"{{ request.object.metadata.annotations.secret }}"`
	for _, generate := range []string{
		`apiVersion: v1, kind: Secret, name: a, namespace: ` + elsewhere,
		`apiVersion: v1, kind: Node, name: a, namespace: team`,
		toConfigMap + `, clone: {name: a, namespace: ` + elsewhere + `}`,
		`namespace: team, cloneList: {kinds: [v1/Secret], namespace: ` + elsewhere + `}`,
	} {
		rule := mustCompile(t, namespacedPolicy, oneRule(onPods, `generate: {`+generate+`}`)).Generate[0]
		rendering, err := rule.Render(t.Context(), creation(t, worldOf(t), pod))
		assertRefused(t, err, world.ErrConfined.Error())
		assert.Empty(t, rendering.Targets)
	}
}

func TestNamingChangesWithIdentityAndNotWithContent(t *testing.T) {
	naming := func(generate string) string { return generateRule(t, onPods, `generate: {`+generate+`}`).Naming }
	each := func(name, data string) string {
		return `foreach: [{list: request, apiVersion: v1, kind: Secret, namespace: a, name: ` + name + `, data: ` + data + `}]`
	}
	assert.Equal(t, "c2366c753a3354ea", naming(toConfigMap), "targets in clusters hold this value")
	assert.Equal(t, naming(toConfigMap), naming(toConfigMap+`, synchronize: true, data: {a: b}`))
	assert.Equal(t, naming(each("a", "{}")), naming(each("a", "{a: b}")))
	assert.NotEqual(t, naming(each("a", "{}")), naming(each("b", "{}")))
	assert.NotEqual(t, naming(toConfigMap+`, clone: {name: a}`), naming(toConfigMap+`, clone: {name: b}`))
}

func BenchmarkRenderData(b *testing.B) {
	rule := generateRule(b, `match: {resources: {kinds: [Pod], selector: {matchLabels: {app: web}}}}`,
		`preconditions: [{key: "{{ request.name }}", operator: NotEquals, value: db}]`,
		`generate: {apiVersion: v1, kind: ConfigMap, namespace: "{{ request.namespace }}", name: config,
			data: {metadata: {labels: {a: b}}, data: {owner: "{{ request.object.metadata.annotations.owner }}", fixed: text}}}`)
	in := creation(b, worldOf(b), pod)
	b.ReportAllocs()
	for b.Loop() {
		_, err := rule.Render(b.Context(), in)
		require.NoError(b, err)
	}
}

func BenchmarkRenderForEachOf1000(b *testing.B) {
	rule, in := generateRule(b, onPods, `generate: {foreach: [`+eachItem+`]}`), withItems(b, 1000)
	b.ReportAllocs()
	for b.Loop() {
		_, err := rule.Render(b.Context(), in)
		require.NoError(b, err)
	}
}
