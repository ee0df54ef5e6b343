package model

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

const (
	restoreName = "restore from backup"
	// controllerRole marks the point in a restore at which the controller starts.
	controllerRole role = "controller"
)

var restoreRoles = []role{controllerRole, stateRole, policyRole, triggerRole, sourceRole, targetRole}

// restore is a whole round. It takes a backup, loses every object along with the controller, and brings
// them back in the given order, with new UIDs. The controller gets the time to act on each part.
func (b *batch) restore(ctx context.Context, order []role) error {
	s := b.stage
	b.begin(fmt.Sprint(restoreName, " ", order), true)
	backup, err := s.list(ctx, classicPolicies, celPolicies, namespaces, widgets, configMaps, secrets, gadgets)
	if err != nil {
		return err
	}
	s.controller.Kill()
	for _, r := range order {
		if err := b.remove(ctx, r); err != nil {
			return err
		}
	}
	for _, p := range b.players {
		p.installed = [policyCount]bool{}
		p.model.restored()
	}

	for i, r := range order {
		b.note("restoring the %s", r)
		if r == controllerRole {
			if err := s.start(ctx); err != nil {
				return err
			}
		}
		for at, o := range backup {
			if roleOf(at) != r {
				continue
			}
			// A restore leaves alone what the controller has made in the meantime.
			if err := b.bringBack(ctx, at, o); err != nil && !apierrors.IsAlreadyExists(err) {
				return err
			}
		}
		if slices.Contains(order[:i+1], controllerRole) && i < len(order)-1 {
			if err := b.await(ctx, b.checkIdle); err != nil {
				return err
			}
		}
	}
	return b.finish(ctx)
}

func (b *batch) bringBack(ctx context.Context, at address, o *object) error {
	for _, field := range []string{"uid", "resourceVersion", "creationTimestamp", "generation", "managedFields"} {
		unstructured.RemoveNestedField(o.Object, "metadata", field)
	}
	delete(o.Object, "status")
	if p := b.owner(at.name); p != nil {
		for t := range triggerCount {
			if p.triggerAt(t) == at {
				return p.createTrigger(ctx, t, o)
			}
		}
		for i := range policyCount {
			p.installed[i] = p.installed[i] || p.policyAt(i) == at
		}
	}
	_, err := b.stage.create(ctx, at, o)
	return err
}
