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

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/work"
	"github.com/understudy/understudy/pkg/world"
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

func TestANoticeStaysOneWhenItIsRedacted(t *testing.T) {
	err := readerOfASecret().Redact(work.Notice(errors.New("hunter2 is taken")))
	assert.True(t, work.IsNotice(err))
	require.EqualError(t, err, "*** is taken")
}

func TestKubectlsAnnotationCountsAsASecretsValues(t *testing.T) {
	secret := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "v1", "kind": "Secret"}}
	assert.False(t, new(Reader).With(secret).SawSecret())
	secret.SetAnnotations(map[string]string{"kubectl.kubernetes.io/last-applied-configuration": `{"data":{}}`})
	assert.True(t, new(Reader).With(secret).SawSecret())
}

func TestANamespacedPolicyReachesNoServiceThroughAGlobalContextEntry(t *testing.T) {
	reader := &Reader{options: Options{Namespace: "tenant"}}
	_, err := reader.callFor(t.Context(), api.APICall{Service: &api.ServiceCall{URL: "https://service.invalid"}})
	require.ErrorIs(t, err, world.ErrConfined)
}
