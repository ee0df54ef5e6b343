package main

import (
	"context"
	"errors"
	"strings"
	"time"

	"k8s.io/client-go/rest"

	"github.com/understudy/understudy/test/harness"
)

const (
	largeSecret = 128 << 10
	roundTrip   = 20 * time.Millisecond
	podImage    = "registry.example.com/app:1.0"
)

// untunedScenarios are first rollouts with inputs unlike those of the core workloads.
func untunedScenarios() []scenario {
	untuned := func(name, about string, run func(context.Context, *trial) (sample, error), more ...target) scenario {
		return scenario{at: smallestSize, mode: harness.BesideKyverno, workloads: []workload{{
			name: "untuned-" + name, about: about, sides: floorAndOurs, run: run, targets: append([]target{nearFloor(tightRatio), fewestWrites}, more...),
		}}}
	}
	return []scenario{
		untuned("large", "Clones of a 128 KiB Secret", clone(largeSecret), fewReads),
		untuned("foreach", "One trigger whose foreach has an element per namespace", forEach, fewReads),
		untuned("context", "A rule that reads a shared ConfigMap and makes an API call per trigger; the floor makes none", withContext),
		untuned("pods", "A Pod per namespace as the trigger", podTriggers, fewReads),
		untuned("no-watch", "Clones of a Secret by an account that cannot watch Secrets", withoutWatch),
		untuned("distant", "A data rule, with the API server a 20 ms round trip away", distant, fewReads),
	}
}

func forEach(ctx context.Context, t *trial) (sample, error) {
	names := mapped(t.tenants, (*object).GetName)
	triggers, err := t.ApplyObjects(ctx, newObject("ConfigMap", homeNamespace, "list", seededSet, 1, map[string]any{"namespaces": strings.Join(names, ",")}))
	if err != nil {
		return sample{}, err
	}
	targets := mapped(seededIn(t.tenants, "each", 1), func(o *object) *object { return generatedBy(o, triggers[0], "each") })
	w := t.generating(manifest("foreach", nil), targets)
	w.reported = triggers
	return t.launchAndMeasure(ctx, w)
}

func withContext(ctx context.Context, t *trial) (sample, error) {
	if _, err := t.createAll(ctx, append(seededIn(t.tenants, seededSet, 1), owned(homeNamespace, "shared", "all", seededSet, 1))); err != nil {
		return sample{}, err
	}
	return t.launchAndMeasure(ctx, t.generating(manifest("context", nil), settingsOf(t.tenants, 1)))
}

func podTriggers(ctx context.Context, t *trial) (sample, error) {
	template, err := harness.Decode(manifest("pod", podImage))
	if err != nil {
		return sample{}, err
	}
	pods, err := t.create(ctx, len(t.tenants), func(i int) *object {
		pod := template[0].DeepCopy()
		pod.SetNamespace(t.tenants[i].GetName())
		return pod
	})
	if err != nil {
		return sample{}, err
	}
	w := t.generating(manifest("pods", nil), mapped(pods, func(pod *object) *object {
		return generatedBy(owned(pod.GetNamespace(), pod.GetName(), podImage, "pod", 1), pod, "pod")
	}))
	w.reported = pods
	return t.launchAndMeasure(ctx, w)
}

func withoutWatch(ctx context.Context, t *trial) (sample, error) {
	if err := t.revokeSecretWatch(ctx); err != nil {
		return sample{}, err
	}
	s, err := clone(smallSecret)(ctx, t)
	return s, errors.Join(err, t.grantSecretWatch(context.WithoutCancel(ctx)))
}

func distant(ctx context.Context, t *trial) (sample, error) {
	relay, err := startRelay(ctx, t.Address, roundTrip/2)
	if err != nil {
		return sample{}, err
	}
	t.closers = append(t.closers, func() { _ = relay.Close() })
	t.account = rest.CopyConfig(t.account)
	t.account.Host = "https://" + relay.Addr().String()
	return rollout(ctx, t)
}
