package status

import (
	"context"
	"time"

	"go.uber.org/zap"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/catalog"
	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/policy"
	"github.com/understudy/understudy/pkg/report"
)

// lateAfter is how long past its slot a scheduled run counts as waiting.
const lateAfter = time.Minute

// readPolicies fails on a refusal only if no kind can be read.
func (r *reading) readPolicies(ctx context.Context) error {
	var forbidden error
	var read, elsewhere int64
	for _, kind := range (catalog.Controllers{Generate: true, Mutate: true, Cleanup: true}).PolicyKinds() {
		query := cluster.Query{Resource: cluster.ResourceOf(kind), Namespace: r.Namespace, Bodies: true}
		var count int64
		_, err := r.client.List(ctx, query, func(object metav1.Object) error {
			count++
			r.addPolicy(kind, object.(*unstructured.Unstructured))
			return nil
		})
		switch {
		case cluster.IsUnserved(err):
		case apierrors.IsForbidden(err):
			forbidden = err
			r.notef("left out the kind %s, which you may not list", kind.Name)
		case err != nil:
			return err
		default:
			read++
			if kind.Namespaced && r.Namespace != "" {
				all, _ := r.client.Position(ctx, cluster.Query{Resource: query.Resource}) // It only makes a note.
				elsewhere += max(all.Count-count, 0)
			}
		}
	}
	if elsewhere > 0 {
		r.notef("left out the policies of other namespaces (%d); --all-namespaces shows them", elsewhere)
	}
	if read == 0 {
		return forbidden
	}
	return nil
}

func (r *reading) addPolicy(kind api.Kind, object *unstructured.Unstructured) {
	id := catalog.ID{Kind: kind.Name, Namespace: object.GetNamespace(), Name: object.GetName()}
	// Whether namespaced policies may call services is the controller's to say, in the rule's failures.
	compiled, err := catalog.Compile(kind, object, policy.Options{AllowHTTPInNamespaced: true}, zap.NewNop())
	if err != nil {
		rule := r.rule(catalog.RuleName{Policy: id})
		rule.State, rule.Cause = Invalid, report.Brief(err)
		return
	}
	add := func(ruleType Type, common policy.Rule) *Rule {
		rule := r.rule(catalog.RuleName{Policy: id, Rule: common.Name})
		rule.Type, rule.State = ruleType, Ready
		if api.Marked(object, api.PausedMark) {
			rule.State, rule.Cause = Paused, catalog.ErrPaused.Error()
		} else if r.Controller.Standalone && common.NeedsAdmission != "" {
			rule.State, rule.Cause = Idle, "the rule needs an admission controller: it "+common.NeedsAdmission
		}
		return rule
	}
	for _, generate := range compiled.Generate {
		r.labelled[labelKeyOf(kind, id, generate.Name)] = add(Generate, generate.Rule)
	}
	for _, mutate := range compiled.Mutate {
		add(Mutate, mutate.Rule)
	}
	if compiled.Delete != nil {
		r.schedule(add(Delete, policy.Rule{}), compiled.Delete.Schedule, object)
	}
}

func (r *reading) schedule(rule *Rule, schedule policy.Schedule, object *unstructured.Unstructured) {
	text, _, _ := unstructured.NestedString(object.Object, "status", "lastExecutionTime")
	rule.LastRun, _ = time.Parse(time.RFC3339, text) // It is zero for a policy that has never run.
	if rule.State == Paused {
		return
	}
	from := object.GetCreationTimestamp().Time
	if rule.LastRun.After(from) {
		from = rule.LastRun
	}
	if rule.NextRun = schedule.Next(from).UTC(); !rule.NextRun.IsZero() && r.now.Sub(rule.NextRun) > lateAfter {
		rule.Waiting = 1
		rule.began(rule.NextRun)
	}
}
