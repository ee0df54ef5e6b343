// Package work runs units of work. A unit is one rule and one trigger; an UpdateRequest, a watch event
// and a policy edit all just name units.
package work

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/understudy/understudy/pkg/catalog"
	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/policy"
	"github.com/understudy/understudy/pkg/world"
)

// Unit is one rule and one trigger. The trigger is named without its UID, so that an object that is
// restored from a backup is the same unit as before.
type Unit struct {
	Rule    catalog.RuleID
	Trigger cluster.Ref
}

// Firing is one reason to run a rule for a trigger, which it may not have served before. A unit that
// is queued without one only has its existing targets put right.
type Firing struct {
	// Request is nil unless a request is known, or is being stood in for.
	Request *policy.Request
	// Claim is set if the request was seen at admission, so that it may never have been stored.
	Claim *Claim
	// Payload is the trigger where no live object can be: on DELETE, CONNECT and some subresources.
	Payload *unstructured.Unstructured
	// Subresource is what the request addressed, if not the object itself.
	Subresource string
	// At is when the controller learned of it.
	At time.Time
	// Report hears of every try but those that only wait. It may be nil.
	Report func(Result)
	// Done has the targets that earlier tries have seen to, so that none is done twice. It is made when
	// the firing first runs.
	Done *sync.Map

	Occasion policy.Occasion
	// CatchUp stands in for requests that were missed. It does no more than repair a unit that has
	// targets, and tries UPDATE if the rule does not take Request's operation.
	CatchUp bool
	// Rescan repeats a pass that has been made before, so only work that is safe to repeat is done.
	Rescan bool
	// Own is whether this controller's write caused the firing.
	Own bool
	// Look asks for no firing at all, only for word of when the unit has been put right.
	Look bool
	// Served means that the rule is known to have fired for the trigger before, by a request that is
	// not at hand.
	Served bool
	// Owed means that nothing in the cluster would bring the firing back after a restart, so that it has
	// to be stored as a debt.
	Owed bool

	// withdrawn and running are guarded by the Runner's lock, as is Owed once the firing is queued.
	withdrawn, running bool
	// refusals counts the looks that found the claimed request not stored, until one confirms it.
	confirmed bool
	refusals  int16
	// link is the firing's place in a chain of Own ones.
	link int32
}

// Claim says how to tell that a request was stored.
type Claim struct {
	UID types.UID
	// OldVersion and OldDigest describe the object before an UPDATE that would change it. OldDigest is
	// zero if the change is not to what users write.
	OldVersion string
	OldDigest  uint64
	// Deadline is when to conclude that the request was refused.
	Deadline time.Time
}

// Result is how one try of a Firing went.
type Result struct {
	Err error
	// Final means that there will be no further try.
	Final bool
}

// Operation is the request's operation, or empty.
func (f *Firing) Operation() admissionv1.Operation {
	if f == nil || f.Request == nil {
		return ""
	}
	return f.Request.Operation
}

// StandsIn is whether the firing has no real request behind it.
func (f *Firing) StandsIn() bool { return f.Occasion != policy.Requested || f.CatchUp }

// repeats is whether a firing that is already waiting does all that this one would.
func (f *Firing) repeats(waiting *Firing) bool {
	return f.StandsIn() && f.Report == nil && !waiting.running && !waiting.Look && waiting.Occasion == f.Occasion &&
		waiting.CatchUp == f.CatchUp && waiting.Served == f.Served && waiting.Operation() == f.Operation() && (f.Rescan || !waiting.Rescan)
}

// OneOff is whether the firing cannot be replayed from the live trigger.
func (f *Firing) OneOff() bool { return f != nil && f.Payload != nil }

// Storable is whether a debt in the state can hold all that a rule with these needs takes from the firing.
func (f *Firing) Storable(needs policy.Reads) bool {
	return f.Look || !f.OneOff() && f.Subresource == "" && (f.Request == nil || !Keep(*f.Request, needs).Lacks(needs))
}

// Job is one run of one unit.
type Job struct {
	Unit Unit
	// Policy is nil if the policy has gone, and Rule if the rule has.
	Policy *catalog.Policy
	Rule   *catalog.Rule
	// Firing is nil for a repair.
	Firing *Firing
	// Resource is the trigger's. Trigger is nil if the object is gone, or the rule is.
	Resource world.Resource
	Trigger  *Trigger
	// Fresh means that the trigger was read from the API server, and that all else must be.
	Fresh bool
}

