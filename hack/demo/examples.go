package main

import (
	"context"
	"fmt"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/test/harness"
)

// Names in examples/.
const (
	tenantLabel  = "example.com/tenant"
	sourceSecret = "example-pull-secret"
	copiedSecret = "pull-secret"
	shortLived   = "example-short-lived"
)

// tenantPolicies gives the rules of each example that a tenant's namespace triggers.
var tenantPolicies = map[string][]string{
	"namespace-defaults": {"settings", "quota", "network"},
	"pull-secret":        {"copy"},
}

// tenantTargets are what those rules generate.
var tenantTargets = []struct{ apiVersion, kind, name string }{
	{"v1", "ConfigMap", "tenant-settings"},
	{"v1", "ResourceQuota", "tenant-quota"},
	{"networking.k8s.io/v1", "NetworkPolicy", "same-namespace-only"},
	{"v1", "Secret", copiedSecret},
}

type expiry struct {
	ttl, lived time.Duration
	err        error
}

func (d *demo) applyExamples(ctx context.Context) error {
	if err := d.cluster.ApplyShipped(ctx, "examples"); err != nil {
		return err
	}
	d.expiry = make(chan expiry, 1)
	go func() { d.expiry <- d.awaitExpiry(ctx) }()
	secrets := authorizationv1.ResourceAttributes{Verb: "patch", Resource: "secrets"}
	if err := d.cluster.AwaitAccess(ctx, harness.User, secrets, true); err != nil {
		return err
	}
	version, err := d.cluster.Client.Discovery().ServerVersion()
	if err != nil {
		return err
	}
	d.screen.passed("Kubernetes %s at %s has the CRDs, the RBAC and examples/", version, d.cluster.Address)
	return nil
}

func (d *demo) awaitExpiry(ctx context.Context) expiry {
	object, err := d.cluster.Client.CoreV1().ConfigMaps(metav1.NamespaceDefault).Get(ctx, shortLived, metav1.GetOptions{})
	if err != nil {
		return expiry{err: err}
	}
	ttl, err := time.ParseDuration(object.Labels[api.TTLLabel])
	if err != nil {
		return expiry{err: err}
	}
	err = d.cluster.AwaitGone(ctx, ttl+patience, "v1", "ConfigMap", object.Namespace, object.Name)
	return expiry{ttl: ttl, lived: since(object.CreationTimestamp.Time), err: err}
}

func (d *demo) showExpiry(context.Context) error {
	d.screen.heading("An object with a TTL label expires")
	e := <-d.expiry
	if e.err != nil {
		return e.err
	}
	if e.lived < e.ttl {
		return fmt.Errorf("ConfigMap %s was deleted after %s, before its TTL of %s", shortLived, e.lived, e.ttl)
	}
	d.screen.passed("ConfigMap %s, labelled %s=%s, was gone after %s", shortLived, api.TTLLabel, e.ttl, e.lived)
	return nil
}
