package classic

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"

	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/expr/jmes"
	"github.com/understudy/understudy/pkg/policy"
)

func (v variables) conditions(spec *api.Conditions, dialect jmes.Dialect) (*jmes.Conditions, error) {
	if spec == nil {
		return nil, nil
	}
	conditions, err := jmes.CompileConditions(spec, dialect)
	if err != nil {
		return nil, err
	}
	return conditions, v.use(conditions.Usage())
}

// decodeConditions also takes a bare list, all of which must hold.
func decodeConditions(raw *runtime.RawExtension) (*api.Conditions, error) {
	spec := &api.Conditions{}
	switch {
	case !isSet(raw):
		return spec, nil
	case bytes.HasPrefix(raw.Raw, []byte("[")):
		return spec, policy.Decode("", raw.Raw, &spec.All)
	}
	return spec, cmp.Or(policy.Decode("", raw.Raw, spec), checkConditionKeys(raw))
}

func (v variables) rulePreconditions(raw *runtime.RawExtension) (*jmes.Conditions, error) {
	spec, err := decodeConditions(raw)
	if err != nil {
		return nil, err
	}
	for _, condition := range slices.Concat(spec.Any, spec.All) {
		if err := checkOperationValue(condition); err != nil {
			return nil, err
		}
	}
	return v.conditions(spec, jmes.RuleDialect)
}

// checkConditionKeys catches a misspelling, which no schema does here, and which would always hold.
func checkConditionKeys(raw *runtime.RawExtension) error {
	value, err := jmes.Decode(raw)
	fields, _ := value.(map[string]any)
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		if key != "any" && key != "all" {
			return fmt.Errorf("%q is neither any nor all", key)
		}
	}
	return err
}

// checkOperationValue catches a comparison of request.operation with what it can never be.
func checkOperationValue(condition api.Condition) error {
	// A field that cannot be decoded is reported when it is compiled.
	key, _ := jmes.Decode(condition.Key)
	if key != "{{request.operation}}" && key != "{{ request.operation }}" {
		return nil
	}
	value, _ := jmes.Decode(condition.Value)
	values, isList := value.([]any)
	if !isList {
		values = []any{value}
	}
	for _, value := range values {
		if text, _ := value.(string); text != "" && !isGlob(text) && len(jmes.Variables(text)) == 0 && !slices.Contains(api.Operations, admissionv1.Operation(text)) {
			return fmt.Errorf("request.operation is compared with %q, which is none of %v", text, api.Operations)
		}
	}
	return nil
}
