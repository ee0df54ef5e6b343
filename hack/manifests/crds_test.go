package main

import (
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"
)

const manifestsDir = "../../manifests"

func requireCurrent(t *testing.T, generated files) {
	t.Helper()
	for name, want := range generated {
		got, err := os.ReadFile(filepath.Join(manifestsDir, name))
		require.NoError(t, err)
		require.Equal(t, string(want), string(got), "%s is out of date: run 'make manifests'", name)
	}
}

func TestCRDsAreCurrent(t *testing.T) {
	crds, err := crdFiles()
	require.NoError(t, err)

	requireCurrent(t, crds)
	for _, folder := range []string{"crds", "chart/files/crds"} {
		shipped, err := os.ReadDir(filepath.Join(manifestsDir, folder))
		require.NoError(t, err)
		assert.Len(t, shipped, len(definitions), "%s has a file that is not generated", folder)
	}
}

func TestColumnsShowFieldsThatExist(t *testing.T) {
	for _, d := range definitions {
		for _, c := range d.columns {
			path, _, _ := strings.Cut(c.JSONPath, "[")
			if strings.HasPrefix(path, ".metadata.") {
				continue
			}
			at := schemaOf(d.goType)
			for _, field := range strings.Split(path, ".")[1:] {
				require.Contains(t, at.Properties, field, "%s, column %s", d.kind.Name, c.Name)
				at = at.Properties[field]
			}
		}
	}
}

func TestSchemaOf(t *testing.T) {
	type Inlined struct {
		Count int `json:"count"`
	}
	type node struct {
		Inlined  `json:",inline"`
		Value    *runtime.RawExtension `json:"value,omitempty"`
		Children []node                `json:"children"`
		Hidden   string                `json:"-"`
	}

	got := schemaOf(reflect.TypeFor[node]())

	assert.Equal(t, []string{"children", "count", "value"}, slices.Sorted(maps.Keys(got.Properties)))
	assert.Equal(t, "integer", got.Properties["count"].Type)
	assert.Equal(t, anyValue(), got.Properties["value"])
	assert.Equal(t, anyValue(), *got.Properties["children"].Items.Schema, "recursion has to end")
	assert.Equal(t, new(true), got.XPreserveUnknownFields)
}
