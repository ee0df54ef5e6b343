package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

func TestFailuresExitWithTwoAndNameTheCause(t *testing.T) {
	good := generating("usage", configMap("settings", "k: v"))
	for name, test := range map[string]struct {
		stdin string
		args  []string
		cause string
	}{
		"unknown flag":    {"", []string{"--dry"}, "unknown flag: --dry"},
		"stray argument":  {"", []string{"policy.yaml"}, "each file needs its own -f"},
		"unknown format":  {"", []string{"-o", "xml"}, `"xml" is not one of json, yaml`},
		"unknown context": {"", []string{"--context", "nowhere"}, `context "nowhere" does not exist`},
		"bad controller":  {"", []string{"--controllers", "validate"}, `"validate" is not one of`},
		"missing file":    {"", []string{"-f", "absent.yaml"}, "absent.yaml: no such file"},
		"no right":        {"", []string{"--kubeconfig", cluster.AdminKubeconfig(), "--as", "nobody"}, `User "nobody" cannot list resource "clusterpolicies"`},
		"mistyped field": {
			strings.Replace(good, "synchronize", "synchronise", 1), []string{"-f", "-"},
			"standard input:9: ClusterPolicy usage: spec.rules[0].generate.synchronise: unknown field",
		},
		"broken expression": {strings.Replace(good, "metadata.name }}", "metadata.name | }}", 1), []string{"-f", "-"}, "standard input:2: ClusterPolicy usage: "},
	} {
		t.Run(name, func(t *testing.T) {
			r := run(t, test.stdin, append([]string{"plan"}, test.args...)...)
			assert.Equal(t, 2, r.code)
			assert.Contains(t, r.stderr, test.cause)
			assert.Empty(t, r.stdout)
		})
	}
}

func TestMessyFilesGiveThePlanOfCleanOnes(t *testing.T) {
	namespaces(t, "messy", "messy")
	policy := func(name string) string {
		return strings.Replace(generating("messy", configMap(name, "greeting: grüß dich")), "name: messy}", "name: "+name+"}", 1)
	}
	clean := planFor(t, policy("one")+"---"+policy("two")+"---"+policy("three"))
	require.Len(t, clean.Changes, 3)

	windows, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(policy("one"), "\n", "\r\n"))
	require.NoError(t, err)
	dir := t.TempDir()
	for name, text := range map[string]string{
		"one.YML":   windows,
		"two.yaml":  "\ufeff---\n# Source: chart\n---" + policy("two") + "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: other}}\n---\n",
		"README.md": "Not: [a manifest",
	} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	messy := planFor(t, policy("three"), "-f", dir)
	assert.Equal(t, clean.Changes, messy.Changes)
	assert.Contains(t, messy.Notes, filepath.Join(dir, "two.yaml")+":13: skipped ConfigMap other, which is not a background policy")
}

func TestTheWayToRunIsFoundAndCanBeOverridden(t *testing.T) {
	const validating = `
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: guard}
spec: {rules: [{name: deny, match: {any: [{resources: {kinds: [Pod]}}]}, validate: {deny: {}}}]}`
	p := planFor(t, validating)
	assert.True(t, p.Controller.Standalone)
	assert.Equal(t, "kyverno", p.Controller.Namespace)
	assert.Contains(t, strings.Join(p.Notes, "\n"), "for want of an admission controller")
	assert.Zero(t, p.code)

	p = planFor(t, validating, "--standalone=false", "--controller-namespace=elsewhere")
	assert.False(t, p.Controller.Standalone)
	assert.Equal(t, "elsewhere", p.Controller.Namespace)
	assert.Equal(t, []string{"ClusterPolicy guard has no background rule"}, p.Notes)
}

func TestTheShellCompletesFlags(t *testing.T) {
	assert.Contains(t, run(t, "", "__complete", "status", "-o", "").stdout, "json\nyaml\nwide\n")
	assert.True(t, strings.HasPrefix(run(t, "", "__complete", "plan", "-n", "kyv").stdout, "kyverno\n:"))
	assert.Contains(t, run(t, "", "completion", "bash").stdout, "__start_background")
}
