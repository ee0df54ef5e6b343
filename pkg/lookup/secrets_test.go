package lookup

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

func readerOfASecret() *Reader {
	// The value is "hunter2\n".
	return new(Reader).With(&unstructured.Unstructured{Object: map[string]any{"apiVersion": "v1", "kind": "Secret", "data": map[string]any{"key": "aHVudGVyMgo="}}})
}

func TestASecretsValueIsHiddenInEveryForm(t *testing.T) {
	cause := errors.New(`denied: aHVudGVyMgo= hunter2 "hunter2\n"`)
	err := readerOfASecret().Redact(cause)
	require.ErrorIs(t, err, cause)
	assert.NotContains(t, err.Error(), "hunter2")
	assert.NotContains(t, err.Error(), "aHVudGVy")
	assert.Contains(t, err.Error(), "denied")
}

func TestARejectedValueIsLeftOutEvenIfItWasReshaped(t *testing.T) {
	invalid := fmt.Errorf("writing: %w", apierrors.NewInvalid(schema.GroupKind{Kind: "ConfigMap"}, "a", field.ErrorList{
		field.Invalid(field.NewPath("metadata", "labels"), "HUNTER2!", "not a label"), field.Forbidden(field.NewPath("data"), "it is immutable"),
	}))
	require.EqualError(t, readerOfASecret().Redact(invalid), "writing: the object is invalid: metadata.labels: FieldValueInvalid; data: Forbidden: it is immutable")
	require.ErrorContains(t, new(Reader).Redact(invalid), "HUNTER2!", "with no Secret in play the message is whole")
}
