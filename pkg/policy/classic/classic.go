// Package classic compiles the policies of the kyverno.io group, whose expressions are JMESPath, into
// the rule types of package policy.
//
// Text that comes from a trigger, a source or a reply is never evaluated. No error repeats it either:
// errors quote the policy as it is written.
package classic

import (
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/policy"
)

const (
	// MaxForEachLength caps the elements of one foreach list.
	MaxForEachLength = 10_000
	// MaxForEachDepth caps how deeply a mutate rule's foreach nests.
	MaxForEachDepth = 10
	// MaxForEachSteps caps the elements that all of a mutate rule's loops visit for one target.
	MaxForEachSteps = 100_000
	// MaxTargets caps the objects that one generate rule makes for one trigger.
	MaxTargets = 10_000
	// MaxForEachSize caps the bytes that a rule's loops render for one trigger, or one patched target.
	MaxForEachSize = 64 << 20
)

// Compile compiles a ClusterPolicy, Policy, ClusterCleanupPolicy or CleanupPolicy. It refuses what
// Kyverno's admission controller would, as far as that can be told without a cluster. Rules that
// only an admission controller runs are counted, and not checked.
func Compile(object *unstructured.Unstructured, options policy.Options) (*policy.Rules, error) {
	c := compiler{options: options, name: object.GetName()}
	kind := object.GetKind()
	if kind == api.PolicyKind.Name || kind == api.CleanupPolicyKind.Name {
		// Without one, nothing would confine the policy.
		if c.namespace = object.GetNamespace(); c.namespace == "" {
			return nil, fmt.Errorf("a %s needs a namespace", kind)
		}
	}
	switch kind {
	case api.ClusterPolicyKind.Name, api.PolicyKind.Name:
		return c.policy(object)
	case api.ClusterCleanupPolicyKind.Name, api.CleanupPolicyKind.Name:
		return c.cleanup(object)
	}
	return nil, fmt.Errorf("%q is not a classic policy kind", kind)
}

// compiler is what all parts of one policy share.
type compiler struct {
	options policy.Options
	// namespace is empty for a cluster-wide policy.
	namespace, name string
}

// at puts the name of a field before an error, if there is one.
func at(field string, err error) error {
	if err == nil || field == "" {
		return err
	}
	return fmt.Errorf("%s: %w", field, err)
}

func atIndex(field string, i int, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s[%d]: %w", field, i, err)
}

// count tallies the true values, for fields that rule one another out.
func count(set ...bool) int {
	n := 0
	for _, isSet := range set {
		if isSet {
			n++
		}
	}
	return n
}
