package cluster

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/understudy/understudy/pkg/api"
)

// Moment is when an object was changed, by the API server's clock. That has whole seconds only, so the
// resourceVersion breaks ties.
type Moment struct {
	Second  int64  `json:"second"`
	Version string `json:"version,omitempty"`
}

// After is whether m is later than other.
func (m Moment) After(other Moment) bool {
	if m.Second != other.Second {
		return m.Second > other.Second
	}
	return Newer(m.Version, other.Version)
}

// changedAt is when someone other than this controller last changed more than an object's status.
// It is zero for an object that only this controller has written.
func changedAt(object *metav1.ObjectMeta) Moment {
	latest := object.CreationTimestamp.Unix()
	theirs := len(object.ManagedFields) == 0 || object.Annotations[api.RecordAnnotation] == ""
	for _, entry := range object.ManagedFields {
		if entry.Time != nil && entry.Subresource != "status" && entry.Manager != api.GenerateManager && entry.Manager != api.Manager {
			theirs, latest = true, max(latest, entry.Time.Unix())
		}
	}
	if !theirs {
		return Moment{}
	}
	return Moment{Second: latest, Version: object.ResourceVersion}
}
