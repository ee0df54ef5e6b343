package policy

import (
	"context"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/understudy/understudy/pkg/world"
)

// Matcher is the part of a rule's matching that needs no expression and no API call.
type Matcher interface {
	// Resources picks, from all that are served, those whose objects can match: one version of each,
	// and no subresources. Its error names the kinds that the rule spells out and the cluster lacks,
	// and comes with the resources that were found.
	Resources(served []world.Resource) ([]world.Resource, error)
	// MayMatch is false only if the object's own metadata rules it out, whatever the operation, the
	// requester and the namespace's labels. It is called for every watch event, so it is cheap.
	MayMatch(resource world.Resource, object metav1.Object) bool
	// FiresOn is whether a request with this operation can fire the rule. DELETE does so only where
	// the rule lists it by name.
	FiresOn(operation admissionv1.Operation) bool
}

// Rule is what generate and mutate rules have in common.
type Rule struct {
	// Name is empty for the CEL kinds, whose policies are one rule each.
	Name  string
	Match Matcher
	Reads Reads
	// ContextReads has that of each context entry, by name. An exception may use one that the rule does not.
	ContextReads map[string]Reads
	// NeedsAdmission is why the rule cannot work from watches alone, such as "reads the requester" or
	// "matches a subresource". It is empty if the rule can.
	NeedsAdmission string
	// OnRequests is whether API requests fire the rule at all.
	OnRequests bool
	// OnOwnRequests is whether this controller's own writes do: skipBackgroundRequests is false.
	OnOwnRequests bool
	// OnExisting is whether the rule runs over existing triggers when its policy is created or edited.
	OnExisting bool
	// Exclusive is `applyRules: One`: the rule does not fire if an earlier one of its policy applies.
	Exclusive bool
}

// GenerateRule makes objects for a trigger.
type GenerateRule struct {
	Rule
	Renderer
	// Kinds are the target kinds that can be told without evaluating anything.
	Kinds []schema.GroupVersionKind
	// Naming changes when an edit changes which objects the rule is about: a target's apiVersion,
	// kind, namespace or name as written, or its clone or cloneList. Targets that such an edit leaves
	// behind are released. It is empty where they are pruned instead.
	Naming string
	// Synchronize keeps targets equal to what the rule renders.
	Synchronize bool
	// Refresh makes a firing of an unsynchronized rule update the targets that it made earlier.
	Refresh bool
	// Adopt lets a synchronized rule take over an object that no rule made.
	Adopt bool
	// ServerSideApply lets fields that others add to a target survive.
	ServerSideApply bool
	// OutlivesTrigger keeps synchronized targets when their trigger is deleted.
	OutlivesTrigger bool
	// Orphan keeps synchronized targets when the rule or its policy goes.
	Orphan bool
}

// Renderer evaluates a generate rule.
type Renderer interface {
	// Render writes nothing. If it fails part of the way, as in one element of a foreach, it returns
	// the targets that did render together with the error.
	Render(ctx context.Context, in Input) (Rendering, error)
}

// Rendering is what a generate rule calls for.
type Rendering struct {
	Outcome
	Targets []Target
	// Missing are copies whose source does not exist. They are not an error of Render.
	Missing []MissingSource
}

// Target is one object that should exist.
type Target struct {
	// Object has apiVersion, kind, name and the namespace it is bound for. The caller may replace its
	// top-level fields and its metadata's, and changes nothing deeper. The caller also removes the
	// server's metadata and status, and adds Kyverno's labels.
	Object *unstructured.Unstructured
	// Source is the object that this is a copy of, or nil.
	Source *unstructured.Unstructured
	// Orphan keeps this target when the rule goes, whatever the rule says.
	Orphan bool
}

// MissingSource names a source that was asked for by name and is not there.
type MissingSource struct {
	Kind      string
	Namespace string
	Name      string
}

// MutateRule patches existing objects when a trigger fires it.
type MutateRule struct {
	Rule
	Mutator
	// Triggerless means that a pass over existing objects is one evaluation with no Input.Object,
	// instead of one for each existing trigger.
	Triggerless bool
	// FilterTargets spares targets that the resourceFilters setting covers.
	FilterTargets bool
	// Hints describe the named targets as far as the rule spells them out, so that they can be cached.
	Hints []TargetHint
}

// TargetHint is a target as written. A part that is not literal is empty.
type TargetHint struct {
	Kind      schema.GroupVersionKind
	Namespace string
	Name      string
}

// Mutator evaluates a mutate rule.
type Mutator interface {
	// Select decides whether the rule applies to the trigger, and which objects it then patches.
	Select(ctx context.Context, in Input) (Outcome, []Selection, error)
}

// Selection is a set of objects to patch. The caller reads them from the API server.
type Selection struct {
	// Resource is where the patched object is written. With ReadParent it is read from the parent of
	// that subresource, and otherwise from the same place.
	Resource   world.Resource
	ReadParent bool
	// Name picks one object. Without it, all in Namespace that fit Labels are candidates; an empty
	// Namespace means every one, and nil Labels any.
	Namespace string
	Name      string
	Labels    labels.Selector
	// Required makes it an error if the named object does not exist.
	Required bool
	// Accepts narrows listed candidates further. It may be nil.
	Accepts func(candidate metav1.Object) bool
	// Patch returns the changed copy of a target, or nil if the rule passes it over. It is called
	// concurrently, and again with a newer target after a conflict.
	Patch func(ctx context.Context, target *unstructured.Unstructured) (*unstructured.Unstructured, Outcome, error)
}

// Renames is whether a patch has changed its target's apiVersion, kind, namespace or name, which none may.
func Renames(target, patched *unstructured.Unstructured) bool {
	return patched.GroupVersionKind() != target.GroupVersionKind() ||
		patched.GetNamespace() != target.GetNamespace() || patched.GetName() != target.GetName()
}

// DeleteRule deletes the objects that it selects, on a schedule.
type DeleteRule struct {
	Match Matcher
	Judge
	Reads    Reads
	Schedule Schedule
	// Labels is a selector that every candidate fits, for the API server to narrow lists with. It may
	// be nil.
	Labels      labels.Selector
	Propagation *metav1.DeletionPropagation
}

// Judge evaluates a delete rule.
type Judge interface {
	// Condemns is whether Input.Object is to be deleted. It does all of the matching, and is called
	// concurrently.
	Condemns(ctx context.Context, in Input) (bool, error)
}

// Schedule is a parsed cron expression.
type Schedule interface {
	// Next is the first slot after a time, or zero if there is none.
	Next(after time.Time) time.Time
}
