package main

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/generate"
	"github.com/understudy/understudy/test/harness"
)

const smallSecret = 1 << 10

// coreScenarios are the everyday workloads, on which all sides are compared.
func coreScenarios() []scenario {
	core := func(name, about string, run func(context.Context, *trial) (sample, error)) workload {
		return workload{name: name, about: about, sides: append([]side{careful}, rivals...), run: run, targets: []target{
			nearFloor(2), nearFloor(tightRatio), fasterThanKyverno, leanerThanKyverno, fewestWrites, fewReads,
		}}
	}
	writing := func(mode harness.Mode, workloads ...workload) scenario {
		return scenario{at: everySize, reporting: everyReporting, mode: mode, workloads: workloads}
	}
	deleting := func(w workload) scenario {
		return scenario{at: everySize, reporting: noReporting, mode: harness.WithCleanup, workloads: []workload{w}}
	}
	return []scenario{
		writing(harness.BesideKyverno,
			core("rollout", "First rollout of a data rule", rollout),
			workload{name: "plan", about: "plan of an edit to that rule", sides: onlyOurs, run: plan, targets: []target{noSlowerThanRollout}},
			workload{name: "status", about: "status of that rule", sides: onlyOurs, run: status, targets: []target{noSlowerThanRollout}},
			workload{name: "restart", about: "Restart with every target in place", sides: controllers, run: restart, targets: []target{noWrites}},
			core("edit", "Edit of that rule", edit),
			core("delete", "Deletion of that policy", deletePolicy)),
		writing(harness.BesideKyverno, core("backlog", "Backlog of one UpdateRequest per namespace, from a cold start", backlog)),
		writing(harness.Standalone,
			core("clone", "First rollout of a clone rule for a 1 KiB Secret, standalone", clone(smallSecret)),
			core("rotate", "Rotation of its source; Kyverno has its admission controller", rotate)),
		writing(harness.BesideKyverno, core("cel-generate", "First rollout of a GeneratingPolicy", celGenerate)),
		writing(harness.BesideKyverno, core("mutate", "Classic mutation of an existing ConfigMap per namespace", mutate)),
		writing(harness.BesideKyverno, core("cel-mutate", "The same by a MutatingPolicy", celMutate)),
		deleting(core("ttl", "One TTL per namespace, all expiring in the same second", expire)),
		deleting(core("cleanup", "One run of a ClusterCleanupPolicy", scheduled("cleanup"))),
		deleting(core("cel-cleanup", "One run of a DeletingPolicy", scheduled("cel-cleanup"))),
	}
}

func settingsPolicy(revision int) string {
	return manifest("settings", settingsValues{Revision: revision, Existing: true})
}

// generating is the work of a policy that makes or changes one target for each tenant.
func (t *trial) generating(policy string, targets []*object) work {
	return work{start: t.byApplying(policy), changes: []change{{apply, targets}}, reported: t.tenants, care: care{watches: metadataOf(targets)}}
}

func (t *trial) rolloutWork() work { return t.generating(settingsPolicy(1), settingsOf(t.tenants, 1)) }

// launchAndMeasure measures work on a new controller, and keeps the result as the baseline.
func (t *trial) launchAndMeasure(ctx context.Context, w work) (sample, error) {
	if err := t.launch(ctx); err != nil {
		return sample{}, err
	}
	var err error
	t.baseline, err = t.measure(ctx, w)
	return t.baseline, err
}

func rollout(ctx context.Context, t *trial) (sample, error) {
	return t.launchAndMeasure(ctx, t.rolloutWork())
}

func edit(ctx context.Context, t *trial) (sample, error) {
	return t.measure(ctx, t.generating(settingsPolicy(2), settingsOf(t.tenants, 2)))
}

func deletePolicy(ctx context.Context, t *trial) (sample, error) {
	targets := settingsOf(t.tenants, 1)
	return t.measure(ctx, work{
		start: t.by(func(ctx context.Context) error {
			return t.Dynamic.Resource(api.ClusterPolicyKind.GVR()).Delete(ctx, policyName, metav1.DeleteOptions{})
		}),
		changes: []change{{remove, targets}}, care: care{wait: generate.RemovalGrace, watches: metadataOf(targets)},
	})
}

func restart(ctx context.Context, t *trial) (sample, error) {
	if err := t.stopController(); err != nil {
		return sample{}, err
	}
	return t.resume(ctx, change{apply, settingsOf(t.tenants, 1)})
}

// resume starts a controller that should find nothing to do. The time is that until it is ready.
func (t *trial) resume(ctx context.Context, targets ...change) (sample, error) {
	// A controller may look at its targets only some time after it is ready.
	const watchFor = 3 * time.Second
	defer t.stopProfile()
	if err := t.coldStart(ctx); err != nil {
		return sample{}, err
	}
	if err := t.awaitReady(ctx); err != nil {
		return sample{}, err
	}
	var s sample
	if !t.side.isKyverno() {
		s.Seconds = time.Since(t.clock.began).Seconds()
	}
	if err := pause(ctx, watchFor); err != nil {
		return s, err
	}
	if err := t.tally(ctx, &s); err != nil {
		return s, err
	}
	return s, t.verify(ctx, targets...)
}

func clone(bytes int) func(context.Context, *trial) (sample, error) {
	return func(ctx context.Context, t *trial) (sample, error) {
		source := sourceSecret(1, bytes)
		if _, err := t.ApplyObjects(ctx, source); err != nil {
			return sample{}, err
		}
		return t.launchAndMeasure(ctx, t.generating(manifest("copy", nil), copiesOf(source, t.tenants)))
	}
}

func rotate(ctx context.Context, t *trial) (sample, error) {
	if err := t.admit(ctx, "secrets"); err != nil {
		return sample{}, err
	}
	source := sourceSecret(2, smallSecret)
	copies := copiesOf(source, t.tenants)
	return t.measure(ctx, work{
		start: t.by(func(ctx context.Context) error {
			_, err := t.ApplyObjects(ctx, source)
			return err
		}),
		changes: []change{{apply, copies}}, reported: t.tenants, care: care{watches: metadataOf(copies)},
	})
}

func celGenerate(ctx context.Context, t *trial) (sample, error) {
	targets := mapped(t.tenants, func(n *object) *object {
		return generatedBy(owned(n.GetName(), "settings", n.GetName(), tenantSet, 1), n, "")
	})
	return t.launchAndMeasure(ctx, t.generating(manifest("cel-generate", nil), targets))
}

func mutate(ctx context.Context, t *trial) (sample, error) {
	if _, err := t.createAll(ctx, seededIn(t.tenants, seededSet, 1)); err != nil {
		return sample{}, err
	}
	return t.revise(ctx, "mutate", t.tenants)
}

func celMutate(ctx context.Context, t *trial) (sample, error) {
	seeded, err := t.createAll(ctx, seededIn(t.tenants, seededSet, 1))
	if err != nil {
		return sample{}, err
	}
	return t.revise(ctx, "cel-mutate", seeded)
}

func (t *trial) revise(ctx context.Context, policy string, reported []*object) (sample, error) {
	targets := seededIn(t.tenants, seededSet, 2)
	return t.launchAndMeasure(ctx, work{
		start: t.byApplying(manifest(policy, nil)), changes: []change{{update, targets}}, reported: reported, care: care{lists: bodiesOf(targets)},
	})
}
