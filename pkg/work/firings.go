package work

import (
	"slices"

	admissionv1 "k8s.io/api/admission/v1"

	"github.com/understudy/understudy/pkg/catalog"
	"github.com/understudy/understudy/pkg/queue"
)

// Fire queues a unit with a firing.
func (r *Runner) Fire(unit Unit, firing *Firing, priority queue.Priority) {
	var dropped *Firing
	r.mu.Lock()
	pending := r.firings[unit]
	if i := slices.IndexFunc(pending, firing.repeats); i < 0 {
		pending = append(pending, firing)
	} else if !firing.Rescan {
		// What the waiting one has done so far was for an older state of things.
		pending[i].Done, pending[i].At, pending[i].Owed = nil, firing.At, pending[i].Owed || firing.Owed
	}
	if len(pending) > maxFirings {
		// The first may be running, and is the one most likely to be a CREATE.
		if i := slices.IndexFunc(pending[1:], func(f *Firing) bool {
			return (f.Claim == nil || f.Owed) && !f.running && f.Operation() == admissionv1.Update
		}); i >= 0 {
			dropped = pending[i+1]
			dropped.withdrawn, pending = true, slices.Delete(pending, i+1, i+2)
		}
	}
	r.firings[unit] = pending
	r.mu.Unlock()
	if dropped != nil {
		dropped.report(Result{Final: true})
	}
	r.Add(unit, priority)
}

// Wake queues a unit if it has a firing waiting.
func (r *Runner) Wake(unit Unit) {
	r.mu.Lock()
	waiting := len(r.firings[unit]) > 0
	r.mu.Unlock()
	if waiting {
		r.Add(unit, queue.Live)
	}
}

// WakePolicy queues every unit of a policy that has a firing waiting.
func (r *Runner) WakePolicy(id catalog.ID) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for unit := range r.firings {
		if unit.Rule.Value().Policy == id {
			r.Add(unit, queue.Bulk)
		}
	}
}

// Withdraw forgets a firing, and returns whether it was still to be settled.
func (r *Runner) Withdraw(unit Unit, firing *Firing) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if firing.withdrawn {
		return false
	}
	firing.withdrawn = true
	if r.firings[unit] = slices.DeleteFunc(r.firings[unit], func(f *Firing) bool { return f == firing }); len(r.firings[unit]) == 0 {
		delete(r.firings, unit)
		r.firings = queue.Shrink(r.firings, &r.mostFirings)
	}
	return true
}

func (f *Firing) report(result Result) {
	if f.Report != nil {
		f.Report(result)
	}
}

// Owe makes a debt of a firing whose UpdateRequest is about to go.
func (r *Runner) Owe(firing *Firing) {
	r.mu.Lock()
	defer r.mu.Unlock()
	firing.Owed = true
}

// Debts visits the unsettled firings that a restart would lose.
func (r *Runner) Debts(visit func(Unit, *Firing)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for unit, firings := range r.firings {
		for _, firing := range firings {
			if firing.Owed {
				visit(unit, firing)
			}
		}
	}
}
