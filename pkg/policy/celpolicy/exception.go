package celpolicy

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/expr/celexpr"
	"github.com/understudy/understudy/pkg/policy"
)

type exception struct {
	namespace, name string
	policies        []api.CELPolicyRef
	// conditions are compiled once for each kind that the exception names.
	conditions map[string]celexpr.Conditions
	reads      policy.Reads
	images     []string
	values     []string
	expiresAt  time.Time
	priority   int
	reportPass bool
}

// CompileException compiles a PolicyException of the group policies.kyverno.io. The result also has
// the method ExpiresAt() time.Time, which gives zero if it never expires.
func CompileException(object *unstructured.Unstructured) (policy.Exception, error) {
	spec, err := policy.DecodeSpec[api.CELPolicyExceptionSpec](object)
	if err != nil {
		return nil, err
	}
	if len(spec.PolicyRefs) == 0 {
		return nil, errors.New("spec.policyRefs: at least one is required")
	}
	x := &exception{
		namespace: object.GetNamespace(), name: object.GetName(), policies: spec.PolicyRefs,
		conditions: map[string]celexpr.Conditions{}, images: spec.Images, values: spec.AllowedValues,
		reportPass: spec.ReportResult == api.ReportResultPass,
	}
	if priority, err := strconv.Atoi(object.GetLabels()[api.ExceptionPriorityLabel]); err == nil {
		x.priority = priority
	}
	if spec.ExpiresAt != nil {
		x.expiresAt = spec.ExpiresAt.Time
	}
	var usage celexpr.Usage
	for _, reference := range spec.PolicyRefs {
		dialect, known := dialects[reference.Kind]
		if _, done := x.conditions[reference.Kind]; done || !known {
			continue
		}
		compiler, err := celexpr.NewCompiler(celexpr.Options{Dialect: dialect, AnyVariable: true})
		if err != nil {
			return nil, err
		}
		if x.conditions[reference.Kind], err = compiler.Conditions("spec.matchConditions", spec.MatchConditions); err != nil {
			return nil, err
		}
		usage.Add(x.conditions[reference.Kind].Usage())
	}
	x.reads = usage.Reads()
	return x, nil
}

// Covers implements policy.Exception. Of namespaced policies, it reaches those in its own namespace.
func (x *exception) Covers(kind, namespace, name string) bool {
	return (namespace == "" || namespace == x.namespace) && slices.Contains(x.policies, api.CELPolicyRef{Kind: kind, Name: name})
}

// ExpiresAt is when the exception stops counting, or zero.
func (x *exception) ExpiresAt() time.Time { return x.expiresAt }

// Reads implements policy.Exception.
func (x *exception) Reads(*policy.Rule) policy.Reads { return x.reads }

func (x *exception) key() string { return x.namespace + "/" + x.name }

// admit runs the exceptions and then the conditions.
func (s *scope) admit(e *celexpr.Evaluation, exceptions []policy.Exception, conditions celexpr.Conditions) (policy.Outcome, error) {
	outcome, err := s.except(e, exceptions)
	if err != nil || outcome.Verdict == policy.Excepted {
		return outcome, err
	}
	holds, err := e.Holds(conditions)
	if !holds {
		outcome.Verdict = policy.Unmet
	}
	return outcome, err
}

// except lets an exemption stand even if another exception fails. One with images or values hands
// those to the policy instead of exempting, but a DeletingPolicy has no use for them.
func (s *scope) except(e *celexpr.Evaluation, exceptions []policy.Exception) (policy.Outcome, error) {
	var outcome policy.Outcome
	var partial []*exception
	var failure error
	highest := math.MinInt
	for _, candidate := range exceptions {
		x, isCEL := candidate.(*exception)
		if !isCEL || !x.Covers(s.kind, s.namespace, s.name) || !x.expiresAt.IsZero() && !e.World.Now().Before(x.expiresAt) {
			continue
		}
		switch holds, err := e.Holds(x.conditions[s.kind]); {
		case err != nil && failure == nil:
			failure = fmt.Errorf("PolicyException %s: %w", x.key(), err)
		case !holds:
		case len(x.images)+len(x.values) > 0 && s.dialect.Family != celexpr.Deleting:
			partial = append(partial, x)
		default:
			outcome.Verdict, outcome.Exceptions = policy.Excepted, append(outcome.Exceptions, x.key())
			if x.priority > highest {
				highest, outcome.ReportPass = x.priority, x.reportPass
			}
		}
	}
	if outcome.Verdict == policy.Excepted {
		return outcome, nil
	}
	for _, x := range partial {
		e.Allow(x.images, x.values)
	}
	return outcome, failure
}
