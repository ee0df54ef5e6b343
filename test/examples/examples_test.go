// Package examples_test runs every file in examples/ and checks that it does what its comment says.
package examples_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/util/jsonpath"

	"github.com/understudy/understudy/pkg/policy"
	"github.com/understudy/understudy/test/harness"
)

const (
	folder   = "../../examples/"
	patience = time.Minute
)

// checks has an entry for each file. The examples run together, as they do in the demo.
var checks = map[string]func(user){
	"cleanup-policy.yaml":     cleanupPolicy,
	"deleting-policy.yaml":    deletingPolicy,
	"generating-policy.yaml":  generatingPolicy,
	"mutate-existing.yaml":    mutateExisting,
	"mutating-policy.yaml":    mutatingPolicy,
	"namespace-defaults.yaml": namespaceDefaults,
	"pull-secret.yaml":        pullSecret,
	"rbac.yaml":               rights,
	"ttl.yaml":                ttl,
}

func TestExamples(t *testing.T) {
	ctx := t.Context()
	cluster, err := harness.Start(ctx, harness.Options{})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, cluster.Stop()) })
	controller, err := cluster.StartController(ctx, harness.ControllerOptions{Mode: harness.Standalone})
	require.NoError(t, err)
	require.NoError(t, controller.AwaitLeader(ctx))
	_, err = cluster.Apply(ctx, olderThanThePolicies)
	require.NoError(t, err)
	require.NoError(t, cluster.ApplyPath(ctx, folder))
	files, err := os.ReadDir(folder)
	require.NoError(t, err)
	require.Len(t, files, len(checks))

	for _, file := range files {
		t.Run(file.Name(), func(t *testing.T) {
			require.Contains(t, checks, file.Name())
			checks[file.Name()](user{t, cluster, folder + file.Name()})
		})
	}

	assert.NoError(t, controller.Stop())
	if t.Failed() {
		t.Log(controller.Output())
	}
}

// user is someone who tries one example.
type user struct {
	t       *testing.T
	cluster *harness.Cluster
	file    string
}

// ref names an object.
type ref struct{ apiVersion, kind, namespace, name string }

func (u user) apply(manifest string) []*harness.Object {
	u.t.Helper()
	objects, err := u.cluster.Apply(u.t.Context(), manifest)
	require.NoError(u.t, err)
	return objects
}

func (u user) get(ctx context.Context, r ref) (*harness.Object, error) {
	return u.cluster.Get(ctx, r.apiVersion, r.kind, r.namespace, r.name)
}

// sees waits until 'kubectl get -o jsonpath' would print the value.
func (u user) sees(r ref, path, want string) {
	u.t.Helper()
	query := jsonpath.New(path)
	require.NoError(u.t, query.Parse(path))
	require.NoError(u.t, harness.Await(u.t.Context(), patience, func(ctx context.Context) error {
		object, err := u.get(ctx, r)
		if err != nil {
			return err
		}
		var got strings.Builder
		if err := query.Execute(&got, object.Object); err != nil || got.String() == want {
			return err
		}
		return fmt.Errorf("%s of %v is %q, not %q", path, r, &got, want)
	}))
}

func (u user) seesGone(r ref) {
	u.t.Helper()
	require.NoError(u.t, u.cluster.AwaitGone(u.t.Context(), patience, r.apiVersion, r.kind, r.namespace, r.name))
}

// hurry checks that the example's schedule is valid, and then has its policy run every second. It
// returns once a run has been recorded.
func (u user) hurry() {
	u.t.Helper()
	objects, err := harness.DecodePath(u.file)
	require.NoError(u.t, err)
	example := objects[0]
	schedule, _, _ := unstructured.NestedString(example.Object, "spec", "schedule")
	_, err = policy.ParseSchedule(schedule)
	require.NoError(u.t, err)
	require.NoError(u.t, unstructured.SetNestedField(example.Object, "@every 1s", "spec", "schedule"))
	_, err = u.cluster.ApplyObjects(u.t.Context(), example)
	require.NoError(u.t, err)
	require.NoError(u.t, harness.Await(u.t.Context(), patience, func(ctx context.Context) error {
		stored, err := u.get(ctx, ref{example.GetAPIVersion(), example.GetKind(), "", example.GetName()})
		if err != nil {
			return err
		}
		if last, _, _ := unstructured.NestedString(stored.Object, "status", "lastExecutionTime"); last == "" {
			return errors.New("it has not run")
		}
		return nil
	}))
}

func (u user) grants(verb, group, resource string) {
	u.t.Helper()
	access := authorizationv1.ResourceAttributes{Verb: verb, Group: group, Resource: resource}
	require.NoError(u.t, u.cluster.AwaitAccess(u.t.Context(), harness.User, access, true))
}
