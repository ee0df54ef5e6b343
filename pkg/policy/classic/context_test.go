package classic_test

import (
	"errors"
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"

	"github.com/understudy/understudy/pkg/expr/jmes"
	"github.com/understudy/understudy/pkg/policy"
	"github.com/understudy/understudy/pkg/policy/classic"
	"github.com/understudy/understudy/pkg/world"
	"github.com/understudy/understudy/pkg/world/worldtest"
)

// evaluate gives the value of an expression in a generate rule with some context.
func evaluate(t *testing.T, head string, in policy.Input, context, expression string) (any, error) {
	t.Helper()
	rules := mustCompile(t, head, oneRule(onPods, `context: [`+context+`]`, `generate: {`+toConfigMap+`, data: {value: "{{ `+expression+` }}"}}`))
	rendering, err := rules.Generate[0].Render(t.Context(), in)
	if err != nil {
		return nil, err
	}
	require.Len(t, rendering.Targets, 1)
	return rendering.Targets[0].Object.Object["value"], nil
}

func contextWorld(t *testing.T) *worldtest.World {
	t.Helper()
	w := worldOf(t,
		`{apiVersion: v1, kind: ConfigMap, metadata: {name: web, namespace: team}, data: {a: "1", b: "{{ request.name }}"}}`,
		`{apiVersion: v1, kind: ConfigMap, metadata: {name: base, namespace: default}, data: {a: "0", c: "3"}}`)
	w.Globals["sizes"], w.Globals["sizes.first"] = []any{"s", "m"}, "s"
	w.Images["nginx"] = &world.Image{Registry: "docker.io", Config: map[string]any{"os": "linux"}}
	w.OnCall = func(method, path string, body []byte) (any, error) {
		if path == "/fails/"+secret {
			return nil, errors.New("GET " + path + ": forbidden")
		}
		return map[string]any{"call": fmt.Sprintf("%s %s %s", method, path, body)}, nil
	}
	return w
}

func TestContextEntriesGiveTheirValues(t *testing.T) {
	for entry, want := range map[string]any{
		`variable: {value: "{{ request.name }}-1"}`:                                 "web-1",
		`variable: {jmesPath: request.object.spec.priority}`:                        int64(3),
		`variable: {jmesPath: request.object.nope, default: "{{ request.name }}"}`:  "web",
		`variable: {jmesPath: request.oldObject, default: none}`:                    "none",
		`variable: {value: {a: [x]}, jmesPath: "a[0]"}`:                             "x",
		`variable: {value: {a: 1}, jmesPath: b, default: 2}`:                        int64(2),
		`variable: {jmesPath: request.object.metadata.annotations.braces}`:          "{{ request.namespace }}",
		`globalReference: {name: sizes, jmesPath: "length(@)"}`:                     int64(2),
		`globalReference: {name: sizes.first}`:                                      "s",
		`imageRegistry: {reference: nginx, jmesPath: "[registry, configData.os]"}`:  []any{"docker.io", "linux"},
		`apiCall: {urlPath: "/api/v1/pods/{{ request.name }}", jmesPath: call}`:     "GET /api/v1/pods/web ",
		`apiCall: {urlPath: /fails/hunter2, jmesPath: call, default: "{{ kept }}"}`: "{{ kept }}",

		`apiCall: {urlPath: /a, method: POST, data: [{key: k, value: ["{{ request.name }}"]}], jmesPath: call}`: `POST /a {"k":["web"]}`,
	} {
		got, err := evaluate(t, clusterPolicy, creation(t, contextWorld(t), pod), `{name: c, `+entry+`}`, "c")
		require.NoError(t, err, entry)
		assert.Equal(t, want, got, entry)
	}
}

