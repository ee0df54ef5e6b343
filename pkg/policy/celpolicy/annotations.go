package celpolicy

import (
	"fmt"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"

	"github.com/understudy/understudy/pkg/expr/celexpr"
)

// annotations are a policy's audit annotations.
type annotations []annotation

type annotation struct {
	key   string
	value *celexpr.Program
}

func compileAnnotations(compiler *celexpr.Compiler, declared []admissionregistrationv1.AuditAnnotation, usage *celexpr.Usage) (annotations, error) {
	var compiled annotations
	for i, a := range declared {
		value, err := compiler.Compile(fmt.Sprintf("spec.auditAnnotations[%d] (%s)", i, a.Key), a.ValueExpression, celexpr.StringOrNull)
		if err != nil {
			return nil, err
		}
		usage.Add(value.Usage)
		compiled = append(compiled, annotation{a.Key, value})
	}
	return compiled, nil
}

// evaluate leaves out values that are null or empty.
func (a annotations) evaluate(e *celexpr.Evaluation) (map[string]string, error) {
	var properties map[string]string
	for _, annotation := range a {
		value, err := e.JSON(annotation.value)
		if err != nil {
			return nil, err
		}
		if text, _ := value.(string); text != "" {
			if properties == nil {
				properties = map[string]string{}
			}
			properties[annotation.key] = text
		}
	}
	return properties, nil
}
