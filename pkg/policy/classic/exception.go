package classic

import (
	"context"
	"errors"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/expr/jmes"
	"github.com/understudy/understudy/pkg/policy"
)

type exception struct {
	name       string
	rules      []api.ExceptedRules
	match      block
	conditions *jmes.Conditions
	// reads leaves out the context entries, which differ from rule to rule.
	reads policy.Reads
}

// CompileException compiles a PolicyException of the kyverno.io group.
func CompileException(object *unstructured.Unstructured) (policy.Exception, error) {
	spec, err := policy.DecodeSpec[api.PolicyExceptionSpec](object)
	if err != nil {
		return nil, err
	}
	for i, rules := range spec.Exceptions {
		if rules.PolicyName == "" {
			return nil, atIndex("spec.exceptions", i, errors.New("policyName is missing"))
		}
	}
	e := &exception{name: object.GetName(), rules: spec.Exceptions}
	if e.match, err = compileBlock(api.MatchResources{ResourceFilters: spec.Match}, sparing); err != nil {
		return nil, at("spec.match", err)
	}
	if e.conditions, err = jmes.CompileConditions(spec.Conditions, jmes.CleanupDialect); err != nil {
		return nil, at("spec.conditions", err)
	}
	vars := triggerVariables()
	vars.count(e.conditions.Usage())
	e.reads = vars.total.reads
	return e, nil
}

func policyKey(namespace, name string) string { return strings.TrimPrefix(namespace+"/"+name, "/") }

// Covers implements policy.Exception.
func (e *exception) Covers(kind, namespace, name string) bool {
	key := policyKey(namespace, name)
	return (kind == api.ClusterPolicyKind.Name || kind == api.PolicyKind.Name) &&
		slices.ContainsFunc(e.rules, func(rules api.ExceptedRules) bool { return rules.PolicyName == key })
}

// Reads implements policy.Exception.
func (e *exception) Reads(rule *policy.Rule) policy.Reads {
	reads := e.reads
	for name, entryReads := range rule.ContextReads {
		if slices.ContainsFunc(e.conditions.Usage().Paths, func(path []string) bool { return len(path) == 0 || path[0] == name }) {
			reads |= entryReads
		}
	}
	return reads
}

func (e *exception) names(namespace, name, rule string) bool {
	key := policyKey(namespace, name)
	return slices.ContainsFunc(e.rules, func(rules api.ExceptedRules) bool {
		return rules.PolicyName == key && globsAny(rules.RuleNames, rule)
	})
}

// holds is false for conditions that do not fit the trigger, as when they name a key that it lacks.
// Only a failed read is an error, since the answer is then unknown.
func (e *exception) holds(ctx context.Context, in *policy.Input, scope jmes.Scope) (bool, error) {
	candidate := candidateOf(in)
	if matches, err := e.match.holds(ctx, &candidate); err != nil || !matches {
		return false, err
	}
	holds, err := e.conditions.Hold(ctx, scope)
	if isFailure(err) {
		return false, at("conditions", err)
	}
	return holds, nil
}
