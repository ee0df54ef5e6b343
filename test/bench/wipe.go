package main

import (
	"context"
	"math"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/test/harness"
)

const (
	// stateConfigMap is where our controller keeps its bookkeeping.
	stateConfigMap = "understudy-state"
	// collectionFrom is how many objects in a namespace make one call for all the cheaper way.
	collectionFrom = 10
)

// selection is some objects of one resource.
type selection struct {
	resource       schema.GroupVersionResource
	labels, fields string
}

func (s selection) narrow(options *metav1.ListOptions) {
	options.LabelSelector, options.FieldSelector = s.labels, s.fields
}

func (s selection) options() metav1.ListOptions {
	var options metav1.ListOptions
	s.narrow(&options)
	return options
}

var allReports = []selection{{resource: api.EphemeralReportKind.GVR()}, {resource: api.ClusterEphemeralReportKind.GVR()}}

// wipe removes all that a trial leaves, so that each starts from the same cluster.
func (s *stage) wipe(ctx context.Context) error {
	core := corev1.SchemeGroupVersion
	err := s.remove(ctx, append([]selection{
		{resource: admissionv1.SchemeGroupVersion.WithResource("validatingwebhookconfigurations")},
		{resource: admissionv1.SchemeGroupVersion.WithResource("mutatingwebhookconfigurations")},
		{resource: api.ClusterPolicyKind.GVR()},
		{resource: api.ClusterCleanupPolicyKind.GVR()},
		{resource: api.GeneratingPolicyKind.GVR()},
		{resource: api.MutatingPolicyKind.GVR()},
		{resource: api.DeletingPolicyKind.GVR()},
		{resource: api.UpdateRequestKind.GVR()},
		{resource: core.WithResource("configmaps"), labels: setLabel},
		{resource: core.WithResource("secrets"), labels: setLabel},
		{resource: core.WithResource("pods"), labels: setLabel},
		{resource: core.WithResource("events")},
		{resource: core.WithResource("configmaps"), fields: "metadata.name=" + stateConfigMap},
		{resource: coordinationv1.SchemeGroupVersion.WithResource("leases"), fields: "metadata.namespace=" + harness.Namespace},
	}, allReports...)...)
	if err != nil {
		return err
	}
	arrivals, err := s.Client.CoreV1().Namespaces().List(ctx, metav1.ListOptions{LabelSelector: setLabel + "=" + arrivalSet})
	if err != nil {
		return err
	}
	return harness.Parallel(ctx, setupWorkers, len(arrivals.Items), func(ctx context.Context, i int) error {
		return s.removeNamespace(ctx, arrivals.Items[i].Name)
	})
}

func (s *stage) remove(ctx context.Context, selections ...selection) error {
	for _, selected := range selections {
		var failure error
		for left := math.MaxInt; ; {
			list, err := s.metadata.Resource(selected.resource).List(ctx, selected.options())
			if err != nil {
				return err
			}
			if len(list.Items) == 0 {
				break
			}
			// A large collection outlasts the API server's limit for one call, so progress is enough.
			if len(list.Items) >= left && failure != nil {
				return failure
			}
			left, failure = len(list.Items), s.removeListed(ctx, selected, list.Items)
		}
	}
	return nil
}

func (s *stage) removeListed(ctx context.Context, selected selection, items []metav1.PartialObjectMetadata) error {
	names := map[string][]string{}
	for _, item := range items {
		names[item.Namespace] = append(names[item.Namespace], item.Name)
	}
	var deletions []func(context.Context) error
	for namespace, names := range names {
		client := s.metadata.Resource(selected.resource).Namespace(namespace)
		if len(names) >= collectionFrom {
			deletions = append(deletions, func(ctx context.Context) error {
				return client.DeleteCollection(ctx, metav1.DeleteOptions{}, selected.options())
			})
			continue
		}
		for _, name := range names {
			deletions = append(deletions, func(ctx context.Context) error { return client.Delete(ctx, name, metav1.DeleteOptions{}) })
		}
	}
	return harness.Parallel(ctx, setupWorkers, len(deletions), func(ctx context.Context, i int) error {
		if err := deletions[i](ctx); !apierrors.IsNotFound(err) {
			return err
		}
		return nil
	})
}