// Trigger is the object that a rule runs for.
type Trigger struct {
	*unstructured.Unstructured
	Changed cluster.Moment
}

// Input is what the job's rule is evaluated on, but for its World and Exceptions.
func (j *Job) Input(occasion policy.Occasion, request policy.Request) policy.Input {
	in := policy.Input{Occasion: occasion, Resource: j.Resource, Request: request}
	if j.Trigger != nil {
		in.Object = j.Trigger.Unstructured
	}
	in.Request.Name, in.Request.Namespace = j.Unit.Trigger.Name, j.Unit.Trigger.Namespace
	if j.Resource.IsNamespace() {
		in.Request.Namespace = j.Unit.Trigger.Name
	}
	if j.Firing != nil && occasion == policy.Requested {
		in.Resource.Subresource = j.Firing.Subresource
	}
	return in
}

// Inputs lists the ways to evaluate the job's firing, to be tried until the rule applies.
func (j *Job) Inputs() []policy.Input {
	var request policy.Request
	if j.Firing.Request != nil {
		request = *j.Firing.Request
	}
	inputs := []policy.Input{j.Input(j.Firing.Occasion, request)}
	edited := j.Trigger != nil && j.Trigger.Changed.Second > j.Trigger.GetCreationTimestamp().Unix()
	if j.Firing.CatchUp && request.Operation == admissionv1.Create && edited && !j.Rule.Reads.Any(policy.OldObject) {
		request.Operation = admissionv1.Update
		inputs = append(inputs, j.Input(j.Firing.Occasion, request))
	}
	if j.Firing.Served && (j.Rule.Match.FiresOn(admissionv1.Create) || j.Rule.Match.FiresOn(admissionv1.Update)) {
		inputs = slices.Insert(inputs, 0, j.Input(policy.Repair, policy.Request{Operation: admissionv1.Create}))
	}
	return inputs
}

// Preempted is whether `applyRules: One` gives a firing to an earlier rule of the policy. Kyverno's
// admission controller has already decided that for the requests that it saw.
func (j *Job) Preempted(ctx context.Context, in policy.Input) (bool, error) {
	if !j.Rule.Exclusive || j.Firing.Report != nil || j.Firing.Served || j.Firing.Occasion == policy.Repair {
		return false, nil
	}
	for _, earlier := range j.Policy.Rules {
		if earlier == j.Rule {
			break
		}
		var outcome policy.Outcome
		var err error
		if earlier.Generate != nil {
			var rendering policy.Rendering
			rendering, err = earlier.Generate.Render(ctx, in)
			outcome = rendering.Outcome
		} else {
			outcome, _, err = earlier.Mutate.Select(ctx, in)
		}
		if err != nil || outcome.Verdict == policy.Applies {
			return true, err
		}
	}
	return false, nil
}

// Cause is the job's rule with a reason.
func (j *Job) Cause(reason string) cluster.Cause {
	name := j.Unit.Rule.Value()
	return cluster.Cause{Kind: name.Policy.Kind, Policy: name.Policy.Key(), Rule: name.Rule, Reason: reason}
}

// ErrLookAgain asks for the job to be run again on what the API server has now. Nothing is deleted on
// the word of a cache.
var ErrLookAgain = errors.New("to be confirmed against the API server")

// ErrRequestLost is why work that was owed cannot be done.
var ErrRequestLost = Notice(errors.New("the rule reads the request that fired it, which is no longer known"))

type noticeError struct{ error }

func (e noticeError) Unwrap() error { return e.error }

// Notice marks a problem that the policy's owner should hear of, but that leaves nothing to retry. The
// firing is settled; the unit shows as failing until it next runs well.
func Notice(err error) error {
	if err == nil {
		return nil
	}
	return noticeError{err}
}

// IsNotice is whether the error itself, and not merely a part of it, is marked by Notice.
func IsNotice(err error) bool {
	_, is := err.(noticeError) //nolint:errorlint // A joined error with other parts has to be retried.
	return is
}
