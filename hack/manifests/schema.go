package main

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-api/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

type schema = apiextensionsv1.JSONSchemaProps

// schemaOf describes a Go type. The schema checks the types of known fields and nothing else: it
// requires, defaults and drops nothing, so that it keeps whatever Kyverno's would accept.
// Enclosing holds the structs that contain t.
func schemaOf(t reflect.Type, enclosing ...reflect.Type) schema {
	switch {
	case t.Kind() == reflect.Pointer:
		return schemaOf(t.Elem(), enclosing...)
	case t == reflect.TypeFor[metav1.ObjectMeta]():
		return schema{Type: "object"}
	case t == reflect.TypeFor[metav1.Time]():
		return schema{Type: "string", Format: "date-time"}
	case t == reflect.TypeFor[metav1.Duration]():
		return schema{Type: "string"}
	case reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]()), slices.Contains(enclosing, t):
		return anyValue()
	}

	switch t.Kind() {
	case reflect.String:
		return schema{Type: "string"}
	case reflect.Bool:
		return schema{Type: "boolean"}
	case reflect.Int, reflect.Int32, reflect.Int64:
		return schema{Type: "integer"}
	case reflect.Slice:
		items := schemaOf(t.Elem(), enclosing...)
		return schema{Type: "array", Items: &apiextensionsv1.JSONSchemaPropsOrArray{Schema: &items}}
	case reflect.Map:
		if t.Elem().Kind() == reflect.Interface {
			return schema{Type: "object", XPreserveUnknownFields: new(true)}
		}
		values := schemaOf(t.Elem(), enclosing...)
		return schema{Type: "object", AdditionalProperties: &apiextensionsv1.JSONSchemaPropsOrBool{Allows: true, Schema: &values}}
	case reflect.Struct:
		return schema{Type: "object", XPreserveUnknownFields: new(true), Properties: properties(t, append(enclosing, t))}
	default:
		return anyValue()
	}
}

func properties(t reflect.Type, enclosing []reflect.Type) map[string]schema {
	found := map[string]schema{}
	for field := range t.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		switch {
		case field.Anonymous && name == "":
			maps.Copy(found, schemaOf(field.Type, enclosing...).Properties)
		case name != "" && name != "-":
			found[name] = schemaOf(field.Type, enclosing...)
		}
	}
	return found
}

// anyValue admits null too, which means something in a condition or a patch.
func anyValue() schema { return schema{XPreserveUnknownFields: new(true), Nullable: true} }
