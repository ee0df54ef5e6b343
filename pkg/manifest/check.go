package manifest

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	strictjson "sigs.k8s.io/json"

	"github.com/understudy/understudy/pkg/api"
)

// fault is one mistyped field.
type fault struct{ path, cause string }

// check finds the fields that the compilers would pass over in silence.
func (k policyKind) check(object *unstructured.Unstructured) []fault {
	text, _ := json.Marshal(object.Object) // It was decoded from JSON.
	typed := reflect.New(k.shape).Interface()
	faults := decode("", text, typed)
	if len(faults) > 0 {
		return faults
	}
	if object.GetName() == "" {
		faults = append(faults, fault{"metadata.name", "it is missing"})
	} else if causes := validation.IsDNS1123Subdomain(object.GetName()); len(causes) > 0 {
		faults = append(faults, fault{"metadata.name", causes[0]})
	}
	if object.Object["spec"] == nil {
		faults = append(faults, fault{"spec", "it is missing"})
	}
	if policy, classic := typed.(*api.Policy); classic {
		for i, rule := range policy.Spec.Rules {
			faults = append(faults, checkRule(fmt.Sprintf("spec.rules[%d]", i), rule)...)
		}
	}
	return faults
}

// checkRule goes into the fields of a background rule that its type leaves raw.
func checkRule(path string, rule api.Rule) (faults []fault) {
	if rule.Generate == nil && (rule.Mutate == nil || len(rule.Mutate.Targets) == 0) {
		return nil
	}
	faults = checkConditions(path+".preconditions", rule.Preconditions)
	if rule.Mutate != nil {
		for i, target := range rule.Mutate.Targets {
			faults = append(faults, checkConditions(fmt.Sprintf("%s.mutate.targets[%d].preconditions", path, i), target.Preconditions)...)
		}
		faults = append(faults, checkLoops(path+".mutate.foreach", rule.Mutate.ForEach)...)
	}
	return faults
}

func checkConditions(path string, raw *runtime.RawExtension) []fault {
	switch {
	case raw == nil:
		return nil
	case strings.HasPrefix(string(raw.Raw), "["):
		return decode(path, raw.Raw, &[]api.Condition{})
	}
	return decode(path, raw.Raw, &api.Conditions{})
}

func checkLoops(path string, loops []api.MutationForEach) (faults []fault) {
	for i, loop := range loops {
		if loop.ForEach != nil {
			var inner []api.MutationForEach
			path := fmt.Sprintf("%s[%d].foreach", path, i)
			faults = append(faults, decode(path, loop.ForEach.Raw, &inner)...)
			faults = append(faults, checkLoops(path, inner)...)
		}
	}
	return faults
}

// decode reads the JSON of the field at a path strictly.
func decode(path string, text []byte, into any) (faults []fault) {
	below := func(rest string) string { return strings.Trim(strings.Replace(path+"."+rest, ".[", "[", 1), ".") }
	unknown, err := strictjson.UnmarshalStrict(text, into, strictjson.DisallowUnknownFields)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return []fault{{below(pathAt(text, mismatch.Offset)), fmt.Sprintf("expected %s, found %s", describeType(mismatch.Type), describeValue(mismatch.Value))}}
	}
	if err != nil {
		return []fault{{path, err.Error()}}
	}
	for _, err := range unknown {
		faults = append(faults, fault{below(err.(strictjson.FieldError).FieldPath()), "unknown field"}) //nolint:errorlint // The library promises the type.
	}
	return faults
}

// pathAt names the value that a decoder had reached at an offset. The decoder's own path has no indexes.
func pathAt(text []byte, offset int64) string {
	decoder := json.NewDecoder(strings.NewReader(string(text)))
	var walk func(path string) (found string, done bool)
	walk = func(path string) (string, bool) {
		token, err := decoder.Token()
		if err != nil || decoder.InputOffset() >= offset {
			return path, true
		}
		if _, opens := token.(json.Delim); !opens {
			return "", false
		}
		for i := 0; decoder.More(); i++ {
			child := fmt.Sprintf("%s[%d]", path, i)
			if token == json.Delim('{') {
				key, _ := decoder.Token() // The text is valid.
				child = strings.TrimPrefix(fmt.Sprint(path, ".", key), ".")
			}
			if found, done := walk(child); done {
				return found, true
			}
		}
		_, err = decoder.Token()
		return path, err != nil
	}
	path, _ := walk("")
	return path
}

func describeType(t reflect.Type) string {
	switch t.Kind() {
	case reflect.String:
		return "a string"
	case reflect.Bool:
		return "true or false"
	case reflect.Slice:
		return "a list"
	case reflect.Map, reflect.Struct:
		return "a map"
	}
	return "a whole number"
}

func describeValue(value string) string {
	kind, _, _ := strings.Cut(value, " ")
	return map[string]string{"string": "a string", "bool": "a boolean", "number": "a number", "array": "a list", "object": "a map"}[kind]
}
