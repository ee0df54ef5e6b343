package model

import (
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/test/harness"
)

// This file stands in for Kyverno's admission controller. It files nothing in standalone mode.

func (p *player) admitTrigger(ctx context.Context, admission harness.Admission) error {
	matches := func(o *object) bool { return o != nil && o.GetLabels()["matches"] == "true" }
	deleting := admission.Object == nil
	var errs []error
	for i, r := range p.rules {
		policy := p.policyAt(i).name
		switch {
		case !p.installed[i]:
		case r.cel:
			// Admission does not evaluate a CEL policy.
			if r.sync || !deleting {
				errs = append(errs, p.file(ctx, admission.CELGenerate(policy, r.sync)))
			}
		case matches(admission.Object):
			errs = append(errs, p.file(ctx, admission.Generate(policy, ruleName)))
		case r.sync && (matches(admission.OldObject) || deleting && r.precondition):
			errs = append(errs, p.file(ctx, admission.DeleteDownstream(policy, ruleName)))
		}
	}
	return errors.Join(errs...)
}

func (p *player) admitSource(ctx context.Context, old *object, deleted bool) error {
	if _, tagged := old.GetLabels()[api.CloneSourceLabel]; !tagged || !p.model.beside {
		return nil
	}
	copies, err := p.stage.Dynamic.Resource(secrets.resource()).
		List(ctx, metav1.ListOptions{LabelSelector: api.SourceUIDLabel + "=" + string(old.GetUID())})
	if err != nil {
		return err
	}
	var errs []error
	for _, target := range copies.Items {
		for i := range p.rules {
			if target.GetLabels()[api.PolicyNameLabel] == p.policyAt(i).name {
				errs = append(errs, p.admitTarget(ctx, i, &target, deleted))
			}
		}
	}
	return errors.Join(errs...)
}

func (p *player) admitTarget(ctx context.Context, policy int, old *object, sourceDeleted bool) error {
	if r := p.rules[policy]; !p.installed[policy] || r.cel || !r.sync {
		return nil
	}
	return p.file(ctx, harness.Resync(old, sourceDeleted))
}

func (p *player) file(ctx context.Context, request *api.UpdateRequest) error {
	if !p.model.beside {
		return nil
	}
	_, err := p.stage.Submit(ctx, request)
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return fmt.Errorf("the controller touched a request that was not yet Pending: %w", err)
	}
	return err
}

// checkRequests returns an error while a request is stored that has nothing to wait for.
func (b *batch) checkRequests(ctx context.Context) error {
	list, err := b.stage.UpdateRequests().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, item := range list.Items {
		var request api.UpdateRequest
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(item.Object, &request); err != nil {
			return err
		}
		if !slices.ContainsFunc(b.players, func(p *player) bool { return p.excuses(&request) }) {
			return fmt.Errorf("the request %s for %s is not settled: %+v, %+v", request.Name, request.Spec.Policy, request.Spec.RuleContext, request.Status)
		}
	}
	return nil
}

// excuses is whether a request waits for a missing source, or for a change that looks unstored.
func (p *player) excuses(request *api.UpdateRequest) bool {
	for i := range p.rules {
		if request.Spec.Policy != p.policyAt(i).name {
			continue
		}
		uid, operation := request.Spec.RuleContext[0].Trigger.UID, request.Spec.Context.AdmissionRequestInfo.Operation
		stored := slices.ContainsFunc(p.triggers[:], func(o *object) bool { return o != nil && o.GetUID() == uid })
		return p.failed || p.model.awaitsSource(i) || operation == "CREATE" && !stored || operation == "DELETE" && stored
	}
	return false
}
