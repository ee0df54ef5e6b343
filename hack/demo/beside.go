package main

import (
	"context"
	"fmt"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/understudy/understudy/test/harness"
)

const (
	// Each tenant makes one request for each of the two tenantPolicies.
	tenants  = 500
	requests = 2 * tenants
	clients  = 16
)

func (d *demo) queueRequests(ctx context.Context) error {
	d.screen.heading("Beside Kyverno: a backlog, as its admission controller would leave it")
	err := harness.Parallel(ctx, clients, tenants, func(ctx context.Context, i int) error {
		namespace, err := d.cluster.CreateNamespace(ctx, fmt.Sprintf("tenant-%03d", i), map[string]string{tenantLabel: strconv.Itoa(i)})
		if err != nil {
			return err
		}
		for policy, rules := range tenantPolicies {
			if _, err := d.cluster.Submit(ctx, harness.Created(namespace).Generate(policy, rules...)); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	d.screen.passed("%d new namespaces have queued %d UpdateRequests", tenants, requests)
	return nil
}

func (d *demo) drainRequests(ctx context.Context) error {
	if err := d.startController(ctx, harness.WithCleanup); err != nil {
		return err
	}
	start := time.Now()
	if err := d.controller.AwaitReady(ctx); err != nil {
		return err
	}
	d.screen.passed("The controller runs as %s", harness.User)
	err := d.screen.progress(ctx, "requests", requests, func(ctx context.Context) (int, error) {
		// One item and the server's count of the rest cost far less than the whole list.
		page, err := d.cluster.UpdateRequests().List(ctx, metav1.ListOptions{Limit: 1})
		if err != nil {
			return 0, err
		}
		waiting := len(page.Items)
		if rest := page.GetRemainingItemCount(); rest != nil {
			waiting += int(*rest)
		}
		return requests - waiting, nil
	})
	if err != nil {
		return err
	}
	took := since(start)
	d.screen.passed("Drained %s after the process started: %.0f requests and %.0f targets a second",
		took, requests/took.Seconds(), float64(tenants*len(tenantTargets))/took.Seconds())
	return nil
}

func (d *demo) showTargets(ctx context.Context) error {
	for _, target := range tenantTargets {
		resource, err := d.cluster.Resource(ctx, target.apiVersion, target.kind)
		if err != nil {
			return err
		}
		list, err := resource.List(ctx, named(target.name))
		if err != nil {
			return err
		}
		if len(list.Items) != tenants {
			return fmt.Errorf("%d of %d namespaces have the %s %s", len(list.Items), tenants, target.kind, target.name)
		}
		d.screen.passed("%d × %-13s  %s", tenants, target.kind, target.name)
	}
	return nil
}

func named(name string) metav1.ListOptions {
	return metav1.ListOptions{FieldSelector: "metadata.name=" + name}
}
