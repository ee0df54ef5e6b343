package main

import (
	"bytes"
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/understudy/understudy/test/harness"
)

const newcomer = "newcomer"

func (d *demo) goStandalone(ctx context.Context) error {
	d.screen.heading("Standalone: the same cluster, with no webhook and no UpdateRequests")
	if err := d.startController(ctx, harness.Standalone); err != nil {
		return err
	}
	return d.controller.AwaitLeader(ctx)
}

func (d *demo) addNamespace(ctx context.Context) error {
	start := time.Now()
	if _, err := d.cluster.CreateNamespace(ctx, newcomer, map[string]string{tenantLabel: newcomer}); err != nil {
		return err
	}
	if err := d.awaitNewcomer(ctx); err != nil {
		return err
	}
	d.screen.passed("A new namespace had its %d objects after %s", len(tenantTargets), since(start))
	return nil
}

func (d *demo) deleteCopy(ctx context.Context) error {
	start := time.Now()
	if err := d.cluster.Client.CoreV1().Secrets(newcomer).Delete(ctx, copiedSecret, metav1.DeleteOptions{}); err != nil {
		return err
	}
	if err := d.awaitNewcomer(ctx); err != nil {
		return err
	}
	d.screen.passed("Its copy of the Secret, once deleted, was back after %s", since(start))
	return nil
}

func (d *demo) rotateSecret(ctx context.Context) error {
	core := d.cluster.Client.CoreV1()
	source, err := core.Secrets(metav1.NamespaceDefault).Get(ctx, sourceSecret, metav1.GetOptions{})
	if err != nil {
		return err
	}
	rotated := []byte(`{"auths": {"registry.example.com": {"username": "reader", "password": "rotated"}}}`)
	source.Data[corev1.DockerConfigJsonKey] = rotated
	start := time.Now()
	if _, err := core.Secrets(source.Namespace).Update(ctx, source, metav1.UpdateOptions{}); err != nil {
		return err
	}
	err = d.screen.progress(ctx, "copies", tenants+1, func(ctx context.Context) (int, error) {
		copies, err := core.Secrets(metav1.NamespaceAll).List(ctx, named(copiedSecret))
		if err != nil {
			return 0, err
		}
		var current int
		for _, secret := range copies.Items {
			if bytes.Equal(secret.Data[corev1.DockerConfigJsonKey], rotated) {
				current++
			}
		}
		return current, nil
	})
	if err != nil {
		return err
	}
	d.screen.passed("A new password in the source had reached every copy after %s", since(start))
	return nil
}

func (d *demo) awaitNewcomer(ctx context.Context) error {
	return d.controller.Await(ctx, patience, func(ctx context.Context) error {
		for _, target := range tenantTargets {
			if _, err := d.cluster.Get(ctx, target.apiVersion, target.kind, newcomer, target.name); err != nil {
				return err
			}
		}
		return nil
	})
}
