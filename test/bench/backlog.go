package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-api/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/test/harness"
)

// backlogFactor is how many requests each namespace has in the largest backlog.
const backlogFactor = 10

func backlog(ctx context.Context, t *trial) (sample, error) {
	requests, err := storeRequests(ctx, len(t.tenants), func(ctx context.Context, i int) (*object, error) {
		return t.Submit(ctx, harness.Created(t.tenants[i]).Generate(policyName, "settings"))
	})
	if err != nil {
		return sample{}, err
	}
	return t.drain(ctx, requests)
}

// hugeBacklog stores each request with one call instead of two, which halves the set-up.
func hugeBacklog(ctx context.Context, t *trial) (sample, error) {
	note := map[string]string{"bench/note": strings.Repeat("x", 1<<10)}
	pending := func(i int) *api.UpdateRequest {
		current := t.tenants[i%len(t.tenants)]
		old := current.DeepCopy()
		old.SetResourceVersion("1")
		old.SetAnnotations(note)
		request := harness.Updated(old, current).Generate(policyName, "settings")
		request.Status.State = api.Pending
		return request
	}
	if err := t.separateStatus(ctx, false, pending(0)); err != nil {
		return sample{}, err
	}
	requests, err := storeRequests(ctx, backlogFactor*len(t.tenants), func(ctx context.Context, i int) (*object, error) {
		return t.CreateRequest(ctx, pending(i))
	})
	if err = errors.Join(err, t.separateStatus(context.WithoutCancel(ctx), true, pending(0))); err != nil {
		return sample{}, err
	}
	return t.drain(ctx, requests)
}

// separateStatus turns the status subresource of UpdateRequests on or off. It returns once a trial
// creation of the probe shows that.
func (s *stage) separateStatus(ctx context.Context, separate bool, probe *api.UpdateRequest) error {
	definitions := s.Dynamic.Resource(apiextensionsv1.SchemeGroupVersion.WithResource("customresourcedefinitions"))
	stored, err := definitions.Get(ctx, api.UpdateRequestKind.GVR().GroupResource().String(), metav1.GetOptions{})
	if err != nil {
		return err
	}
	versions, _, _ := unstructured.NestedFieldNoCopy(stored.Object, "spec", "versions")
	for _, version := range versions.([]any) {
		subresources := map[string]any{}
		if separate {
			subresources["status"] = map[string]any{}
		}
		version.(map[string]any)["subresources"] = subresources
	}
	if _, err := definitions.Update(ctx, stored, metav1.UpdateOptions{}); err != nil {
		return err
	}
	return harness.Await(ctx, startTimeout, func(ctx context.Context) error {
		created, err := s.CreateRequest(ctx, probe, metav1.DryRunAll)
		if err == nil && separate != (created.Object["status"] == nil) {
			err = errors.New("the API server has yet to take up the changed CRD")
		}
		return err
	})
}

// storeRequests returns only their names.
func storeRequests(ctx context.Context, count int, store func(context.Context, int) (*object, error)) ([]*object, error) {
	requests := make([]*object, count)
	err := harness.Parallel(ctx, setupWorkers, count, func(ctx context.Context, i int) error {
		stored, err := store(ctx, i)
		if err != nil {
			return fmt.Errorf("storing the requests: %w", err)
		}
		requests[i] = &object{}
		requests[i].SetGroupVersionKind(stored.GroupVersionKind())
		requests[i].SetNamespace(stored.GetNamespace())
		requests[i].SetName(stored.GetName())
		return nil
	})
	return requests, err
}

// drain starts the controller on stored requests for the settings rule.
func (t *trial) drain(ctx context.Context, requests []*object) (sample, error) {
	if err := t.applyPolicy(ctx, manifest("settings", settingsValues{Revision: 1})); err != nil {
		return sample{}, err
	}
	targets := settingsOf(t.tenants, 1)
	return t.measure(ctx, work{
		start: t.coldStart, changes: []change{{apply, targets}}, requests: requests, reported: t.tenants,
		care: care{lists: append(bodiesOf(requests), allNamespaces), watches: slices.Concat(bodiesOf(requests), metadataOf(targets))},
	})
}
