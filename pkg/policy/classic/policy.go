package classic

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/expr/jmes"
	"github.com/understudy/understudy/pkg/policy"
	"github.com/understudy/understudy/pkg/policy/celpolicy"
)

// policyCompiler compiles the rules of a ClusterPolicy or a Policy.
type policyCompiler struct {
	compiler
	spec       *api.PolicySpec
	conditions *celpolicy.MatchConditions
	// personal is whether the policy depends on who asks, which existing objects cannot tell.
	personal bool
	rules    policy.Rules
}

func (c compiler) policy(object *unstructured.Unstructured) (*policy.Rules, error) {
	spec, err := policy.DecodeSpec[api.PolicySpec](object)
	if err != nil {
		return nil, err
	}
	p := &policyCompiler{compiler: c, spec: spec}
	p.personal = slices.ContainsFunc(spec.Rules, matchesRequester) ||
		!slices.ContainsFunc(spec.Rules, mutatesExisting) && mentionsRequester(object.Object["spec"])
	if err := p.check(); err != nil {
		return nil, err
	}
	if spec.WebhookConfiguration != nil {
		if p.conditions, err = celpolicy.CompileMatchConditions(spec.WebhookConfiguration.MatchConditions); err != nil {
			return nil, err
		}
	}
	names := sets.New[string]()
	for i := range spec.Rules {
		rule := &spec.Rules[i]
		switch {
		case rule.Name == "":
			return nil, atIndex("spec.rules", i, errors.New("a rule needs a name"))
		case len(rule.Name) > content.LabelValueMaxLength:
			err = fmt.Errorf("its name is longer than %d bytes", content.LabelValueMaxLength)
		case names.Has(rule.Name):
			err = errors.New("another rule has the same name")
		default:
			err = p.add(rule)
		}
		if err != nil {
			return nil, fmt.Errorf("rule %q: %w", rule.Name, err)
		}
		names.Insert(rule.Name)
	}
	return &p.rules, nil
}

func (p *policyCompiler) check() error {
	writes := slices.ContainsFunc(p.spec.Rules, func(rule api.Rule) bool { return generates(rule) || mutates(rule) })
	switch {
	case len(p.name) > content.LabelValueMaxLength:
		return fmt.Errorf("the policy's name is longer than %d bytes, so it does not fit in a label", content.LabelValueMaxLength)
	case p.spec.ApplyRules != "" && p.spec.ApplyRules != "All" && p.spec.ApplyRules != "One":
		return field.NotSupported(field.NewPath("spec", "applyRules"), p.spec.ApplyRules, []string{"All", "One"})
	case writes && !ptr.Deref(p.spec.Admission, true):
		return errors.New("spec.admission: only a policy that just validates can turn it off")
	case p.personal && ptr.Deref(p.spec.Background, true):
		return errors.New("a policy that depends on the requester needs spec.background: false")
	}
	return nil
}

func (p *policyCompiler) add(rule *api.Rule) error {
	validates, verifies := isSet(rule.Validate), len(rule.VerifyImages) > 0
	if count(generates(*rule), mutates(*rule), validates, verifies) != 1 {
		return errors.New("it needs exactly one of generate, mutate, validate and verifyImages")
	}
	admissionOnly := func(tally *int, does string) error {
		*tally++
		p.rules.AdmissionOnly = append(p.rules.AdmissionOnly, fmt.Sprintf("rule %q %s", rule.Name, does))
		return nil
	}
	switch {
	case validates:
		return admissionOnly(&p.rules.Count.Validate, "validates")
	case verifies:
		return admissionOnly(&p.rules.Count.VerifyImages, "verifies images")
	case generates(*rule):
		p.rules.Count.Generate++
		compiled, err := p.generate(rule)
		p.rules.Generate = append(p.rules.Generate, compiled)
		return err
	case mutatesExisting(*rule):
		p.rules.Count.Mutate++
		compiled, err := p.mutate(rule)
		p.rules.Mutate = append(p.rules.Mutate, compiled)
		return err
	case ptr.Deref(rule.Mutate.MutateExistingOnPolicyUpdate, p.spec.MutateExistingOnPolicyUpdate):
		return errors.New("mutate: mutateExistingOnPolicyUpdate needs targets")
	}
	return admissionOnly(&p.rules.Count.Mutate, "mutates the request")
}

// isSet is false for a free-form field that is missing or empty, as tools leave them.
func isSet(raw *runtime.RawExtension) bool {
	return raw != nil && len(raw.Raw) > 0 && string(raw.Raw) != "{}" && string(raw.Raw) != "null"
}

func generates(rule api.Rule) bool {
	g := rule.Generate
	return g != nil && (g.ObjectRef != api.ObjectRef{} || g.Data != nil || g.Clone != api.CloneFrom{} || len(g.CloneList.Kinds)+len(g.ForEach) > 0)
}

func mutates(rule api.Rule) bool {
	m := rule.Mutate
	return m != nil && (m.MutationPatch != api.MutationPatch{} || len(m.Targets)+len(m.ForEach) > 0)
}

func mutatesExisting(rule api.Rule) bool { return rule.Mutate != nil && len(rule.Mutate.Targets) > 0 }

func matchesRequester(rule api.Rule) bool {
	for _, block := range []*api.MatchResources{&rule.Match, rule.Exclude} {
		if block != nil && (namesRequester(block.ResourceFilter) || slices.ContainsFunc(slices.Concat(block.Any, block.All), namesRequester)) {
			return true
		}
	}
	return false
}

var requesterVariable = regexp.MustCompile(`(^|[^.\w])(serviceAccountName(space)?|request\.(userInfo|roles|clusterRoles))\b`)

// mentionsRequester looks at the text of every variable, since rules that are not compiled count too.
func mentionsRequester(value any) bool {
	switch value := value.(type) {
	case string:
		return slices.ContainsFunc(jmes.Variables(value), requesterVariable.MatchString)
	case []any:
		return slices.ContainsFunc(value, mentionsRequester)
	case map[string]any:
		return slices.ContainsFunc(slices.Collect(maps.Values(value)), mentionsRequester)
	}
	return false
}
