package e2e

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/understudy/understudy/test/harness"
)

// expand replaces the placeholders that tests write in YAML.
func (s *scene) expand(text string) string {
	return strings.ReplaceAll(shorthands.Replace(text), "$id", s.id)
}

var shorthands = strings.NewReplacer(
	"$name", "{{ request.object.metadata.name }}",
	"$ours", "{matchLabels: {trigger: $id}}",
	"$tenants", "{any: [{resources: {kinds: [Namespace], selector: {matchLabels: {trigger: $id}}}}]}",
)

const (
	configMapRule = `{apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: [CREATE, UPDATE]}`

	// celMirror is an expression that copies a trigger's data.
	celMirror = `generator.Apply("$id", [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": object.metadata.name + "-out"}, "data": object.data}])`
)

var ruleNames = []string{"first", "second", "third"}

// policy is the handle of a policy of any kind, which is deleted when the test ends.
func (s *scene) policy(kind, name string) handle {
	h := s.object("policies.kyverno.io/v1", kind, name)
	switch kind {
	case "ClusterPolicy", "Policy":
		h.apiVersion = "kyverno.io/v1"
	case "ClusterCleanupPolicy", "CleanupPolicy":
		h.apiVersion = "kyverno.io/v2"
	}
	if kind != "Policy" && kind != "CleanupPolicy" && !strings.HasPrefix(kind, "Namespaced") {
		h.namespace = ""
	}
	if !slices.Contains(s.policies, h) {
		s.policies = append(s.policies, h)
	}
	return h
}

// install creates or edits the scene's policy of a kind.
func (s *scene) install(kind, spec string) handle {
	s.Helper()
	return s.policy(kind, "$id").define(spec)
}

// rules creates or edits the scene's ClusterPolicy.
func (s *scene) rules(rules ...string) handle {
	s.Helper()
	return s.policy("ClusterPolicy", "$id").define("", rules...)
}

// define applies a policy, with rules if it is a classic one. What a test leaves out is filled in: the
// triggers are the scene's ConfigMaps, rules are named by ruleNames, and a generate rule makes the
// ConfigMap "<trigger>-out" in the scene's namespace.
func (h handle) define(specText string, ruleTexts ...string) handle {
	s := h.s
	s.Helper()
	spec := s.parse(specText)
	const match = "match: {any: [{resources: {kinds: [ConfigMap], selector: $ours}}]}"
	var rules []any
	for i, text := range ruleTexts {
		rule := s.fill(s.parse(text), match+", name: "+ruleNames[i])
		if generate, found := rule["generate"].(map[string]any); found && generate["foreach"] == nil && generate["cloneList"] == nil {
			s.fill(generate, `apiVersion: v1, kind: ConfigMap, namespace: $id, name: "$name-out"`)
		}
		rules = append(rules, rule)
	}
	switch {
	case rules != nil:
		spec["rules"] = rules
	case strings.HasSuffix(h.kind, "CleanupPolicy"):
		s.fill(spec, match)
	default:
		s.fill(spec, "matchConstraints: {objectSelector: $ours, resourceRules: ["+configMapRule+"]}")
	}
	_, err := h.client().Apply(s.ctx, h.name, h.build(map[string]any{"spec": spec}), metav1.ApplyOptions{FieldManager: "user", Force: true})
	require.NoError(s, err)

	if s.mode == harness.Standalone && s.controller != nil && spec["schedule"] == nil {
		h.awaitThat(func(policy *harness.Object) error {
			if policy.Object["status"] == nil {
				return errors.New("it has no status")
			}
			return nil
		})
	}
	return h
}

func (s *scene) fill(content map[string]any, defaults string) map[string]any {
	given := maps.Clone(content)
	maps.Copy(content, s.parse(defaults))
	maps.Copy(content, given)
	return content
}

// anyPolicy is a table's row: a classic policy with one rule, or another kind with its spec.
type anyPolicy struct{ kind, spec, rule string }

func (p anyPolicy) install(s *scene) handle {
	s.Helper()
	if p.rule == "" {
		return s.install(p.kind, p.spec)
	}
	return s.policy(p.kind, "$id").define("", p.rule)
}

// option is a choice that both families of generate policy have.
type option int

const (
	synchronized option = iota
	orphaning
	forExisting
	serverSide
)

// mirror creates or edits a policy that copies each trigger's data to "<trigger>-out".
func (s *scene) mirror(options ...option) handle {
	s.Helper()
	has := func(o option) bool { return slices.Contains(options, o) }
	if s.cel {
		return s.install("GeneratingPolicy", fmt.Sprintf(`
useServerSideApply: %t
evaluation: {synchronize: {enabled: %t}, orphanDownstreamOnPolicyDelete: {enabled: %t}, generateExisting: {enabled: %t}}
generate: [{expression: '%s'}]`, has(serverSide), has(synchronized), has(orphaning), has(forExisting), celMirror))
	}
	return s.policy("ClusterPolicy", "$id").define(fmt.Sprint("useServerSideApply: ", has(serverSide)), fmt.Sprintf(
		`generate: {synchronize: %t, orphanDownstreamOnPolicyDelete: %t, generateExisting: %t, data: {data: "{{ request.object.data }}"}}`,
		has(synchronized), has(orphaning), has(forExisting)))
}

// trigger creates a ConfigMap that the scene's policies match.
func (s *scene) trigger(name, content string) handle {
	s.Helper()
	return s.configMap(name).asTrigger(content)
}

// tenant creates the namespace "$id-<name>", which $tenants matches.
func (s *scene) tenant(name string) handle {
	s.Helper()
	return s.namespace("$id-" + name).asTrigger("")
}

// asTrigger creates the object with the label that $ours selects, and has its changes admitted.
func (h handle) asTrigger(content string) handle {
	h.s.Helper()
	object := h.build(h.s.parse(content))
	labels := map[string]string{"trigger": h.s.id}
	maps.Copy(labels, object.GetLabels())
	object.SetLabels(labels)
	h.admitted = true
	h.store(object)
	return h
}

// mirrored creates a trigger with the data {k: v} and waits for its copy.
func (s *scene) mirrored(name string) (trigger, target handle) {
	s.Helper()
	trigger, target = s.trigger(name, "data: {k: v}"), s.configMap(name+"-out")
	target.await("data: {k: v}")
	return trigger, target
}
