package cli

import (
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/pmezard/go-difflib/difflib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/yaml"

	"github.com/understudy/understudy/test/harness"
)

func TestTheControllerDoesWhatThePlanSays(t *testing.T) {
	namespaces(t, "tenant", "a", "b")
	require.NoError(t, cluster.Grant(t.Context(), "bindings",
		harness.Rule("rbac.authorization.k8s.io", "rolebindings"), harness.Rule("rbac.authorization.k8s.io", "roles", "bind")))
	apply(t, fixture(t, "objects.yaml"))
	policies := fixture(t, "policies.yaml")
	proposed := planFor(t, policies)
	installed := apply(t, policies)

	t.Log("A first rollout of every policy kind, and a TTL")
	p := planFor(t, "")
	assert.ElementsMatch(t, []string{
		"create ConfigMap a/settings", "update ConfigMap b/settings", "create Secret a/copy", "create Secret b/copy",
		"create RoleBinding a/binding", "create RoleBinding b/binding", "create ConfigMap a/notes", "create ConfigMap b/notes",
		"update ConfigMap default/register", "create ConfigMap a/echo", "create ConfigMap a/cel", "create ConfigMap b/cel",
		"create ConfigMap a/cel-local", "update ConfigMap a/patched", "update ConfigMap a/patched-locally", "delete ConfigMap a/expired",
		"delete ConfigMap a/swept-1", "delete ConfigMap a/swept-2", "delete ConfigMap a/swept-3", "delete ConfigMap a/swept-4",
	}, p.lines())
	assert.Contains(t, p.find(t, "update ConfigMap b/settings").Causes[0].Reason, "adopted")
	assert.Len(t, p.find(t, "update ConfigMap default/register").Causes, 2)
	assert.Equal(t, "delete ConfigMap a/expired", p.Changes[0].String())
	assert.Equal(t, p.Changes[1:], proposed.Changes, "the files' plan is the same, but for the TTL")
	var controller *harness.Controller
	comesTrue(t, p, func() { controller = startController(t) })

	t.Log("An edit while the controller runs")
	edited := strings.NewReplacer(
		"level: info, dropped: soon", "level: warn", "first-role", "second-role", "        name: notes", "        name: memo",
		"cel}\nspec:\n  evaluation: {", "cel}\nspec:\n  evaluation: {orphanDownstreamOnPolicyDelete: {enabled: true}, ",
	).Replace(policies)
	p = planFor(t, edited)
	assert.ElementsMatch(t, []string{
		"update ConfigMap a/settings", "update ConfigMap b/settings", "recreate RoleBinding a/binding", "recreate RoleBinding b/binding",
		"release ConfigMap a/notes", "release ConfigMap b/notes", "create ConfigMap a/memo", "create ConfigMap b/memo", "mark ConfigMap a/cel", "mark ConfigMap b/cel",
	}, p.lines())
	comesTrue(t, p, func() { apply(t, edited) })

	t.Log("Policies that are deleted while no controller runs")
	require.NoError(t, controller.Stop())
	require.NoError(t, cluster.Delete(t.Context(), installed...))
	p = planFor(t, "")
	assert.ElementsMatch(t, []string{
		"delete ConfigMap a/settings", "release ConfigMap b/settings", "delete RoleBinding a/binding", "delete RoleBinding b/binding",
		"delete ConfigMap a/memo", "delete ConfigMap b/memo", "delete ConfigMap a/cel-local",
	}, p.lines())
	comesTrue(t, p, func() { startController(t) })

	requests, err := cluster.Requests(viewerUser, 0)
	require.NoError(t, err)
	require.NotEmpty(t, requests)
	for _, request := range requests {
		if request.Group != "authorization.k8s.io" {
			assert.Contains(t, []string{"get", "list", "watch"}, request.Verb, "a plan only reads: %s", request)
		}
	}
}

// comesTrue checks that, after a cause, the controller writes the plan's objects and no others, that each
// changes as its diff says, and that nothing is then left to plan.
func comesTrue(t *testing.T, p plan, cause func()) {
	t.Helper()
	require.Empty(t, p.Problems)
	require.Equal(t, 1, p.code)
	mark, err := cluster.AuditMark()
	require.NoError(t, err)
	before, planned := map[string]*harness.Object{}, sets.New[string]()
	for _, c := range p.Changes {
		before[c.String()] = read(t, c)
		name := strings.ToLower(c.Kind) + "s " + c.Namespace + "/" + c.Name
		if c.Action == "delete" || c.Action == "recreate" {
			planned.Insert("delete " + name)
		}
		if c.Action != "delete" {
			planned.Insert("write " + name)
		}
	}
	cause()
	written := func(t require.TestingT) []string {
		requests, err := cluster.Requests(harness.User, mark)
		require.NoError(t, err)
		done := sets.New[string]()
		for _, r := range requests {
			bookkeeping := r.Namespace == harness.Namespace || r.Subresource == "status" || r.Resource == "events"
			if !r.IsWrite() || r.Code >= http.StatusMultipleChoices || bookkeeping {
				continue
			}
			if r.Verb != "delete" {
				r.Verb = "write"
			}
			done.Insert(r.Verb + " " + r.Resource + " " + r.Namespace + "/" + r.Name)
		}
		return sets.List(done)
	}
	require.EventuallyWithT(t, func(collect *assert.CollectT) {
		require.Equal(collect, sets.List(planned), written(collect))
		for _, c := range p.Changes {
			was, is := before[c.String()], read(t, c)
			assert.Equal(collect, c.Action == "delete", is == nil, c)
			if is != nil && !c.Masked {
				if c.Action == "recreate" {
					was = nil
				}
				assert.Equal(collect, c.Diff, diff(t, was, is), c)
			}
			if is != nil && c.Action == "release" {
				assert.NotContains(collect, is.GetAnnotations(), "understudy/record", c)
			}
		}
	}, patience, poll)
	settled := planFor(t, "")
	assert.Empty(t, settled.lines())
	assert.Zero(t, settled.code)
	assert.Equal(t, sets.List(planned), written(t))
}

func read(t *testing.T, c change) *harness.Object {
	t.Helper()
	object, err := cluster.Get(t.Context(), c.APIVersion, c.Kind, c.Namespace, c.Name)
	if apierrors.IsNotFound(err) {
		return nil
	}
	assert.NoError(t, err)
	return object
}

// diff compares what users write of two stored objects.
func diff(t *testing.T, was, is *harness.Object) string {
	t.Helper()
	lines := func(object *harness.Object) []string {
		if object == nil {
			return nil
		}
		metadata := map[string]map[string]string{"labels": object.GetLabels(), "annotations": object.GetAnnotations()}
		for _, marks := range metadata {
			maps.DeleteFunc(marks, func(key, value string) bool {
				return key == "understudy/record" || strings.HasPrefix(key, "generate.kyverno.io/") || value == "kyverno"
			})
		}
		maps.DeleteFunc(metadata, func(_ string, marks map[string]string) bool { return len(marks) == 0 })
		content := maps.Clone(object.Object)
		content["metadata"] = metadata
		maps.DeleteFunc(content, func(key string, _ any) bool {
			return key == "apiVersion" || key == "kind" || key == "metadata" && len(metadata) == 0
		})
		text, err := yaml.Marshal(content)
		assert.NoError(t, err)
		return slices.Collect(strings.Lines(string(text)))
	}
	text, err := difflib.GetUnifiedDiffString(difflib.UnifiedDiff{A: lines(was), B: lines(is), Context: 3})
	assert.NoError(t, err)
	return text
}
