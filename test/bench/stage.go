package main

import (
	"context"
	"fmt"
	"log"
	"runtime"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"github.com/understudy/understudy/test/controlplane"
	"github.com/understudy/understudy/test/harness"
)

const (
	// homeNamespace holds sources and the benchmark's own accounts, and never a target.
	homeNamespace = "bench"
	// operatorAccount runs plan and status, and is the other client during a rollout.
	operatorAccount = "operator"
	secretWatchRole = "bench-watch-secrets"
	setupWorkers    = 32
	// youngCRD is the age below which the API server delays each creation of a CRD's objects.
	youngCRD = 5 * time.Second
)

// stage is the cluster that all workloads share.
type stage struct {
	*harness.Cluster
	metadata         metadata.Interface
	controllerConfig *rest.Config
	operatorConfig   *rest.Config
	// tenants are the namespaces that the policies serve.
	tenants []*object
	// createCost is the time per object of the latest bulk creation.
	createCost time.Duration
}

func newStage(ctx context.Context, k kyvernoOptions) (*stage, error) {
	cluster, err := harness.Start(ctx, harness.Options{
		Audit:          true,
		Controllers:    []string{controlplane.RoleAggregation},
		APIServerFlags: []string{"--delete-collection-workers=16"},
		Reports:        true,
		Bare:           len(k.manifests) > 0,
	})
	if err != nil {
		return nil, err
	}
	s := &stage{Cluster: cluster}
	if err := s.install(ctx, k.manifests); err != nil {
		_ = cluster.Stop() // The first error says more.
		return nil, err
	}
	return s, nil
}

// install gives the controller's account, which every side uses, the rights of all the manifests.
func (s *stage) install(ctx context.Context, manifests []string) error {
	for _, path := range manifests {
		if err := s.ApplyPath(ctx, path); err != nil {
			return err
		}
	}
	if err := s.Install(ctx, harness.Standalone); err != nil {
		return err
	}
	if _, err := s.Apply(ctx, manifest("accounts", nil)); err != nil {
		return err
	}
	if err := s.Grant(ctx, "bench-secrets", harness.Rule("", "secrets", "get", "list", "create", "update", "patch", "delete")); err != nil {
		return err
	}
	if err := s.grantSecretWatch(ctx); err != nil {
		return err
	}
	var err error
	if s.controllerConfig, err = s.ServiceAccountConfig(ctx, harness.Namespace, harness.ServiceAccount); err != nil {
		return err
	}
	if s.operatorConfig, err = s.ServiceAccountConfig(ctx, homeNamespace, operatorAccount); err != nil {
		return err
	}
	if s.metadata, err = metadata.NewForConfig(s.AdminConfig()); err != nil {
		return err
	}
	// The API server sets up a custom kind's storage on first use, which must be off every clock.
	if err := s.wipe(ctx); err != nil {
		return err
	}
	return pause(ctx, youngCRD)
}

func (s *stage) grantSecretWatch(ctx context.Context) error {
	return s.Grant(ctx, secretWatchRole, harness.Rule("", "secrets", "watch"))
}

func (s *stage) revokeSecretWatch(ctx context.Context) error { return s.Revoke(ctx, secretWatchRole) }

// level gives each run the same start: the servers have finished with the set-up, and the API server and
// this process have just collected their garbage. One collection costs as much as hundreds of writes.
func (s *stage) level(ctx context.Context) error {
	const window = 100 * time.Millisecond
	runtime.GC()
	if err := s.Client.Discovery().RESTClient().Get().AbsPath("/debug/pprof/heap").Param("gc", "1").Do(ctx).Error(); err != nil {
		return fmt.Errorf("having the API server collect its garbage: %w", err)
	}
	for {
		before, err := s.CPU()
		if err != nil {
			return err
		}
		if err := pause(ctx, window); err != nil {
			return err
		}
		if after, err := s.CPU(); err != nil || after-before <= window/5 {
			return err
		}
	}
}

// grow adds tenants until there are so many.
func (s *stage) grow(ctx context.Context, size int) error {
	log.Printf("growing to %d namespaces", size)
	first := len(s.tenants)
	added, err := s.create(ctx, size-first, func(i int) *object { return newNamespace(tenantSet, fmt.Sprintf("%s-%06d", tenantSet, first+i)) })
	s.tenants = append(s.tenants, added...)
	return err
}

// create stores objects in bulk, and returns them without their data.
func (s *stage) create(ctx context.Context, count int, build func(i int) *object) ([]*object, error) {
	began, stored := time.Now(), make([]*object, count)
	err := harness.Parallel(ctx, setupWorkers, count, func(ctx context.Context, i int) error {
		wanted := build(i)
		resource, _ := meta.UnsafeGuessKindToResource(wanted.GroupVersionKind())
		created, err := s.Dynamic.Resource(resource).Namespace(wanted.GetNamespace()).Create(ctx, wanted, metav1.CreateOptions{})
		if err != nil {
			return err
		}
		delete(created.Object, "data")
		stored[i] = created
		return nil
	})
	s.createCost = time.Since(began) / time.Duration(count)
	return stored, err
}

func (s *stage) createAll(ctx context.Context, objects []*object) ([]*object, error) {
	return s.create(ctx, len(objects), func(i int) *object { return objects[i] })
}

// removeNamespace does without the namespace controller, as the namespace has been emptied.
func (s *stage) removeNamespace(ctx context.Context, name string) error {
	client := s.Client.CoreV1().Namespaces()
	if err := client.Delete(ctx, name, metav1.DeleteOptions{}); err != nil {
		return err
	}
	namespace, err := client.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	namespace.Spec = corev1.NamespaceSpec{}
	_, err = client.Finalize(ctx, namespace, metav1.UpdateOptions{})
	return err
}
