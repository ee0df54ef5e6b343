package cli

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/understudy/understudy/test/controlplane"
	"github.com/understudy/understudy/test/harness"
)

// plan is the output of `plan -o json`, as its documentation gives it.
type plan struct {
	Controller struct {
		Namespace  string
		Standalone bool
	}
	Summary  map[string]int
	Changes  []change
	Problems []struct{ Policy, Rule, Trigger, Message string }
	Notes    []string

	code int
}

type change struct {
	Action, APIVersion, Kind, Namespace, Name, Diff string

	Masked bool
	Causes []struct{ PolicyKind, Policy, Rule, Reason string }
}

func (c change) String() string {
	return fmt.Sprintf("%s %s %s/%s", c.Action, c.Kind, c.Namespace, c.Name)
}

// planFor plans for a manifest or, if that is empty, for what is installed.
func planFor(t *testing.T, manifest string, args ...string) plan {
	t.Helper()
	if args = append([]string{"plan", "-o", "json"}, args...); manifest != "" {
		args = append(args, "-f", "-")
	}
	r := run(t, manifest, args...)
	require.Empty(t, r.stderr)
	p := plan{code: r.code}
	require.NoError(t, json.Unmarshal([]byte(r.stdout), &p), r.stdout)
	return p
}

func (p plan) lines() (lines []string) {
	for _, c := range p.Changes {
		lines = append(lines, c.String())
	}
	return lines
}

func (p plan) find(t *testing.T, line string) change {
	t.Helper()
	for _, c := range p.Changes {
		if c.String() == line {
			return c
		}
	}
	require.FailNow(t, "the plan lacks a change", "%s is not among %q", line, p.lines())
	return change{}
}

func TestAPlanReadsAsText(t *testing.T) {
	namespaces(t, "text", "text-1", "text-2", "text-3")
	apply(t, "{apiVersion: v1, kind: ConfigMap, metadata: {name: settings, namespace: text-3}, data: {level: debug}}")
	manifest := generating("text", configMap("settings", "level: info"))
	assert.Equal(t, result{code: 1, stdout: `Controller: standalone, in namespace kyverno (from Deployment understudy)

ClusterPolicy text, rule make
  + create ConfigMap text-1/settings: called for by Namespace text-1
      +data:
      +  level: info
  + create ConfigMap text-2/settings: called for by Namespace text-2 (same diff)
  ~ update ConfigMap text-3/settings: adopted: it exists, and the rule is synchronized
      @@ -1,2 +1,2 @@
       data:
      -  level: debug
      +  level: info

Plan: 2 to create, 1 to update.
`}, run(t, manifest, "plan", "-f", "-", "--kubeconfig", cluster.AdminKubeconfig()))

	asJSON, err := yaml.YAMLToJSON([]byte(run(t, manifest, "plan", "-f", "-", "-o", "yaml").stdout))
	require.NoError(t, err)
	assert.JSONEq(t, run(t, manifest, "plan", "-f", "-", "-o", "json").stdout, string(asJSON))
}