func TestFailingEntriesSayWhyWithoutRepeatingData(t *testing.T) {
	const data, slashed = "{{ request.object.metadata.annotations.secret }}", "{{ request.object.metadata.annotations.path }}"
	for entry, message := range map[string]string{
		`variable: {jmesPath: request.oldObject}`:                        "its value is null",
		`variable: {value: {a: null}, jmesPath: a, default: 1}`:          "its value is null",
		`configMap: {name: "` + data + `"}`:                              "ConfigMap default/" + data + " does not exist",
		`configMap: {name: "` + slashed + `"}`:                           "cannot be a name",
		`globalReference: {name: "` + data + `"}`:                        "no such GlobalContextEntry",
		`imageRegistry: {reference: "` + data + `"}`:                     "no reply",
		`apiCall: {urlPath: "/fails/` + data + `"}`:                      "forbidden",
		`apiCall: {urlPath: "/api/v1/pods/` + slashed + `", default: 1}`: "has a slash",
		`apiCall: {urlPath: /a, jmesPath: nope, default: 1}`:             `key "nope" does not exist`,
	} {
		_, err := evaluate(t, clusterPolicy, creation(t, contextWorld(t), pod), `{name: c, `+entry+`}`, "c || 'rescued'")
		assertRefused(t, err, message)
		assert.ErrorContains(t, err, `context entry "c"`)
	}
}

func TestADefaultDoesNotHideAFailedRead(t *testing.T) {
	w := contextWorld(t)
	w.ReadError = errors.New("timeout")
	_, err := evaluate(t, clusterPolicy, creation(t, w, pod), `{name: cm, configMap: {name: base}}, {name: c, variable: {jmesPath: cm.data.a, default: x}}`, "c")
	assert.ErrorIs(t, err, w.ReadError)
}

func TestEntriesOfOneNameAreMergedAndTheirTextStaysText(t *testing.T) {
	got, err := evaluate(t, clusterPolicy, creation(t, contextWorld(t), pod),
		`{name: c, configMap: {name: base}}, {name: c, configMap: {name: "{{ request.name }}", namespace: team}}`, "c.data")
	require.NoError(t, err)
	assert.Equal(t, map[string]any{"a": "1", "b": "{{ request.name }}", "c": "3"}, got)
}

func TestAnEntryIsLoadedOnceAndOnlyIfItIsUsed(t *testing.T) {
	const context = `{name: unused, configMap: {name: missing}}, {name: c, configMap: {name: base}}`
	w := contextWorld(t)
	_, err := evaluate(t, clusterPolicy, creation(t, w, pod), context, "[c.data, c.metadata]")
	require.NoError(t, err)
	assert.Equal(t, 1, w.Reads())

	object := worldtest.Object(t, `{`+clusterPolicy+`, spec: {`+oneRule(onPods, generates, `context: [`+context+`]`)+`}}`)
	eager, err := classic.Compile(object, policy.Options{EagerContext: true})
	require.NoError(t, err)
	_, err = eager.Generate[0].Render(t.Context(), creation(t, w, pod))
	assert.ErrorContains(t, err, `context entry "unused"`)
}

func TestContextIsCappedForEachElementAndNotForAllTogether(t *testing.T) {
	w := worldOf(t)
	w.Config.MaxContextSize = 12
	rule := func(value string) *policy.GenerateRule {
		return generateRule(t, onPods, `generate: {foreach: [{list: "split('abcdefgh', '')", context: [{name: c, variable: {value: "`+value+`"}}],
			apiVersion: v1, kind: Secret, namespace: team, name: "{{ c }}"}]}`)
	}
	rendering, err := rule("small-{{ element }}").Render(t.Context(), creation(t, w, pod))
	require.NoError(t, err)
	assert.Len(t, rendering.Targets, 8)
	_, err = rule("much-too-large-{{ element }}").Render(t.Context(), creation(t, w, pod))
	assert.ErrorIs(t, err, jmes.ErrLimit)
}

