package patch

import (
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/openapi"
	"sigs.k8s.io/kustomize/kyaml/yaml"
)

// place is a position in an object of some kind. The schema takes megabytes, so it is loaded only
// when a patch has a list.
type place struct {
	kind yaml.TypeMeta
	path []string
}

func rootOf(object map[string]any) place {
	apiVersion, _ := object["apiVersion"].(string)
	kind, _ := object["kind"].(string)
	return place{kind: yaml.TypeMeta{APIVersion: apiVersion, Kind: kind}}
}

// field shares its path with its siblings, so a place is good only until the next one is made.
func (p place) field(name string) place { return place{p.kind, append(p.path, name)} }

func (p place) item() place { return p.field(openapi.Elements) }

// mergeKeys says how the list at this place is merged. A keyed list of scalars has no keys.
func (p place) mergeKeys() (keys []string, keyed bool) {
	schema := openapi.SchemaForResourceType(p.kind)
	if schema != nil {
		schema = schema.Lookup(p.path...)
	}
	if schema.IsMissingOrNull() {
		return nil, false
	}
	strategy, keys := schema.PatchStrategyAndKeyList()
	return keys, slices.Contains(strings.Split(strategy, ","), "merge")
}