func TestNoSecretValueIsShown(t *testing.T) {
	const marker = "s3cret-marker"
	namespaces(t, "hush", "hush-1", "hush-2")
	apply(t, fmt.Sprintf(`
apiVersion: v1
kind: Secret
metadata: {name: hush, annotations: {note: %[1]s}}
stringData: {same: %[1]s, rotated: %[1]s-new, added: "%[1]s !"}
---
apiVersion: v1
kind: Secret
metadata:
  name: copy
  namespace: hush-2
  annotations: {kubectl.kubernetes.io/last-applied-configuration: '{"stringData": {"same": "%[1]s"}}'}
stringData: {same: %[1]s, rotated: %[1]s-old}
data: {dropped: %[2]s}`, marker, base64.StdEncoding.EncodeToString([]byte(marker))))
	reading := func(name, generate string) string {
		return strings.ReplaceAll(generating(name, generate), name+": x", "hush: x") + "    context: [{name: s, apiCall: {urlPath: /api/v1/namespaces/default/secrets/hush}}]\n"
	}
	manifest := strings.Join([]string{
		generating("hush", `apiVersion: v1, kind: Secret, namespace: "{{ request.object.metadata.name }}", name: copy, clone: {namespace: default, name: hush}`),
		reading("reshaped", configMap("derived", `upper: "{{ to_upper(base64_decode(s.data.same)) }}"`)),
		reading("refused", `apiVersion: v1, kind: ConfigMap, namespace: hush-1, name: bad, data: {metadata: {labels: {l: "{{ base64_decode(s.data.added) }}"}}}`),
	}, "---")

	p := planFor(t, manifest)
	assert.Equal(t, "@@ -0,0 +1,2 @@\n+data:\n+  upper: '***'\n", p.find(t, "create ConfigMap hush-1/derived").Diff)
	for _, line := range []string{"+  added: '***'", "-  dropped: '***'", "-  rotated: '*** (before)'", "+  rotated: '*** (after)'", "   same: '***'"} {
		assert.Contains(t, p.find(t, "update Secret hush-2/copy").Diff, line+"\n")
	}
	require.NotEmpty(t, p.Problems)
	assert.Contains(t, p.Problems[0].Message, "metadata.labels")
	for flag, shown := range map[string]string{"--standalone=false": "mark Secret default/hush: labelled as a source", "-o=json": `"masked": true`} {
		r := run(t, manifest, "plan", "-f", "-", flag)
		assert.Contains(t, r.stdout, shown)
		assert.Equal(t, 3, r.code)
		assert.NotContains(t, strings.ToLower(r.stdout+r.stderr), marker)
		assert.NotContains(t, r.stdout+r.stderr, base64.StdEncoding.EncodeToString([]byte(marker[:12])))
	}
}

func TestAPlanForFilesLeavesOutOtherWorkButSeesItsClashes(t *testing.T) {
	namespaces(t, "first", "clash")
	first := generating("first", configMap("shared", "by: first"))
	apply(t, first+"---"+generating("pending", configMap("unrelated", "k: v")))
	controller := startController(t)
	require.EventuallyWithT(t, func(collect *assert.CollectT) {
		_, err := cluster.Get(t.Context(), "v1", "ConfigMap", "clash", "shared")
		assert.NoError(collect, err)
	}, patience, poll)
	require.NoError(t, controller.Stop())
	apply(t, "{apiVersion: v1, kind: ConfigMap, metadata: {name: shared, namespace: clash}}")
	apply(t, `{apiVersion: v1, kind: ConfigMap, metadata: {name: old, labels: {cleanup.kyverno.io/ttl: "2020-01-01"}}}`)
	apply(t, `{apiVersion: v1, kind: ConfigMap, metadata: {name: vague, labels: {cleanup.kyverno.io/ttl: 6M}}}`)
	namespaces(t, "pending", "pending")

	p := planFor(t, strings.Replace(first, "name: first", "name: second", 1))
	assert.Empty(t, p.lines())
	require.Len(t, p.Problems, 1)
	assert.Equal(t, "ConfigMap clash/shared belongs to ClusterPolicy first, rule make, which had it first", p.Problems[0].Message)
	assert.Equal(t, 3, p.code)

	p = planFor(t, "")
	assert.Equal(t, []string{"delete ConfigMap default/old", "create ConfigMap pending/unrelated"}, p.lines())
	assert.Contains(t, strings.Join(p.Notes, "\n"), "ConfigMap default/vague: this object is not deleted")
	assert.Equal(t, []string{"create ConfigMap pending/unrelated"}, planFor(t, "", "-n", "pending").lines())
}

