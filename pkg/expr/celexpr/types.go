package celexpr

import (
	"fmt"
	"reflect"
	"strings"
	"sync"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	admissioncel "k8s.io/apiserver/pkg/admission/plugin/cel"
	apiservercel "k8s.io/apiserver/pkg/cel"
	"k8s.io/apiserver/pkg/cel/mutation"
)

var adapter = types.DefaultTypeAdapter

var (
	requestType    = types.NewObjectType("kubernetes.AdmissionRequest")
	namespaceType  = types.NewObjectType("kubernetes.Namespace")
	variablesType  = types.NewObjectType("policy.Variables")
	exceptionsType = types.NewObjectType("policy.Exceptions")
	accountType    = types.NewObjectType("policy.ServiceAccount")
	patchType      = types.NewObjectType(mutation.JSONPatchTypeName)

	httpType  = types.NewOpaqueType("policy.HTTPClient")
	gvrType   = types.NewOpaqueType("policy.Resource")
	imageType = types.NewOpaqueType("policy.Image")

	objectMapType  = types.NewMapType(types.StringType, types.DynType)
	stringMapType  = types.NewMapType(types.StringType, types.StringType)
	stringListType = types.NewListType(types.StringType)
)

// fieldTypes are the fields of a struct. Structs exist only for the type checker: at run time they
// are maps.
type fieldTypes map[string]*types.Type

var structs = sync.OnceValue(func() map[string]fieldTypes {
	all := map[string]fieldTypes{
		exceptionsType.TypeName(): {"allowedImages": stringListType, "allowedValues": stringListType},
		accountType.TypeName():    {"Name": types.StringType, "Namespace": types.StringType},
		patchType.TypeName():      {"op": types.StringType, "path": types.StringType, "from": types.StringType, "value": types.DynType},
	}
	var add func(declared *apiservercel.DeclType)
	add = func(declared *apiservercel.DeclType) {
		if declared.ElemType != nil {
			add(declared.ElemType)
		}
		if !declared.IsObject() {
			return
		}
		fields := fieldTypes{}
		for name, field := range declared.Fields {
			fields[name] = field.Type.CelType()
			add(field.Type)
		}
		all[declared.TypeName()] = fields
	}
	add(admissioncel.BuildRequestType())
	add(admissioncel.BuildNamespaceType())
	all[requestType.TypeName()][objectName] = types.DynType
	all[requestType.TypeName()][oldObjectName] = types.DynType
	return all
})

// provider adds the structs to the types of cel-go and its libraries.
type provider struct {
	types.Provider
	// patches allows Object{} and JSONPatch{}.
	patches bool
	// variable gives the type of one of the policy's variables, or nil. It may itself be nil.
	variable func(name string) *types.Type
}

// isOpen is whether the struct is Object or one of its parts, which can have any field.
func (p provider) isOpen(name string) bool {
	return p.patches && (name == mutation.ObjectTypeName || strings.HasPrefix(name, mutation.ObjectTypeName+"."))
}

func (p provider) owns(name string) bool {
	if name == patchType.TypeName() {
		return p.patches
	}
	return p.isOpen(name) || name == variablesType.TypeName() || structs()[name] != nil
}

func (p provider) FindStructType(name string) (*types.Type, bool) {
	if p.owns(name) {
		return types.NewTypeTypeWithParam(types.NewObjectType(name)), true
	}
	return p.Provider.FindStructType(name)
}

func (p provider) FindStructFieldType(name, field string) (*types.FieldType, bool) {
	if !p.owns(name) {
		return p.Provider.FindStructFieldType(name, field)
	}
	found := structs()[name][field]
	if p.isOpen(name) {
		found = types.DynType
	} else if name == variablesType.TypeName() && p.variable != nil {
		found = p.variable(field)
	}
	return &types.FieldType{Type: found}, found != nil
}

func (p provider) NewValue(name string, fields map[string]ref.Val) ref.Val {
	if !p.owns(name) {
		return p.Provider.NewValue(name, fields)
	}
	entries := make(map[ref.Val]ref.Val, len(fields))
	for field, value := range fields {
		entries[types.String(field)] = value
	}
	return types.NewRefValMap(adapter, entries)
}

// opaque carries a Go value that expressions can only pass around and compare.
type opaque[T comparable] struct {
	celType *types.Type
	value   T
}

func (o opaque[T]) Type() ref.Type { return o.celType }
func (o opaque[T]) Value() any     { return o.value }

func (o opaque[T]) Equal(other ref.Val) ref.Val {
	same, ok := other.(opaque[T])
	return types.Bool(ok && same == o)
}

func (o opaque[T]) ConvertToNative(reflect.Type) (any, error) {
	return nil, fmt.Errorf("a %s cannot be converted", o.celType)
}

func (o opaque[T]) ConvertToType(to ref.Type) ref.Val {
	if to == types.TypeType {
		return o.celType
	}
	return types.NewErr("type conversion error from '%s' to '%s'", o.celType, to)
}
