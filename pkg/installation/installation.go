// Package installation finds where and how the controller runs in a cluster, for the commands that look
// on from outside.
package installation

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"

	"go.uber.org/zap"
	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/state"
	"github.com/understudy/understudy/pkg/world"
)

const defaultNamespace = "kyverno"

var (
	deployments = world.Resource{Group: appsv1.GroupName, Version: "v1", Plural: "deployments", Kind: "Deployment", Namespaced: true}
	// selectors find Understudy's own Deployment, and else the one of Kyverno's chart, whichever image it runs.
	selectors = []string{"app.kubernetes.io/name=understudy", "app.kubernetes.io/component=background-controller"}
)

// Controller is the controller that runs in a cluster, or that would.
type Controller struct {
	Namespace  string `json:"namespace"`
	Standalone bool   `json:"standalone"`
	// Source says how that is known.
	Source string `json:"source"`

	// The rest is known only from a Deployment. Account is its service account, and Cleans is whether it
	// runs the cleanup controller too.
	Account string `json:"-"`
	Cleans  bool   `json:"-"`
	// Flags has its arguments, and Env the variables that it spells out.
	Flags, Env map[string]string `json:"-"`
}

func (c Controller) String() string {
	way := "beside Kyverno"
	if c.Standalone {
		way = "standalone"
	}
	return fmt.Sprintf("%s, in namespace %s (%s)", way, c.Namespace, c.Source)
}

// Find looks for the controller's Deployment, and then for its state. An empty namespace means any. What
// the user may not list is passed over.
func Find(ctx context.Context, client *cluster.Client, namespace string) (Controller, error) {
	if err := client.Rediscover(ctx, 0); err != nil {
		return Controller{}, err
	}
	for _, selector := range selectors {
		found, err := list(ctx, client, cluster.Query{Resource: deployments, Namespace: namespace, Labels: selector, Bodies: true})
		if err != nil {
			return Controller{}, err
		}
		for _, object := range found {
			// One that stands in for the cleanup controller alone has no say in how rules run.
			if c := fromDeployment(object.(*unstructured.Unstructured)); !c.onlyCleans() {
				return c, nil
			}
		}
	}
	found, err := list(ctx, client, cluster.Query{Resource: cluster.ConfigMaps, Namespace: namespace, Name: state.Name})
	if err != nil {
		return Controller{}, err
	}
	if len(found) > 0 {
		return fromState(ctx, client, found[0].GetNamespace())
	}
	return Controller{
		Namespace: cmp.Or(namespace, defaultNamespace), Standalone: !client.Served().Has(api.ClusterPolicyKind.GVK()), Source: "assumed, as none was found",
	}, nil
}

// list refuses to choose between namespaces.
func list(ctx context.Context, client *cluster.Client, query cluster.Query) (found []metav1.Object, err error) {
	namespaces := sets.New[string]()
	_, err = client.List(ctx, query, func(object metav1.Object) error {
		found = append(found, object)
		namespaces.Insert(object.GetNamespace())
		return nil
	})
	switch {
	case err != nil && !apierrors.IsForbidden(err):
		return nil, fmt.Errorf("looking for the controller: %w", err)
	case namespaces.Len() > 1:
		return nil, fmt.Errorf("there are controllers in the namespaces %s; name one with --controller-namespace", strings.Join(sets.List(namespaces), " and "))
	}
	return found, nil
}

func fromDeployment(object *unstructured.Unstructured) Controller {
	var deployment appsv1.Deployment
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &deployment) // The API server has validated it.
	pod := deployment.Spec.Template.Spec
	c := Controller{
		Namespace: deployment.Namespace, Source: "from Deployment " + deployment.Name, Account: cmp.Or(pod.ServiceAccountName, "default"),
		Flags: parseFlags(pod.Containers[0].Args), Env: map[string]string{},
	}
	for _, variable := range pod.Containers[0].Env {
		c.Env[variable.Name] = variable.Value
	}
	c.Standalone, _ = strconv.ParseBool(c.Flags["standalone"]) // It is false if the flag is absent.
	named := c.controllers()
	c.Cleans = named.Has("cleanup") || c.Standalone && named.Len() == 0
	return c
}

// SplitList reads the value of a flag that takes a list.
func SplitList(value string) []string {
	return strings.FieldsFunc(value, func(r rune) bool { return r == ',' || r == ' ' })
}

func (c Controller) controllers() sets.Set[string] {
	return sets.New(SplitList(c.Flags["controllers"])...)
}

func (c Controller) onlyCleans() bool { return c.controllers().Equal(sets.New("cleanup")) }

// parseFlags needs no list of flags, because the controller takes no other arguments.
func parseFlags(args []string) map[string]string {
	flags := map[string]string{}
	var last string
	for _, arg := range args {
		if !strings.HasPrefix(arg, "-") {
			flags[last] = arg
			continue
		}
		name, value, valued := strings.Cut(strings.TrimLeft(arg, "-"), "=")
		if last, flags[name] = name, value; !valued {
			flags[name] = "true"
		}
	}
	return flags
}

// fromState tells the way to run from what the last leader stored.
func fromState(ctx context.Context, client *cluster.Client, namespace string) (Controller, error) {
	c := Controller{Namespace: namespace, Source: "from ConfigMap " + state.Name}
	stored, err := state.Load(ctx, client, namespace, zap.NewNop())
	if err != nil {
		return c, err
	}
	c.Standalone = stored.Standalone
	return c, nil
}
