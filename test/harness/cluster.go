// Package harness runs the controller against a real control plane, under the shipped CRDs and
// RBAC. The end-to-end tests, the benchmark and the demo share it.
//
//	cluster, err := harness.Start(ctx, harness.Options{})
//	defer cluster.Stop()
//	controller, err := cluster.StartController(ctx, harness.ControllerOptions{Mode: harness.Standalone})
//	err = controller.AwaitLeader(ctx)
//	_, err = cluster.Apply(ctx, policyYAML)
package harness

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/restmapper"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/test/controlplane"
	"github.com/understudy/understudy/test/gobuild"
)

// The controller's identity in the plain manifests.
const (
	Namespace      = "kyverno"
	ServiceAccount = "kyverno-background-controller"
	// User is the service account's name in the audit log.
	User = "system:serviceaccount:" + Namespace + ":" + ServiceAccount
)

// Options are the choices of a cluster.
type Options struct {
	controlplane.Options
	// Reports adds the two ephemeral report kinds, which Kyverno has and the shipped CRDs do not.
	Reports bool
	// Bare installs nothing, not even the controller's namespace.
	Bare bool
}

// Cluster is a control plane with an administrator's clients.
type Cluster struct {
	*controlplane.ControlPlane
	Client  kubernetes.Interface
	Dynamic dynamic.Interface

	mapper meta.ResettableRESTMapper

	// mu guards the fields below.
	mu          sync.Mutex
	installed   Mode
	controllers []*Controller
}

// Start starts a control plane, and installs the shipped CRDs and the manifests of BesideKyverno.
func Start(ctx context.Context, options Options) (*Cluster, error) {
	plane, err := controlplane.Start(ctx, options.Options)
	if err != nil {
		return nil, err
	}
	c := &Cluster{ControlPlane: plane}
	if err := c.prepare(ctx, options); err != nil {
		return nil, errors.Join(err, c.Stop())
	}
	return c, nil
}

func (c *Cluster) prepare(ctx context.Context, options Options) error {
	var err error
	if c.Client, err = kubernetes.NewForConfig(c.AdminConfig()); err != nil {
		return err
	}
	if c.Dynamic, err = dynamic.NewForConfig(c.AdminConfig()); err != nil {
		return err
	}
	c.mapper = restmapper.NewDeferredDiscoveryRESTMapper(memory.NewMemCacheClient(c.Client.Discovery()))
	if options.Bare {
		return nil
	}

	if err := c.ApplyShipped(ctx, "manifests/crds"); err != nil {
		return err
	}
	if options.Reports {
		if err := c.InstallKinds(ctx, api.EphemeralReportKind, api.ClusterEphemeralReportKind); err != nil {
			return err
		}
	}
	if _, err := c.CreateNamespace(ctx, Namespace, nil); err != nil {
		return err
	}
	return c.Install(ctx, BesideKyverno)
}

// Stop kills the controllers and the control plane, and removes their files.
func (c *Cluster) Stop() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, controller := range c.controllers {
		controller.Kill()
	}
	return c.ControlPlane.Stop()
}

// ApplyShipped applies a file or folder of the checkout, such as "examples".
func (c *Cluster) ApplyShipped(ctx context.Context, path string) error {
	absolute, err := gobuild.Path(path)
	if err != nil {
		return err
	}
	return c.ApplyPath(ctx, absolute)
}

// InstallKinds defines custom kinds that take any content.
func (c *Cluster) InstallKinds(ctx context.Context, kinds ...api.Kind) error {
	var manifest strings.Builder
	for _, kind := range kinds {
		scope := "Cluster"
		if kind.Namespaced {
			scope = "Namespaced"
		}
		fmt.Fprintf(&manifest, `
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[1]s.%[2]s}
spec:
  group: %[2]s
  names: {plural: %[1]s, kind: %[3]s}
  scope: %[4]s
  versions:
  - name: %[5]s
    served: true
    storage: true
    schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
`, kind.Plural, kind.Group, kind.Name, scope, kind.Version)
	}
	_, err := c.Apply(ctx, manifest.String())
	return err
}
