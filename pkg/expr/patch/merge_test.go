package patch_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/kustomize/kyaml/yaml"
	"sigs.k8s.io/kustomize/kyaml/yaml/merge2"

	"github.com/understudy/understudy/pkg/expr/builtin"
	"github.com/understudy/understudy/pkg/expr/patch"
	"github.com/understudy/understudy/pkg/world/worldtest"
)

const (
	podKind    = `apiVersion: v1, kind: Pod`
	widgetKind = `apiVersion: acme.io/v1, kind: Widget`
	richPod    = `{` + podKind + `, metadata: {name: p, labels: {a: "1", b: "2"}, finalizers: [one, two]}, spec: {
		tolerations: [{key: a}], volumes: [{name: v, emptyDir: {}}],
		containers: [
			{name: a, image: "nginx:latest", args: [p, q], env: [{name: A, value: "1"}, {name: B, value: "2"}], volumeMounts: [{name: v, mountPath: /a}],
			 ports: [{containerPort: 53, protocol: TCP}, {containerPort: 53, protocol: UDP}]},
			{name: b, image: "redis:7"}, {name: c, image: "busybox:latest"}]}}`
)

func parse(t testing.TB, text string) map[string]any { return worldtest.Object(t, text).Object }

func TestMergeAgreesWithKustomize(t *testing.T) {
	for _, text := range []string{
		`{metadata: {labels: {a: null, b: "3", c: "4"}, annotations: {k: v, gone: null}}}`,
		`{metadata: {labels: {$patch: replace, z: "1"}}}`,
		`{metadata: {labels: {$patch: delete}}}`,
		`{metadata: {finalizers: [three, two]}}`,
		`{spec: {tolerations: [{key: b}], securityContext: {}}}`,
		`{spec: {volumes: null}}`,
		`{spec: {containers: []}}`,
		`{spec: {containers: [{name: c, image: new}, {name: d, image: added}]}}`,
		`{spec: {containers: [{name: b, $patch: delete}]}}`,
		`{spec: {containers: [{$patch: replace}, {name: only}]}}`,
		`{spec: {containers: [{name: a, args: [r], env: [{name: C, value: "3"}, {name: B, value: "4"}]}]}}`,
		`{spec: {containers: [{name: a, volumeMounts: [{name: v, mountPath: /b}, {mountPath: /a, readOnly: true}]}]}}`,
		`{spec: {initContainers: [{name: i, env: [{name: A}]}]}}`,
	} {
		original, err := yaml.FromMap(parse(t, richPod))
		require.NoError(t, err)
		overlay, err := yaml.FromMap(parse(t, text))
		require.NoError(t, err)
		merged, err := merge2.Merge(overlay, original, yaml.MergeOptions{ListIncreaseDirection: yaml.MergeOptionsListPrepend})
		require.NoError(t, err, text)

		object := parse(t, richPod)
		require.NoError(t, patch.Merge(object, parse(t, text)), text)
		assert.Equal(t, parse(t, merged.MustString()), object, text)
	}
}