func TestAMissingNamespaceIsAProblemUnlessItIsPlanned(t *testing.T) {
	namespaces(t, "nest", "nest")
	inside := generating("nest", "apiVersion: v1, kind: ConfigMap, namespace: nested, name: inside, data: {data: {k: v}}")
	p := planFor(t, inside)
	assert.Empty(t, p.lines())
	require.Len(t, p.Problems, 1)
	assert.Equal(t, `writing ConfigMap nested/inside: namespaces "nested" not found`, p.Problems[0].Message)

	outside := strings.Replace(generating("nest", "apiVersion: v1, kind: Namespace, name: nested, data: {}"), "name: nest}", "name: outer}", 1)
	p = planFor(t, inside+"---"+outside, "--kubeconfig", cluster.AdminKubeconfig())
	assert.Equal(t, []string{"create ConfigMap nested/inside", "create Namespace /nested"}, p.lines())
	assert.Empty(t, p.Problems)
	require.Len(t, p.Notes, 1)
	assert.Contains(t, p.Notes[0], "kyverno-background-controller, may not create namespaces")
}

func TestManyNewTargetsCostNoReadEach(t *testing.T) {
	const count = 100
	for i := range count {
		namespaces(t, "many", fmt.Sprint("many-", i))
	}
	apply(t, "{apiVersion: v1, kind: ConfigMap, metadata: {name: settings, namespace: many-99}, data: {k: v}}")
	mark, err := cluster.AuditMark()
	require.NoError(t, err)
	p := planFor(t, generating("many", configMap("settings", "k: v")))
	assert.Equal(t, count-1, p.Summary["create"])
	assert.Empty(t, p.find(t, "mark ConfigMap many-99/settings").Diff)
	requests, err := cluster.Requests(viewerUser, mark)
	require.NoError(t, err)
	require.NotEmpty(t, requests)
	gets := 0
	for _, request := range requests {
		if request.Verb == "get" && request.Resource != "" {
			gets++
		}
	}
	assert.Less(t, gets, count/2)
}

func TestAnExceptionIsPlannedWithThePolicyThatItNames(t *testing.T) {
	namespaces(t, "excepted", "excepted-1", "excepted-2")
	apply(t, generating("excepted", configMap("settings", "k: v")))
	const exception = `
apiVersion: kyverno.io/v2
kind: PolicyException
metadata: {name: spare}
spec:
  exceptions: [{policyName: excepted, ruleNames: [make]}]
  match: {any: [{resources: {kinds: [Namespace], names: [excepted-1]}}]}`
	p := planFor(t, exception)
	assert.Len(t, p.Changes, 2)
	assert.Contains(t, p.Notes, "PolicyException default/spare has no effect without --enablePolicyException")
	assert.Equal(t, []string{"create ConfigMap excepted-2/settings"}, planFor(t, exception, "--enablePolicyException", "--exceptionNamespace=*").lines())
}

func TestAPlanNeedsNothingInstalled(t *testing.T) {
	bare, err := harness.Start(t.Context(), harness.Options{Bare: true, Audit: true})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, bare.Stop()) })
	_, err = bare.CreateNamespace(t.Context(), "bare", map[string]string{"bare": "x"})
	require.NoError(t, err)
	mark, err := bare.AuditMark()
	require.NoError(t, err)

	p := planFor(t, generating("bare", configMap("settings", "k: v")), "--kubeconfig", bare.AdminKubeconfig())
	assert.Equal(t, []string{"create ConfigMap bare/settings"}, p.lines())
	assert.True(t, p.Controller.Standalone)
	assert.Empty(t, p.Notes)
	r := run(t, "", "status", "--kubeconfig", bare.AdminKubeconfig())
	assert.Contains(t, r.stdout, "No background rules found.")
	assert.Zero(t, r.code)
	requests, err := bare.Requests(controlplane.AdminUser, mark)
	require.NoError(t, err)
	require.NotEmpty(t, requests)
	for _, request := range requests {
		assert.False(t, request.IsWrite() && request.Name != "bare", "not even an administrator's plan writes: %s", request)
	}
}
