// Package policy has the few rule types that every policy kind is compiled into. Packages classic
// and celpolicy do the compiling; nothing downstream knows which kind a rule came from.
package policy

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/understudy/understudy/pkg/api"
)

// Rules is what one policy asks of a background controller. It is immutable and safe to share.
type Rules struct {
	Generate []*GenerateRule
	Mutate   []*MutateRule
	// Delete is set for the scheduled kinds.
	Delete *DeleteRule
	// AdmissionOnly names the rules that only an admission controller can run, each as a phrase such
	// as `rule "check-labels" validates`.
	AdmissionOnly []string
	// Count tallies a classic policy's rules, for its status.
	Count api.RuleCount
}

// Options are the controller's flags that decide how a policy compiles.
type Options struct {
	// AllowHTTPInNamespaced lets namespaced CEL policies call services.
	AllowHTTPInNamespaced bool
	// EagerContext loads context entries whether or not an expression mentions them.
	EagerContext bool
}

// Compiler turns a policy of any version of its kind into rules. It calls nothing outside, and its
// error names the rule, the field and the cause. A policy with an error has no rules.
type Compiler func(policy *unstructured.Unstructured, options Options) (*Rules, error)

// Exception is a compiled PolicyException. A rule honours the exceptions of its own family that
// name it, and ignores the rest.
type Exception interface {
	// Covers is whether the exception names this policy.
	Covers(kind, namespace, name string) bool
	// Reads is what its expressions may look at when they run for a rule.
	Reads(rule *Rule) Reads
}

// ReadsWith is what the expressions of the rule and of some exceptions may look at.
func (r *Rule) ReadsWith(exceptions []Exception) Reads {
	reads := r.Reads
	for _, exception := range exceptions {
		reads |= exception.Reads(r)
	}
	return reads
}
