package classic

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	"github.com/understudy/understudy/pkg/expr/jmes"
)

// globSelector is the selector of a filter, whose matchLabels may be globs.
type globSelector struct {
	// exact is the part that the API server can test.
	exact labels.Selector
	globs map[string]string
}

func compileGlobSelector(spec *metav1.LabelSelector) (*globSelector, error) {
	if spec == nil {
		return nil, nil
	}
	s := &globSelector{globs: map[string]string{}}
	exact := metav1.LabelSelector{MatchLabels: map[string]string{}, MatchExpressions: spec.MatchExpressions}
	for key, value := range spec.MatchLabels {
		if isGlob(key) || isGlob(value) {
			s.globs[key] = value
		} else {
			exact.MatchLabels[key] = value
		}
	}
	var err error
	s.exact, err = metav1.LabelSelectorAsSelector(&exact)
	return s, err
}

func (s *globSelector) matches(set map[string]string) bool {
	return s.exact.Matches(labels.Set(set)) && globsPairs(s.globs, set)
}

// texts lists the parts that were not checked as labels.
func (s *globSelector) texts() []string {
	if s == nil {
		return nil
	}
	return pairTexts(s.globs)
}

func pairTexts(pairs map[string]string) []string {
	return slices.AppendSeq(slices.Collect(maps.Keys(pairs)), maps.Values(pairs))
}

// selectorTemplate is the selector of a cloneList or a target, which may have variables. Each fills
// one key or one value, and none can take a requirement away.
type selectorTemplate struct {
	fixed   labels.Selector
	varying []requirementTemplate
}

type requirementTemplate struct {
	operator selection.Operator
	// texts are the key and then the values.
	texts []*jmes.Text
}

var selectorOperators = map[metav1.LabelSelectorOperator]selection.Operator{
	metav1.LabelSelectorOpIn:           selection.In,
	metav1.LabelSelectorOpNotIn:        selection.NotIn,
	metav1.LabelSelectorOpExists:       selection.Exists,
	metav1.LabelSelectorOpDoesNotExist: selection.DoesNotExist,
}

func (v variables) selector(spec *metav1.LabelSelector) (*selectorTemplate, error) {
	s := &selectorTemplate{fixed: labels.NewSelector()}
	if spec == nil {
		return s, nil
	}
	for _, key := range slices.Sorted(maps.Keys(spec.MatchLabels)) {
		if err := s.add(v, selection.Equals, key, spec.MatchLabels[key]); err != nil {
			return nil, at("matchLabels", err)
		}
	}
	for i, expression := range spec.MatchExpressions {
		operator, known := selectorOperators[expression.Operator]
		if !known {
			return nil, atIndex("matchExpressions", i, fmt.Errorf("unknown operator %q", expression.Operator))
		}
		if err := s.add(v, operator, append([]string{expression.Key}, expression.Values...)...); err != nil {
			return nil, atIndex("matchExpressions", i, err)
		}
	}
	return s, nil
}

func (s *selectorTemplate) add(v variables, operator selection.Operator, written ...string) error {
	template := requirementTemplate{operator: operator}
	// The rest of a requirement is checked now, with a stand-in for each text that has variables.
	sample, varies := make([]string, len(written)), false
	for i, source := range written {
		text, err := v.text(source)
		if err != nil {
			return err
		}
		var literal bool
		if sample[i], literal = text.Literal(); !literal {
			sample[i], varies = "x", true
		}
		template.texts = append(template.texts, text)
	}
	requirement, err := labels.NewRequirement(sample[0], operator, sample[1:])
	switch {
	case err != nil:
		return err
	case varies:
		s.varying = append(s.varying, template)
	default:
		s.fixed = s.fixed.Add(*requirement)
	}
	return nil
}

func (s *selectorTemplate) render(ctx context.Context, scope jmes.Scope) (labels.Selector, error) {
	selector := s.fixed
	for _, template := range s.varying {
		texts := make([]string, len(template.texts))
		for i, text := range template.texts {
			var err error
			if texts[i], err = text.Render(ctx, scope); err != nil {
				return nil, err
			}
		}
		requirement, err := labels.NewRequirement(texts[0], template.operator, texts[1:])
		if err != nil {
			return nil, at(template.texts[0].String(), errors.New("a variable gives text that cannot be a label's key or value"))
		}
		selector = selector.Add(*requirement)
	}
	return selector, nil
}
