package model

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/test/controlplane"
	"github.com/understudy/understudy/test/harness"
)

// offence is a way to break a promise.
type offence string

const (
	missing         offence = "missing target"
	stale           offence = "stale target"
	surplus         offence = "surplus target"
	mislabelled     offence = "mislabelled target"
	wrongDelete     offence = "wrong delete"
	unguardedDelete offence = "delete without a UID precondition"
	needlessWrite   offence = "needless write"
)

type finding struct {
	// player is nil if the object belongs to no history.
	player  *player
	offence offence
	at      place
	detail  string
}

// isOld is whether the finding's history had already failed.
func (f finding) isOld() bool { return f.player != nil && f.player.failed }

func (f finding) String() string {
	return fmt.Sprintf("%s: %s %s/%s: %s", f.offence, f.at.resource, f.at.namespace, f.at.name, f.detail)
}

// judgeTargets compares the objects in the targets' namespaces with what the models allow.
func (b *batch) judgeTargets(objects map[address]*object) []finding {
	var findings []finding
	unclaimed := maps.Clone(objects)
	for _, p := range b.players {
		p.model.eachUnit(func(policy, t int, _ *unit) {
			found := p.contents(policy, t, objects)
			for i, content := range found {
				at, allowed := p.targetAt(policy, t, i), p.model.allowed(policy, t, i, found)
				delete(unclaimed, at)
				f := finding{p, stale, at.place(), fmt.Sprintf("it holds %q, and the model allows %q", content, allowed)}
				switch {
				case slices.Contains(allowed, content):
					if f.offence, f.detail = mislabelled, p.wrongMark(policy, t, i, objects[at]); f.detail == "" {
						continue
					}
				case content == absent:
					f.offence = missing
				case slices.Equal(allowed, []string{absent}):
					f.offence = surplus
				}
				findings = append(findings, f)
			}
		})
	}
	for at := range unclaimed {
		findings = append(findings, finding{b.owner(at.name), surplus, at.place(), "no rule makes it"})
	}
	return slices.DeleteFunc(findings, finding.isOld)
}

func (p *player) contents(policy, t int, objects map[address]*object) []string {
	contents := make([]string, p.rules[policy].targetCount())
	for i := range contents {
		contents[i] = contentOf(objects[p.targetAt(policy, t, i)])
	}
	return contents
}

// wrongMark describes a label or annotation that a target should have and does not, if there is one.
func (p *player) wrongMark(policy, t, i int, target *object) string {
	if target == nil {
		return ""
	}
	want := map[string]string{api.ManagedByLabel: api.ManagedByValue, api.PolicyNameLabel: p.policyAt(policy).name}
	if p.rules[policy].sync && p.model.wanted(policy, t, i) {
		want[api.TriggerUIDLabel] = string(p.triggers[t].GetUID())
	}
	for key, value := range want {
		if got := target.GetLabels()[key]; got != value {
			return fmt.Sprintf("%s is %q, not %q", key, got, value)
		}
	}
	if target.GetAnnotations()[api.RecordAnnotation] == "" {
		return "it has no record"
	}
	return ""
}

// judgeWrites looks for a reason for each write and delete of the controller since the last call.
func (b *batch) judgeWrites() ([]finding, error) {
	end, err := b.stage.AuditMark()
	if err != nil {
		return nil, err
	}
	requests, err := b.stage.Requests(harness.User, b.mark)
	if err != nil {
		return nil, err
	}
	b.mark = end
	findings := b.judgeRequests(requests, b.stage.proxy.takeNotes())
	for _, r := range requests {
		if p := b.owner(r.Name); p != nil && r.IsWrite() && !isBookkeeping(placeOf(r), r.Subresource) {
			p.witness(r)
		}
	}
	return findings, nil
}

func (b *batch) judgeRequests(requests []controlplane.Request, notes notes) []finding {
	stored := map[place][]controlplane.Request{}
	for _, r := range requests {
		if at := placeOf(r); r.IsWrite() && succeeded(r.Code) && !isBookkeeping(at, r.Subresource) {
			stored[at] = append(stored[at], r)
		}
	}
	var findings []finding
	for _, at := range notes.unguarded {
		findings = append(findings, finding{b.owner(at.name), unguardedDelete, at, "it could have hit a newer object"})
	}
	for at, requests := range stored {
		p := b.owner(at.name)
		doomed, reasons := p.grounds(at)
		if b.twoLeaders {
			reasons *= 2
		}
		// A write whose reply is lost may be sent again.
		if reasons > 0 {
			reasons += notes.unanswered[at]
		}
		writes := 0
		for _, r := range requests {
			if !strings.HasPrefix(r.Verb, "delete") {
				writes++
			} else if doomed.IsZero() || r.Answered.Before(doomed) {
				findings = append(findings, finding{p, wrongDelete, at, "there was no reason for it at " + clock(r.Time)})
			}
		}
		if writes > reasons {
			findings = append(findings, finding{p, needlessWrite, at, fmt.Sprintf("%d writes for %d reasons", writes, reasons)})
		}
	}
	return slices.DeleteFunc(findings, finding.isOld)
}

// grounds returns since when the controller may delete an object, and how often it may write it. It
// may write a source once, to label it, and delete nothing but targets.
func (p *player) grounds(at place) (doomed time.Time, writes int) {
	if p == nil {
		return doomed, 0
	}
	for s := range sourceCount {
		if p.sourceAt(s).place() == at {
			return doomed, p.untagged[s]
		}
	}
	p.model.eachUnit(func(policy, t int, u *unit) {
		for i, c := range u.targets {
			if p.targetAt(policy, t, i).place() == at {
				doomed, writes = c.doomed, p.model.writes(policy, t, i)
			}
		}
	})
	return doomed, writes
}

// witness takes in a write of the controller's.
func (p *player) witness(r controlplane.Request) {
	p.diary = append(p.diary, fmt.Sprintf("%s      controller: %s %s/%s: %d", clock(r.Time), r.Verb, r.Namespace, r.Name, r.Code))
	if !succeeded(r.Code) {
		return
	}
	for s := range sourceCount {
		if p.sourceAt(s).place() == placeOf(r) {
			p.untagged[s] = max(0, p.untagged[s]-1)
		}
	}
	p.model.eachUnit(func(policy, t int, u *unit) {
		for i := range u.targets {
			if p.targetAt(policy, t, i).place() == placeOf(r) {
				u.targets[i].unclaimed = false
			}
		}
	})
}

func placeOf(r controlplane.Request) place { return place{r.Resource, r.Namespace, r.Name} }

func succeeded(code int) bool { return code < http.StatusMultipleChoices }

// owner finds the history that an object's name belongs to, or nil.
func (b *batch) owner(name string) *player {
	for _, p := range b.players {
		if strings.HasPrefix(name, p.id()+"-") {
			return p
		}
	}
	return nil
}