func TestServicesAreCalledThroughTheWorld(t *testing.T) {
	const entry = `{name: c, apiCall: {method: POST, data: [{key: a, value: 1}], service: {
		url: "https://svc.example/x?who={{ request.object.metadata.annotations.path }}", caBundle: pem, headers: [{key: X-Pod, value: "{{ request.name }}"}]}}}`
	w := worldOf(t)
	reply := world.HTTPReply{StatusCode: http.StatusOK, Body: []byte(`{"n": 1}`)}
	w.OnFetch = func(request world.HTTPRequest) (world.HTTPReply, error) {
		assert.Equal(t, world.HTTPRequest{
			Method: http.MethodPost, URL: "https://svc.example/x?who=hunter2%2Fx", Body: []byte(`{"a":1}`), CABundle: "pem", Authenticate: true,
			Header: http.Header{"X-Pod": {"web"}, "Content-Type": {"application/json"}},
		}, request)
		return reply, nil
	}
	got, err := evaluate(t, clusterPolicy, creation(t, w, pod), entry, "c.n")
	require.NoError(t, err)
	assert.Equal(t, int64(1), got)

	reply = world.HTTPReply{StatusCode: http.StatusForbidden, Body: []byte(secret)}
	_, err = evaluate(t, clusterPolicy, creation(t, w, pod), entry, "c.n")
	assertRefused(t, err, "status 403")
}

func TestANamespacedPolicysContextStaysInItsNamespace(t *testing.T) {
	for entry, allowed := range map[string]bool{
		`configMap: {name: web}`:                                                true,
		`configMap: {name: base, namespace: default}`:                           false,
		`apiCall: {urlPath: "/api/v1/namespaces/{{ request.namespace }}/pods"}`: true,
		`apiCall: {urlPath: /apis/apps/v1/namespaces/team/deployments}`:         true,
		`apiCall: {urlPath: /api/v1/namespaces/team-b/pods, default: 1}`:        false,
		`apiCall: {urlPath: /api/v1/namespaces/team/../other/pods}`:             false,
		`apiCall: {urlPath: /api/v1/namespaces/team/%2e%2e/other/pods}`:         false,
		`apiCall: {urlPath: "/api/v1/secrets?x=/namespaces/team/"}`:             false,
		`apiCall: {urlPath: /api/v1/nodes/n/proxy/namespaces/team}`:             false,
		`apiCall: {service: {url: "https://svc.example"}, default: 1}`:          false,
	} {
		_, err := evaluate(t, namespacedPolicy, creation(t, contextWorld(t), pod), `{name: c, `+entry+`}`, "c")
		if allowed {
			assert.NoError(t, err, entry)
		} else {
			assert.ErrorIs(t, err, world.ErrConfined, entry)
		}
	}
}

func TestBuiltInVariables(t *testing.T) {
	in := creation(t, worldOf(t), pod)
	in.Request.UserInfo.Username, in.Request.Roles = "system:serviceaccount:ci:runner", []string{"team:edit"}
	in.Request.Details = map[string]any{"uid": "u", "name": "stale"}
	for expression, want := range map[string]any{
		"[request.operation, request.name, request.uid, request.oldObject]": []any{"CREATE", "web", "u", nil},
		"[request.kind.kind, request.resource.resource, request.roles[0]]":  []any{"Pod", "pods", "team:edit"},
		"[serviceAccountNamespace, serviceAccountName]":                     []any{"ci", "runner"},
		"images.containers.main.reference":                                  "docker.io/nginx:latest",
		"images.containers.side.[registry, path, name, tag, jsonPointer]":   []any{"ghcr.io", "acme/side", "side", "1", "/spec/containers/1/image"},
	} {
		got, err := evaluate(t, clusterPolicy, in, "", expression)
		require.NoError(t, err, expression)
		assert.Equal(t, want, got, expression)
	}
	in.Occasion, in.Request.Operation = policy.Repair, admissionv1.Delete
	got, err := evaluate(t, clusterPolicy, in, "", "request.oldObject.metadata.name")
	require.NoError(t, err)
	assert.Equal(t, "web", got)
}
