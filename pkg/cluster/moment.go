package cluster

import (
	"time"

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
func changedAt(object *metav1.ObjectMeta, managedFields []any) Moment {
	var latest time.Time
	theirs := len(managedFields) == 0 || object.Annotations[api.RecordAnnotation] == ""
	// Converting the entries would encode each set of fields, which is most of their size.
	for _, item := range managedFields {
		entry, _ := item.(map[string]any)
		text, _ := entry["time"].(string)
		at, err := time.Parse(time.RFC3339, text)
		if err != nil || entry["subresource"] == "status" || entry["manager"] == api.GenerateManager || entry["manager"] == api.Manager {
			continue
		}
		if theirs = true; at.After(latest) {
			latest = at
		}
	}
	if !theirs {
		return Moment{}
	}
	return Moment{Second: max(latest.Unix(), object.CreationTimestamp.Unix()), Version: object.ResourceVersion}
}
