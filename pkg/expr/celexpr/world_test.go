package celexpr_test

import (
	"errors"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/understudy/understudy/pkg/expr/celexpr"
	"github.com/understudy/understudy/pkg/policy"
	"github.com/understudy/understudy/pkg/world"
)

func TestResourcesAreReadThroughTheWorld(t *testing.T) {
	f := newFixture(t, generating)
	f.world.OnPost = func(resource world.Resource, namespace string, object *unstructured.Unstructured) (*unstructured.Unstructured, error) {
		return &unstructured.Unstructured{Object: map[string]any{"to": namespace + "/" + resource.String(), "sent": object.Object}}, nil
	}
	f.holds(
		`resource.Get("v1", "secrets", "shared", "a").data.key == "dg=="`,
		`resource.get(resource.toGVR("v1", "Secret"), "shared", "nothing") == null`,
		`resource.List("v1", "secrets", "").items.size() == 3`,
		`resource.list("v1", "secrets", "shared", {"copy": "yes"}).items.map(s, s.metadata.name) == ["a"]`,
		`resource.Post("v1", "pods/eviction", "team", {"a": 1}) == {"to": "team/pods/eviction", "sent": {"a": 1}}`,
		`resource.Post("v1", "nodes", {}).to == "/nodes"`,
	)
}

func TestFailedReadIsNotTakenForAbsence(t *testing.T) {
	f := newFixture(t, generating)
	f.world.ReadError = errors.New("forbidden")
	_, err := f.eval(`resource.Get("v1", "secrets", "shared", "a").orValue({}) == null`)
	require.ErrorIs(t, err, f.world.ReadError)
}

func TestNamespacedDialectStaysInItsNamespace(t *testing.T) {
	f := newFixture(t, tenant)
	f.holds(`resource.Get("v1", "secrets", "a") == null`, `resource.List("v1", "secrets").items.map(s, s.metadata.name) == ["own"]`)
	for _, source := range []string{
		`resource.List("v1", "nodes")`,
		`generator.Apply([{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "other"}}])`,
	} {
		_, err := f.eval(source)
		require.ErrorIs(t, err, world.ErrConfined, source)
	}
	targets, _ := f.generated(`generator.Apply([{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a", "namespace": "other"}}])`)
	assert.Equal(t, "team", targets[0].Object.GetNamespace())
}

func TestHTTPRepliesCarryTheirStatus(t *testing.T) {
	f := newFixture(t, generating)
	var last world.HTTPRequest
	f.world.OnFetch = func(request world.HTTPRequest) (world.HTTPReply, error) {
		last = request
		return world.HTTPReply{StatusCode: http.StatusNotFound, Body: []byte(request.URL)}, nil
	}
	f.holds(
		`http.Get('{"a": 1}') == {"a": 1.0, "statusCode": 404}`,
		`http.get("[1]") == {"body": [1.0], "statusCode": 404}`,
		`http.Client("ca").Post("text", {"b": [1]}, {"x-team": "red"}) == {"body": null, "statusCode": 404}`,
	)
	assert.Equal(t, world.HTTPRequest{
		Method: http.MethodPost, URL: "text", Header: http.Header{"X-Team": {"red"}}, Body: []byte(`{"b":[1]}`), CABundle: "ca",
	}, last)
}

func TestHTTPCanBeRefusedOnCompilingAndOnCalling(t *testing.T) {
	compiler, err := celexpr.NewCompiler(celexpr.Options{Dialect: tenant, RefuseHTTP: true})
	require.NoError(t, err)
	_, err = compiler.Compile("field", `[http][0].Get("http://a.test")`, celexpr.Anything)
	require.ErrorContains(t, err, "--allowHTTPInNamespacedPolicies")

	f := newFixture(t, tenant)
	f.bindings.RefuseHTTP = true
	_, err = f.eval(`http.Get("http://a.test")`)
	require.ErrorContains(t, err, "--allowHTTPInNamespacedPolicies")
}

func TestGlobalContextAndImageMetadata(t *testing.T) {
	f := newFixture(t, deleting)
	f.world.Globals = map[string]any{"teams": []any{"red"}, "teams.count": int64(1)}
	f.world.Images["app"] = &world.Image{Tag: "latest", Config: map[string]any{"os": "linux"}}
	f.holds(
		`globalContext.Get("teams") == ["red"] && globalContext.get("teams", "count") == 1 && globalContext.Get("nothing") == null`,
		`image.GetMetadata("app").config.os == "linux" && !has(image.getMetadata("app").imageIndex)`,
	)
}

func (f *fixture) generated(source string) ([]policy.Target, []policy.MissingSource) {
	f.t.Helper()
	e := f.evaluation()
	require.NoError(f.t, e.Run(f.program(source)))
	return e.Generated()
}

func TestFetchedObjectsBecomeCopiesWithoutForeignOwners(t *testing.T) {
	f := newFixture(t, generating)
	source := f.world.Objects[0].DeepCopy()
	targets, missing := f.generated(`generator.Apply("team", [resource.List("v1", "secrets", "shared")])`)
	require.Len(t, targets, 2)
	assert.Empty(t, missing)
	assert.Equal(t, source, targets[0].Source)
	assert.True(t, targets[0].Orphan)
	assert.Equal(t, "team", targets[0].Object.GetNamespace())
	assert.Empty(t, targets[0].Object.GetOwnerReferences())

	targets[0].Object.SetLabels(nil)
	assert.Equal(t, source, f.world.Objects[0], "the source is shared with other evaluations")
}

func TestBuiltObjectsHaveNoSourceAndTheLastOfANameWins(t *testing.T) {
	targets, _ := newFixture(t, generating).generated(`generator.Apply("team", [1, 2].map(n,
		{"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "a"}, "n": n}))`)
	assert.Equal(t, []policy.Target{{Object: &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": map[string]any{"name": "a"}, "n": int64(2),
	}}}}, targets)
}

func TestAbsentSourceIsMissingAndSparesTheRest(t *testing.T) {
	f := newFixture(t, generating)
	targets, missing := f.generated(`generator.Apply("team", ["late", "a"].map(name, resource.Get("v1", "secrets", "shared", name)))`)
	assert.Len(t, targets, 1)
	assert.Equal(t, []policy.MissingSource{{Kind: "Secret", Namespace: "shared", Name: "late"}}, missing)

	_, missing = f.generated(`resource.Get("v1", "secrets", "shared", "late") == null`)
	assert.Empty(t, missing, "it was only looked for")
}

func TestMalformedObjectsAreRefused(t *testing.T) {
	for arguments, want := range map[string]string{
		`"team", [dyn(null)]`:                                                                             "expected an object",
		`"team", [{"kind": "Secret"}]`:                                                                    "apiVersion or kind",
		`"team", [{"apiVersion": "v1", "kind": "Secret"}]`:                                                "lacks metadata.name",
		`"", [{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}}]`:                         "needs a namespace",
		`"team", [{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a", "labels": {"a": 1}}}]`: "must be strings",
	} {
		_, err := newFixture(t, generating).eval("generator.Apply(" + arguments + ")")
		require.ErrorContains(t, err, want)
	}
}
