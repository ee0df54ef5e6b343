package policy

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kjson "sigs.k8s.io/json"
)

// DecodeSpec reads the spec of a policy or an exception. It goes through JSON because that decoder's
// errors name the field.
func DecodeSpec[Spec any](object *unstructured.Unstructured) (*Spec, error) {
	if object.Object["spec"] == nil {
		return nil, errors.New("spec is missing")
	}
	encoded, err := json.Marshal(object.Object["spec"])
	if err != nil {
		return nil, fmt.Errorf("spec: %w", err)
	}
	spec := new(Spec)
	if err := Decode("spec", encoded, spec); err != nil {
		return nil, err
	}
	return spec, nil
}

// Decode reads the JSON of a field. Its error starts with the path from there to the fault. The field's
// name is empty where the caller adds it.
func Decode[T any](field string, encoded []byte, into *T) error {
	err := kjson.UnmarshalCaseSensitivePreserveInts(encoded, into)
	if mistyped, found := errors.AsType[*json.UnmarshalTypeError](err); found {
		field = strings.Trim(field+"."+mistyped.Field, ".")
		err = fmt.Errorf("it must be of type %s, and cannot be of type %s", jsonType(mistyped.Type), mistyped.Value)
	}
	if err == nil || field == "" {
		return err
	}
	return fmt.Errorf("%s: %w", field, err)
}

func jsonType(t reflect.Type) string {
	switch t.Kind() {
	case reflect.Slice:
		return "array"
	case reflect.Map, reflect.Struct:
		return "object"
	}
	return t.Kind().String()
}
