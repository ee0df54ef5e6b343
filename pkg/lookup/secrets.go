package lookup

import (
	"crypto/rand"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/understudy/understudy/pkg/work"
)

const (
	// Mask stands where a Secret's value would.
	Mask = "***"
	// shortestSecret keeps values such as "1" from blanking out a whole message.
	shortestSecret = 4
	// recentSecrets is how far back Conceal looks for an object that it has been given before.
	recentSecrets = 16
)

// secrets are the Secrets that a run has seen.
type secrets []*unstructured.Unstructured

// Conceal notes an object, which may be nil. If it is a Secret, Redact hides its values.
func (r *Reader) Conceal(object *unstructured.Unstructured) {
	if object != nil && object.GetKind() == "Secret" && object.GetAPIVersion() == "v1" {
		r.mu.Lock()
		defer r.mu.Unlock()
		if !slices.Contains(r.secrets[max(0, len(r.secrets)-recentSecrets):], object) {
			r.secrets = append(r.secrets, object)
		}
	}
}

// With returns a Reader, for redacting only, that has seen one more object. A run over many Secrets thus
// does not hold them all.
func (r *Reader) With(object *unstructured.Unstructured) *Reader {
	r.mu.Lock()
	wider := &Reader{secrets: slices.Clip(r.secrets)}
	r.mu.Unlock()
	wider.Conceal(object)
	return wider
}

// SawSecret is whether the run has seen the values of a Secret.
func (r *Reader) SawSecret() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, secret := range r.secrets {
		// kubectl's annotation holds the values too.
		if secret.Object["data"] != nil || secret.Object["stringData"] != nil || secret.GetAnnotations()[corev1.LastAppliedConfigAnnotation] != "" {
			return true
		}
	}
	return false
}

// Hide replaces the values of the Secrets that the run has seen.
func (r *Reader) Hide(text string) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, secret := range r.secrets {
		for _, field := range []string{"data", "stringData"} {
			values, _ := secret.Object[field].(map[string]any)
			for _, value := range values {
				stored := fmt.Sprint(value)
				decoded, _ := base64.StdEncoding.DecodeString(stored)
				quoted := strconv.Quote(string(decoded))
				for _, form := range []string{stored, string(decoded), strings.TrimSpace(string(decoded)), quoted[1 : len(quoted)-1]} {
					if len(form) >= shortestSecret {
						text = strings.ReplaceAll(text, form, Mask)
					}
				}
			}
		}
	}
	return text
}

// Redact keeps the values of the Secrets that the run has seen out of an error's text. The API server
// quotes the values that it rejects, and a rule may have reshaped them, so only their fields are named.
func (r *Reader) Redact(err error) error {
	if err == nil || !r.SawSecret() {
		return err
	}
	if work.IsNotice(err) {
		return work.Notice(r.Redact(errors.Unwrap(err)))
	}
	text := err.Error()
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		switch details := status.ErrStatus.Details; {
		case apierrors.IsInvalid(err) && details != nil && len(details.Causes) > 0:
			text = strings.ReplaceAll(text, status.Error(), "the object is invalid: "+withoutValues(details.Causes))
		case apierrors.IsBadRequest(err) && !strings.HasPrefix(status.Error(), "admission webhook"):
			text = strings.ReplaceAll(text, status.Error(), "the API server cannot decode the object; its reason is withheld, as it may quote a Secret")
		}
	}
	return redacted{r.Hide(text), err}
}

func withoutValues(causes []metav1.StatusCause) string {
	var parts []string
	for _, cause := range causes {
		switch {
		case cause.Type == metav1.CauseTypeForbidden, cause.Type == metav1.CauseTypeFieldValueRequired, cause.Field == "":
			parts = append(parts, strings.TrimPrefix(cause.Field+": "+cause.Message, ": "))
		case strings.HasSuffix(cause.Message, "field is immutable"):
			parts = append(parts, cause.Field+": field is immutable")
		default:
			parts = append(parts, cause.Field+": "+string(cause.Type))
		}
	}
	return strings.Join(parts, "; ")
}

type redacted struct {
	text  string
	cause error
}

func (e redacted) Error() string { return e.text }
func (e redacted) Unwrap() error { return e.cause }

// systemRandom is fit for passwords.
type systemRandom struct{}

func (systemRandom) Uint64() uint64 {
	var bytes [8]byte
	_, _ = rand.Read(bytes[:]) // It never fails.
	return binary.LittleEndian.Uint64(bytes[:])
}
