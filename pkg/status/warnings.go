package status

import (
	"cmp"
	"context"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/json"
)

// readWarnings finds the failures of scheduled policies under a separate cleanup controller, which
// stores no state. A Warning counts until a later run has succeeded.
func (r *reading) readWarnings(ctx context.Context) error {
	if r.Controller.Cleans {
		return nil
	}
	for _, rule := range r.rules {
		if rule.Type != Delete || rule.State != Ready || rule.Failing > 0 {
			continue
		}
		events, err := r.warningsOf(ctx, rule)
		if err != nil {
			return err
		}
		var latest time.Time
		for _, event := range events {
			at := event.EventTime.Time
			if at.IsZero() {
				at = event.LastTimestamp.Time
			}
			if !at.Before(rule.LastRun) {
				rule.began(at.Truncate(time.Second))
				if at.After(latest) {
					latest, rule.Failing, rule.Cause = at, 1, event.Message
				}
			}
		}
	}
	return nil
}

func (r *reading) warningsOf(ctx context.Context, rule *Rule) ([]corev1.Event, error) {
	namespace := cmp.Or(rule.Namespace, metav1.NamespaceDefault)
	selector := fields.SelectorFromSet(fields.Set{"type": corev1.EventTypeWarning, "involvedObject.kind": rule.PolicyKind, "involvedObject.name": rule.Policy})
	result := r.client.Request(http.MethodGet).AbsPath("/api/v1/namespaces", namespace, "events").Param("fieldSelector", selector.String()).Do(ctx)
	if err := result.Error(); err != nil {
		return nil, err
	}
	body, _ := result.Raw() // It has no error.
	var events corev1.EventList
	err := json.Unmarshal(body, &events)
	return events.Items, err
}
