package celpolicy

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/apiserver/pkg/admission/plugin/policy/mutating/patch"
	kjson "sigs.k8s.io/json"
	"sigs.k8s.io/structured-merge-diff/v7/typed"

	"github.com/understudy/understudy/pkg/expr/celexpr"
	"github.com/understudy/understudy/pkg/world"
)

// maxPatchOperations is the API server's own limit on a JSON patch.
const maxPatchOperations = 10_000

var patchOperations = []string{"add", "remove", "replace", "move", "copy", "test"}

func init() {
	// Each copy can double a document. This version of the library, which is the one that the API
	// server's admission uses, takes its limit in no other way.
	jsonpatch.AccumulatedCopySizeLimit = celexpr.MaxValueSize
}

// mutation is one entry of spec.mutations.
type mutation struct {
	program *celexpr.Program
	// jsonPatch tells a list of operations from an apply configuration.
	jsonPatch      bool
	replaceAtomics bool
}

func compileMutation(compiler *celexpr.Compiler, field string, declared admissionregistrationv1.Mutation, replaceAtomics bool) (m mutation, err error) {
	switch kind := declared.PatchType; {
	case kind == admissionregistrationv1.PatchTypeJSONPatch && declared.JSONPatch != nil:
		m.jsonPatch = true
		m.program, err = compiler.Compile(field+".jsonPatch", declared.JSONPatch.Expression, celexpr.JSONPatches)
	case kind == admissionregistrationv1.PatchTypeApplyConfiguration && declared.ApplyConfiguration != nil:
		m.replaceAtomics = replaceAtomics
		m.program, err = compiler.Compile(field+".applyConfiguration", declared.ApplyConfiguration.Expression, celexpr.ApplyConfiguration)
	default:
		err = fmt.Errorf("%s: it needs the patchType ApplyConfiguration with applyConfiguration, or JSONPatch with jsonPatch", field)
	}
	return m, err
}

// apply changes neither the target nor the value, which is what the program gave.
func (m mutation) apply(ctx context.Context, reader world.Reader, target *unstructured.Unstructured, value any) (*unstructured.Unstructured, error) {
	if m.jsonPatch {
		operations, _ := value.([]any)
		return applyOperations(target, operations)
	}
	fields, isObject := value.(map[string]any)
	if !isObject {
		return nil, errors.New("the result is not an Object")
	}
	configuration := &unstructured.Unstructured{Object: maps.Clone(fields)}
	configuration.SetGroupVersionKind(target.GroupVersionKind())
	converter, err := reader.Schema(ctx, target.GroupVersionKind())
	if err != nil {
		return nil, fmt.Errorf("reading the schema: %w", err)
	}
	merge := patch.ApplyStructuredMergeDiff
	if m.replaceAtomics {
		merge = mergeReplacingAtomics
	}
	merged, err := merge(converter, target, configuration)
	if err != nil {
		return nil, m.mergeError(err)
	}
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(merged)
	return &unstructured.Unstructured{Object: content}, err
}

func mergeReplacingAtomics(converter managedfields.TypeConverter, target runtime.Object, configuration *unstructured.Unstructured) (runtime.Object, error) {
	wanted, err := converter.ObjectToTyped(configuration)
	if err != nil {
		return nil, err
	}
	live, err := converter.ObjectToTyped(target, typed.AllowDuplicates)
	if err != nil {
		return nil, err
	}
	merged, err := live.Merge(wanted)
	if err != nil {
		return nil, err
	}
	return converter.TypedToObject(merged)
}

// mergeError keeps data out of the merge's errors, which quote values and keys. A path is shown as
// far as the expression spells it.
func (m mutation) mergeError(err error) error {
	if _, paths, found := strings.Cut(err.Error(), "may not mutate atomic arrays, maps or structs: "); found {
		// These paths hold only indexes and the schema's own names.
		sorted := slices.Sorted(strings.SplitSeq(paths, ", "))
		return fmt.Errorf("it would replace the atomic %s, which needs spec.evaluation.useServerSideApply", strings.Join(sorted, ", "))
	}
	problems, _ := errors.AsType[typed.ValidationErrors](err)
	if len(problems) == 0 {
		return errors.New("it cannot be merged by the kind's schema")
	}
	first := slices.MinFunc(problems, func(a, b typed.ValidationError) int { return strings.Compare(a.Path, b.Path) })
	fields, _, _ := strings.Cut(first.Path, "[")
	shown := []string{"Object"}
	for field := range strings.SplitSeq(strings.TrimPrefix(fields, "."), ".") {
		if field == "" || !m.program.Spells(field) {
			break
		}
		shown = append(shown, field)
	}
	return fmt.Errorf("something at or under %s does not fit the kind's schema", strings.Join(shown, "."))
}

// applyOperations gives the target as it is if a test fails.
func applyOperations(target *unstructured.Unstructured, operations []any) (*unstructured.Unstructured, error) {
	decoded, err := decodeOperations(operations)
	if err != nil || len(decoded) == 0 {
		return target, err
	}
	document, err := json.Marshal(target.Object)
	if err != nil {
		return nil, err
	}
	document, err = decoded.Apply(document)
	if errors.Is(err, jsonpatch.ErrTestFailed) {
		return target, nil
	}
	if _, tooLarge := errors.AsType[*jsonpatch.AccumulatedCopySizeError](err); tooLarge {
		return nil, fmt.Errorf("the patch copies more than %d bytes", celexpr.MaxValueSize)
	}
	if err != nil {
		// The library's message quotes the path, which may have been computed from data.
		return nil, errors.New("the patch does not apply: a path is missing from the target, or is not valid")
	}
	patched := &unstructured.Unstructured{}
	if kjson.UnmarshalCaseSensitivePreserveInts(document, &patched.Object) != nil {
		return nil, errors.New("the patch does not leave an object")
	}
	return patched, nil
}

func decodeOperations(operations []any) (jsonpatch.Patch, error) {
	if len(operations) > maxPatchOperations {
		return nil, fmt.Errorf("the patch has more than %d operations", maxPatchOperations)
	}
	for i, operation := range operations {
		fields, _ := operation.(map[string]any)
		op, _ := fields["op"].(string)
		_, hasPath := fields["path"].(string)
		_, hasValue := fields["value"]
		switch {
		case !slices.Contains(patchOperations, op) || !hasPath:
			return nil, fmt.Errorf("operation %d needs a path, and one of %v as its op", i, patchOperations)
		case !hasValue && (op == "add" || op == "replace"):
			return nil, fmt.Errorf("operation %d needs a value", i)
		}
	}
	encoded, err := json.Marshal(operations)
	if err != nil {
		return nil, err
	}
	return jsonpatch.DecodePatch(encoded)
}
