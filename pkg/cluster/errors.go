package cluster

import (
	"errors"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// IsAbsent is whether the API server said that a named object does not exist. A 404 for a path that
// it does not serve, as when a CRD is missing, says nothing of the object and does not count.
func IsAbsent(err error) bool {
	var status *apierrors.StatusError
	if !errors.As(err, &status) || !apierrors.IsNotFound(err) || apierrors.IsUnexpectedServerError(err) {
		return false
	}
	return status.ErrStatus.Details != nil && status.ErrStatus.Details.Name != ""
}

// IsUnserved is whether the API server does not serve the resource at all.
func IsUnserved(err error) bool { return apierrors.IsNotFound(err) && !IsAbsent(err) }

// IsStale is whether a write lost a race: the object is not the one, or the version, that it was
// meant for.
func IsStale(err error) bool {
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
		return true
	}
	var status *apierrors.StatusError
	if !apierrors.IsInvalid(err) || !errors.As(err, &status) || status.ErrStatus.Details == nil {
		return false
	}
	for _, cause := range status.ErrStatus.Details.Causes {
		if cause.Field == "metadata.uid" {
			return true
		}
	}
	return false
}

// customGroup is whether a CRD could serve the group. Kubernetes requires a dot in such names.
func customGroup(group string) bool { return strings.Contains(group, ".") }
