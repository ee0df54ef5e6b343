package generate

import (
	"context"
	"reflect"
	"sync"
	"time"

	"github.com/understudy/understudy/pkg/policy"
)

// probeShift changes every part of a date and a time.
const probeShift = -(400*24*time.Hour + time.Hour + time.Minute + time.Second)

// replays renders a rule that reads the clock or chance again, without them. That tells a change of
// its inputs from another roll of the dice.
type replays struct {
	run *run
	in  policy.Input

	mu sync.Mutex
	at map[int64][]*target
}

// targets has a nil for each that cannot be prepared.
func (p *replays) targets(ctx context.Context, second int64) []*target {
	p.mu.Lock()
	defer p.mu.Unlock()
	targets, found := p.at[second]
	if !found {
		in := p.in
		in.World = p.run.reader.Replay(time.Unix(second, 0))
		rendering, _ := p.run.rule.Render(ctx, in) // The real rendering has the errors that matter.
		for _, rendered := range rendering.Targets {
			t, _ := p.run.prepare(ctx, rendered)
			targets = append(targets, t)
		}
		p.at[second] = targets
	}
	return targets
}

// probe returns the i-th of count targets as it would be at another time, or nil.
func (p *replays) probe(ctx context.Context, i, count int) *target {
	now := p.run.reader.Now()
	for _, at := range []time.Time{now.Add(probeShift), now} {
		if targets := p.targets(ctx, at.Unix()); len(targets) == count {
			return targets[i]
		}
	}
	return nil
}

// inputs is the digest of what a target is made from, as of a second.
func (p *replays) inputs(ctx context.Context, w *want, second int64) digest {
	targets := p.targets(ctx, second)
	if w.index < len(targets) && targets[w.index] != nil && targets[w.index].ref == w.ref {
		return p.run.ledger.digest(targets[w.index].content)
	}
	for _, t := range targets {
		if t != nil && t.ref == w.ref {
			return p.run.ledger.digest(t.content)
		}
	}
	return 0
}

// keepRolled returns wanted with the live value in each place where chance or the clock made it differ
// from the probe. A value that someone has tampered with is no longer in ours, and is rolled anew.
func keepRolled(wanted, probe, live any, ours fieldSet) any {
	switch wanted := wanted.(type) {
	case map[string]any:
		probeFields, _ := probe.(map[string]any)
		liveFields, _ := live.(map[string]any)
		kept := make(map[string]any, len(wanted))
		for name, child := range wanted {
			kept[name] = child
			if set, owned := ours["f:"+name]; owned || ours.atomic() {
				kept[name] = keepRolled(child, probeFields[name], liveFields[name], set)
			}
		}
		return kept
	case []any:
		probeItems, _ := probe.([]any)
		liveItems, _ := live.([]any)
		if len(probeItems) != len(wanted) || len(liveItems) < len(wanted) {
			return wanted
		}
		kept := make([]any, len(wanted))
		for i, item := range wanted {
			kept[i] = item
			if member, owned := ours.item(liveItems[i]); owned || ours.atomic() {
				kept[i] = keepRolled(item, probeItems[i], liveItems[i], ours[member])
			}
		}
		return kept
	}
	if live != nil && probe != nil && !reflect.DeepEqual(wanted, probe) {
		return live
	}
	return wanted
}
