package main

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/test/controlplane"
	"github.com/understudy/understudy/test/harness"
)

const ttlLayout = "2006-01-02T150405Z"

// doomedAndSpared is a ConfigMap to delete in each namespace, and one to keep in every tenth.
func (t *trial) doomedAndSpared() (doomed, spared []*object) {
	return seededIn(t.tenants, seededSet, 1), seededIn(t.tenants[:len(t.tenants)/10], "spared", 2)
}

// appoint picks a whole second by which a controller started after the delay will be ready.
func (t *trial) appoint(delay time.Duration) time.Time {
	// Reading an object costs far less than creating it.
	allowance := 5*time.Second + time.Duration(len(t.tenants))*t.createCost/3
	if t.side.isKyverno() {
		allowance += 8 * time.Second
	}
	return time.Now().Add(delay + allowance).Truncate(time.Second)
}

func expire(ctx context.Context, t *trial) (sample, error) {
	doomed, spared := t.doomedAndSpared()
	for _, o := range spared {
		withLabels(o, map[string]string{api.TTLLabel: "24h"})
	}
	if _, err := t.createAll(ctx, spared); err != nil {
		return sample{}, err
	}
	delay := time.Duration(len(doomed)) * t.createCost * 5 / 4
	if t.side.isKyverno() {
		delay += ttlDiscovery
	}
	due := t.appoint(delay)
	for _, o := range doomed {
		withLabels(o, map[string]string{api.TTLLabel: due.UTC().Format(ttlLayout)})
	}
	if _, err := t.createAll(ctx, doomed); err != nil {
		return sample{}, err
	}
	mark, err := t.AuditMark()
	if err != nil {
		return sample{}, err
	}
	if err := t.launch(ctx); err != nil {
		return sample{}, err
	}
	if t.side.isKyverno() {
		if err := t.awaitTTLWatch(ctx, mark); err != nil {
			return sample{}, err
		}
	}
	return t.deleteAt(ctx, due, doomed, spared, care{watches: metadataOf(doomed)})
}

// awaitTTLWatch keeps Kyverno's wait for its first discovery off the clock.
func (t *trial) awaitTTLWatch(ctx context.Context, since controlplane.Mark) error {
	return harness.Await(ctx, startTimeout, func(context.Context) error {
		requests, err := t.Requests(t.user, since)
		if err == nil && !slices.ContainsFunc(requests, func(r controlplane.Request) bool {
			return r.Verb == "watch" && r.Resource == "configmaps" && strings.Contains(r.URI, "ttl")
		}) {
			return errors.New("it does not watch ConfigMaps for TTLs")
		}
		return err
	})
}

func scheduled(policy string) func(context.Context, *trial) (sample, error) {
	return func(ctx context.Context, t *trial) (sample, error) {
		doomed, spared := t.doomedAndSpared()
		if _, err := t.createAll(ctx, slices.Concat(doomed, spared)); err != nil {
			return sample{}, err
		}
		// A schedule with seconds spares the wait for a whole minute. Kyverno runs one, though its
		// webhook would refuse it, so the policy comes before the controller.
		due := t.appoint(0)
		if err := t.applyPolicy(ctx, manifest(policy, due.Format("5 4 15")+" * * * *")); err != nil {
			return sample{}, err
		}
		if err := t.launch(ctx); err != nil {
			return sample{}, err
		}
		return t.deleteAt(ctx, due, doomed, spared, care{lists: bodiesOf(doomed)})
	}
}

func (t *trial) deleteAt(ctx context.Context, due time.Time, doomed, spared []*object, owed care) (sample, error) {
	return t.measure(ctx, work{start: t.at(due), changes: []change{{remove, doomed}}, spared: []change{{apply, spared}}, care: owed})
}
