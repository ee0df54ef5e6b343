package plan

import (
	"maps"
	"slices"
	"strings"

	"github.com/pmezard/go-difflib/difflib"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/lookup"
)

const contextLines = 3

// contents strips two versions of an object of its identity, the API server's metadata and the marks
// that tie it to its rule. before may be nil.
func contents(before, after *unstructured.Unstructured) (was, is map[string]any) {
	// That the object was another tool's is worth seeing.
	manager := ""
	if before != nil {
		manager = before.GetLabels()[api.ManagedByLabel]
	}
	hideManager := manager == "" || manager == api.ManagedByValue
	return content(before, hideManager), content(after, hideManager)
}

func content(object *unstructured.Unstructured, hideManager bool) map[string]any {
	if object == nil {
		return nil
	}
	given, _ := object.Object["metadata"].(map[string]any)
	metadata := map[string]any{}
	for _, name := range []string{"labels", "annotations"} {
		marks, _ := given[name].(map[string]any)
		marks = maps.Clone(marks)
		maps.DeleteFunc(marks, func(key string, value any) bool {
			return key == api.RecordAnnotation || strings.HasPrefix(key, api.GenerateLabelPrefix) || hideManager && key == api.ManagedByLabel && value == api.ManagedByValue
		})
		if len(marks) > 0 {
			metadata[name] = marks
		}
	}
	for _, name := range []string{"finalizers", "ownerReferences"} {
		if given[name] != nil {
			metadata[name] = given[name]
		}
	}
	fields := maps.Clone(object.Object)
	fields["metadata"] = metadata
	maps.DeleteFunc(fields, func(name string, _ any) bool {
		return name == "apiVersion" || name == "kind" || name == "metadata" && len(metadata) == 0
	})
	return fields
}

// mask replaces every value, and leaves it plain which of them differ from the other version's.
func mask(value, other any, differs string) any {
	switch value := value.(type) {
	case map[string]any:
		others, _ := other.(map[string]any)
		masked := make(map[string]any, len(value))
		for key, child := range value {
			masked[key] = mask(child, others[key], differs)
		}
		return masked
	case []any:
		others, _ := other.([]any)
		masked := make([]any, len(value))
		for i, child := range value {
			var counterpart any
			if i < len(others) {
				counterpart = others[i]
			}
			masked[i] = mask(child, counterpart, differs)
		}
		return masked
	}
	if other == nil || cluster.SameJSON(value, other) {
		return lookup.Mask
	}
	return lookup.Mask + " (" + differs + ")"
}

// differ makes unified diffs. A rule often does the same to each target, so it remembers the last.
type differ struct {
	was, is map[string]any
	text    string
}

func (d *differ) diff(before, after body, masked bool) string {
	was, is := contents(before.unpack(), after.unpack())
	if masked {
		was, is = mask(was, is, "before").(map[string]any), mask(is, was, "after").(map[string]any)
	}
	if !cluster.SameJSON(was, d.was) || !cluster.SameJSON(is, d.is) {
		d.was, d.is = was, is
		d.text, _ = difflib.GetUnifiedDiffString(difflib.UnifiedDiff{A: lines(was), B: lines(is), Context: contextLines}) // It writes to memory.
	}
	return d.text
}

func lines(fields map[string]any) []string {
	if len(fields) == 0 {
		return nil
	}
	text, _ := yaml.Marshal(fields) // It was decoded from JSON.
	return slices.Collect(strings.Lines(string(text)))
}
