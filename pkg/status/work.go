package status

import (
	"context"
	"time"

	"go.uber.org/zap"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/catalog"
	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/state"
)

func (r *reading) readRequests(ctx context.Context) error {
	unreadable := 0
	query := cluster.Query{Resource: cluster.ResourceOf(api.UpdateRequestKind), Namespace: r.Controller.Namespace, Bodies: true}
	_, err := r.client.List(ctx, query, func(object metav1.Object) error {
		fields := object.(*unstructured.Unstructured).Object
		unstructured.RemoveNestedField(fields, "spec", "context")
		var request api.UpdateRequest
		err := runtime.DefaultUnstructuredConverter.FromUnstructured(map[string]any{"spec": fields["spec"], "status": fields["status"]}, &request)
		names := rulesOf(request.Spec)
		if err != nil || len(names) == 0 {
			unreadable++
			return nil
		}
		for _, name := range names {
			r.rule(name).count(request.Status, object.GetCreationTimestamp().Time)
		}
		return nil
	})
	if unreadable > 0 {
		r.notef("left out the UpdateRequests that name no rule (%d)", unreadable)
	}
	if cluster.IsUnserved(err) {
		return nil
	}
	return err
}

// rulesOf names a rule once for each of a request's triggers.
func rulesOf(spec api.UpdateRequestSpec) (names []catalog.RuleName) {
	kinds, known := api.PolicyKinds[spec.RequestType]
	id := catalog.ParseID(kinds[0].Name, spec.Policy)
	if !known || id.Name == "" {
		return nil
	}
	if id.Namespace != "" {
		id.Kind = kinds[1].Name
	}
	contexts := spec.RuleContext
	if len(contexts) == 0 {
		contexts = []api.RuleContext{{Rule: spec.Rule}}
	}
	for _, named := range contexts {
		if kinds[0].Group == api.CELGroup {
			named.Rule = ""
		}
		names = append(names, catalog.RuleName{Policy: id, Rule: named.Rule})
	}
	return names
}

func (r *Rule) count(status api.UpdateRequestStatus, created time.Time) {
	switch status.State {
	case api.Completed, api.Skip:
		return
	case api.Failed:
		r.Failing++
		r.causes[status.Message]++
	default:
		r.Waiting++
	}
	r.began(created)
}

// readState adds what the leader knows. Its count of failures takes in those of the UpdateRequests.
func (r *reading) readState(ctx context.Context) error {
	stored, err := state.Load(ctx, r.client, r.Controller.Namespace, zap.NewNop())
	if err != nil {
		return err
	}
	for name, known := range stored.Loaded.Rules() {
		rule, health := r.rule(name), known.Health
		rule.Waiting, rule.Failing, rule.Owed = rule.Waiting+health.Waiting, max(rule.Failing, health.Failing), rule.Owed+len(known.Debts)
		rule.began(health.Oldest)
		if rule.Cause == "" {
			rule.Cause = health.Cause
		}
	}
	return nil
}