func TestAnchors(t *testing.T) {
	const three = `{containers: [{name: a, image: "x:latest"}, {name: b, image: "y:1", tty: false}, {name: c, image: "z:latest"}]}`
	for name, c := range map[string]struct{ kind, spec, patch, want string }{
		"a condition that holds lets its siblings in": {podKind, `{a: 1}`, `{(a): ">0", b: 2}`, `{a: 1, b: 2}`},
		"a condition that fails cancels everything":   {podKind, `{a: {b: 1}}`, `{a: {(b): 2}, c: 3}`, ``},
		"a condition needs its key":                   {podKind, `{}`, `{(a): "*", c: 3}`, ``},
		"a condition's pattern is never written":      {podKind, `{a: {b: text}}`, `{(a): {b: "t*"}, c: 3}`, `{a: {b: text}, c: 3}`},
		"an addition spares what is there":            {podKind, `{a: {x: 1}}`, `{+(a): {z: 2}, +(b): {+(c): 3}}`, `{a: {x: 1}, b: {c: 3}}`},
		"additions in a condition need only its key":  {podKind, `{a: {}}`, `{(a): {+(b): 1}}`, `{a: {b: 1}}`},
		"other anchors write nothing":                 {podKind, `{}`, `{=(a): 1, b: {X(c): null}}`, ``},
		"a condition picks items, which move to the front": {podKind, three, `{containers: [{(image): "*:latest", tty: true}]}`,
			`{containers: [{name: a, image: "x:latest", tty: true}, {name: c, image: "z:latest", tty: true}, {name: b, image: "y:1", tty: false}]}`},
		"a picked item can be deleted": {podKind, three, `{containers: [{(image): "*:latest", $patch: delete}, {(name): a, tty: true}]}`,
			`{containers: [{name: b, image: "y:1", tty: false}]}`},
		"an addition is decided for each item": {podKind, `{containers: [{name: a}, {name: b, tty: false}]}`, `{containers: [{name: ignored, +(tty): true}]}`,
			`{containers: [{name: a, tty: true}, {name: b, tty: false}]}`},
		"picking nothing leaves the list alone": {podKind, three, `{containers: [{(name): d, tty: true}]}`, ``},
		"an item with no name cannot be picked": {podKind, `{tolerations: [{key: a}]}`, `{tolerations: [{(key): a, value: b}]}`, ``},
		"a picked item need not be keyed by name": {podKind, `{containers: [{name: a, volumeMounts: [{name: v, mountPath: /a}]}]}`,
			`{containers: [{(name): a, volumeMounts: [{(name): v, readOnly: true}]}]}`, `{containers: [{name: a, volumeMounts: [{name: v, mountPath: /a, readOnly: true}]}]}`},
		"a second pick finds an item that the first one moved": {podKind, `{containers: [{name: a, env: [{name: A}, {name: B}]}]}`,
			`{containers: [{(name): a, env: [{(name): B, value: b}]}, {(name): a, env: [{(name): A, value: a}]}]}`,
			`{containers: [{name: a, env: [{name: A, value: a}, {name: B, value: b}]}]}`},
		"ports differ by protocol": {podKind, `{containers: [{name: a, ports: [{containerPort: 53, protocol: TCP}]}]}`,
			`{containers: [{name: a, ports: [{containerPort: 53, protocol: UDP}]}]}`,
			`{containers: [{name: a, ports: [{containerPort: 53, protocol: UDP}, {containerPort: 53, protocol: TCP}]}]}`},
		"one item is enough for a global condition": {podKind, `{volumes: [{name: a}, {name: b, secret: {secretName: s}}]}`,
			`{volumes: [{secret: {<(secretName): s}, dropped: 1}], c: 3}`, `{volumes: [{name: a}, {name: b, secret: {secretName: s}}], c: 3}`},
		"a global condition that no item meets cancels": {podKind, three, `{containers: [{<(image): "q*"}], c: 3}`, ``},
		"a global condition fails on a missing list":    {podKind, `{}`, `{containers: [{<(image): "*"}], c: 3}`, ``},
		"a global condition passes on an empty list":    {podKind, `{containers: []}`, `{containers: [{<(image): "*"}], c: 3}`, `{containers: [], c: 3}`},
		"a custom resource's list is replaced":          {widgetKind, three, `{containers: [{name: b}]}`, `{containers: [{name: b}]}`},
		"a custom resource's list survives anchors": {widgetKind, `{parts: [{name: a}, {name: b, size: 1}, {name: c}]}`,
			`{parts: [{(name): b, colour: red}, {(name): c, $patch: delete}, {name: a}, {name: d}]}`, `{parts: [{name: a}, {name: b, size: 1, colour: red}, {name: d}]}`},
	} {
		t.Run(name, func(t *testing.T) {
			if c.want == "" {
				c.want = c.spec
			}
			object, overlay := parse(t, `{`+c.kind+`, spec: `+c.spec+`}`), parse(t, `{spec: `+c.patch+`}`)
			require.NoError(t, patch.Merge(object, overlay))
			assert.Equal(t, parse(t, c.want), object["spec"])
			assert.Equal(t, parse(t, `{spec: `+c.patch+`}`), overlay)
		})
	}
}

func TestMergeErrorsRepeatNoData(t *testing.T) {
	for text, message := range map[string]string{
		`{metadata: {labels: hunter2}}`:            "the patch has a scalar where the target has an object",
		`{spec: {containers: [{image: hunter2}]}}`: `an item of a list that is merged by "name" lacks that key`,
		`{spec: {$patch: hunter2}}`:                "$patch must be delete, replace or merge",
		`{$patch: delete}`:                         "a patch cannot delete its target",
	} {
		assert.EqualError(t, patch.Merge(parse(t, richPod), parse(t, text)), message)
	}
}

func FuzzMergeLeavesItsPatchAlone(f *testing.F) {
	f.Add(`{spec: {containers: [{(name): "*", $patch: replace, env: [{(name): A, +(x): {}}]}, {name: a, args: [1]}]}}`)
	f.Add(`{spec: {$patch: replace, containers: [{(image): "*:latest", ports: [{$patch: delete}]}]}}`)
	f.Add(`{metadata: {finalizers: [{$patch: replace}, null, [a]], <(labels): {^(a): [1]}}}`)
	original := parse(f, richPod)
	f.Fuzz(func(t *testing.T, text string) {
		value, _ := builtin.ParseYAML(text)
		overlay, _ := value.(map[string]any)
		before, object := runtime.DeepCopyJSON(overlay), runtime.DeepCopyJSON(original)
		if patch.Merge(object, overlay) == nil {
			// The copy panics on anything that is not JSON.
			assert.Equal(t, object, runtime.DeepCopyJSON(object))
		}
		assert.Equal(t, before, overlay)
	})
}
