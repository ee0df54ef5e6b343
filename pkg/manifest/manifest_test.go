package manifest

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	"sigs.k8s.io/yaml"
)

const clean = `apiVersion: kyverno.io/v1
kind: Policy
metadata:
  name: greet
spec:
  rules:
    - name: hello
      match:
        any:
          - resources:
              kinds: [Secret]
      preconditions:
        all:
          - key: a
            operator: Equals
      generate:
        kind: ConfigMap
        synchronize: true
        data:
          data:
            day: 2020-01-01
            text: |
              grüß
              dich
`

func read(text string) (Set, error) {
	return Read([]string{Stdin}, Options{Stdin: strings.NewReader(text), Namespace: "team"})
}

func edited(old, replacement string) string { return strings.Replace(clean, old, replacement, 1) }

func TestEveryWayToSaveAPolicyGivesTheSameObject(t *testing.T) {
	wanted, err := read(clean)
	require.NoError(t, err)
	assert.Equal(t, "Policy team/greet", wanted.Policies[0].String())
	asJSON, err := yaml.YAMLToJSON([]byte(clean))
	require.NoError(t, err)
	utf16, err := unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(clean)
	require.NoError(t, err)
	for name, text := range map[string]string{
		"CRLF":            strings.ReplaceAll(clean, "\n", "\r\n"),
		"UTF-8 mark":      "\ufeff" + clean,
		"UTF-16":          utf16,
		"joined files":    "kind: Other\n\ufeff---\n" + clean,
		"empty documents": "---\n---\n# nothing\n--- # more\n" + clean + "...\n---\n",
		"JSON":            "\ufeff" + string(asJSON),
		"a List":          fmt.Sprintf("apiVersion: v1\nkind: List\nitems:\n- %s", asJSON),
		"an array":        fmt.Sprintf("[%s]", asJSON),
		"yes for true":    edited("true", "yes"),
		"a merge key":     edited("synchronize: true", "<<: {synchronize: true}"),
		"another version": edited("/v1", "/v2beta1"),
		"a status":        clean + "status: {whatever: 1}\n",
	} {
		got, err := read(text)
		if assert.NoError(t, err, name) && assert.Len(t, got.Policies, 1, name) {
			assert.Equal(t, wanted.Policies[0].Object, got.Policies[0].Object, name)
		}
	}
}

func TestAFaultNamesItsPlaceAndCause(t *testing.T) {
	var bomb strings.Builder
	bomb.WriteString("a0: &a0 [x, x, x, x, x, x, x, x]\n")
	for i := 1; i < 20; i++ {
		fmt.Fprintf(&bomb, "a%[1]d: &a%[1]d [*a%[2]d, *a%[2]d, *a%[2]d, *a%[2]d]\n", i, i-1)
	}
	deep := strings.Repeat("[", maxDepth+2) + strings.Repeat("]", maxDepth+2)
	for cause, text := range map[string]string{
		"input:18: Policy team/greet: spec.rules[0].generate.Synchronize: unknown field":                           edited("synchronize", "Synchronize"),
		"input:15: Policy team/greet: spec.rules[0].preconditions.all[0].operater: unknown field":                  edited("operator", "operater"),
		"input:18: Policy team/greet: spec.rules[0].generate.synchronize: expected true or false, found a string":  edited("true", `"true"`),
		"input:11: Policy team/greet: spec.rules[0].match.any[0].resources.kinds: expected a list, found a string": edited("[Secret]", "Secret"),
		"input:17: Policy team/greet: spec.rules[0].generate.kind: expected a string, found a list":                edited("ConfigMap", "[ConfigMap]"),
		"input:3: Policy team/: metadata.name: it is missing":                                                      edited("name: greet", "labels: {}"),
		`input:1: kind: "Polcy" is not a kind of kyverno.io`:                                                       edited("Policy", "Polcy"),
		`apiVersion: "kyverno.io/v9" has no Policy; use kyverno.io/v1`:                                             edited("/v1", "/v9"),
		`apiVersion: "" has no Policy`:                                                 edited("apiVersion", "apiversion"),
		`line 25: duplicate key "apiVersion"; the first is on line 1`:                  clean + clean,
		`duplicate field "kind"`:                                                       `{"kind": "Policy", "kind": "Policy"}`,
		"input:26: Policy team/greet is given twice; the first is at standard input:1": clean + "---\n" + clean,
		"line 17: a value that starts with {{ needs quotes":                            edited("ConfigMap", "{{ kind }}"),
		"line 4: found character that cannot start any token":                          edited("  name: greet", "\tname: greet"),
		"not valid UTF-8":                         "{\"kind\": \"\xfc\"}",
		"found no policy":                         "# nothing\n",
		"larger than the limit of 8 MiB":          strings.Repeat("#", maxFileBytes+1),
		"input: nested deeper than the limit of":  deep,
		"line 1: nested deeper than the limit of": "a: " + deep,
		"line 2: nested deeper than the limit of": "\na: &self [*self]",
		"more values than the limit of 1000000":   bomb.String(),
	} {
		_, err := read(text)
		assert.ErrorContains(t, err, cause)
	}
}

func TestAnExplicitNamespaceMustAgree(t *testing.T) {
	text := edited("name: greet", "name: greet\n  namespace: other")
	set, err := read(text)
	require.NoError(t, err)
	assert.Equal(t, "other", set.Policies[0].Object.GetNamespace())
	_, err = Read([]string{Stdin}, Options{Stdin: strings.NewReader(text), Namespace: "team", Explicit: true})
	assert.ErrorContains(t, err, `"other" is not the namespace that --namespace gives, "team"`)
}

func TestADirectoryIsEnteredOnlyIfAsked(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(dir, "more"), 0o700))
	for name, text := range map[string]string{"a.yaml": clean, "._a.yaml": "\x00", "more/b.yml": edited("greet", "other")} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	set, err := Read([]string{dir}, Options{})
	require.NoError(t, err)
	assert.Len(t, set.Policies, 1)
	assert.Equal(t, []string{filepath.Join(dir, "more") + ": skipped a directory; --recursive reads it"}, set.Skipped)
	set, err = Read([]string{dir}, Options{Recursive: true})
	require.NoError(t, err)
	assert.Len(t, set.Policies, 2)
}

func FuzzRead(f *testing.F) {
	f.Add(clean)
	f.Add(`{"kind": "List", "items": [{"apiVersion": "kyverno.io/v1", "kind": "Policy", "metadata": 1}]}`)
	f.Fuzz(func(t *testing.T, text string) {
		if set, err := read(text); err == nil {
			assert.NotEmpty(t, set.Policies[0].Object.GetName())
		}
	})
}
