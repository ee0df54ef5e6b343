package status

import (
	"context"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/catalog"
	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/generate"
	"github.com/understudy/understudy/pkg/world"
)

const (
	listers = 8
	// namedKinds is how many of the kinds that cannot be listed the note names.
	namedKinds = 5
)

// labelKey is what Kyverno's labels say of a target's rule. Those of a CEL policy give only its name.
type labelKey struct {
	namespace, policy, rule string
	classic                 bool
}

func labelKeyOf(kind api.Kind, id catalog.ID, rule string) labelKey {
	if kind.Group == api.CELGroup {
		return labelKey{namespace: id.Namespace, policy: api.LabelValue(id.Name)}
	}
	return labelKey{id.Namespace, api.LabelValue(id.Name), api.LabelValue(rule), true}
}

// countTargets lists the labelled metadata of every kind. One kind that fails does not spoil the rest.
func (r *reading) countTargets(ctx context.Context) error {
	var group errgroup.Group
	group.SetLimit(listers)
	var failed []string
	for _, resource := range r.client.Served().Resources {
		if !generate.MayHoldTargets(resource) {
			continue
		}
		group.Go(func() error {
			if err := r.countKind(ctx, resource); err != nil {
				r.mu.Lock()
				defer r.mu.Unlock()
				failed = append(failed, resource.String())
			}
			return ctx.Err()
		})
	}
	err := group.Wait()
	if slices.Sort(failed); len(failed) > 0 {
		names := strings.Join(failed[:min(len(failed), namedKinds)], ", ")
		if len(failed) > namedKinds {
			names += ", ..."
		}
		r.notef("left out the targets in the kinds that could not be listed (%d): %s", len(failed), names)
	}
	return err
}

func (r *reading) countKind(ctx context.Context, resource world.Resource) error {
	_, err := r.client.List(ctx, cluster.Query{Resource: resource, Labels: api.PolicyNameLabel}, func(object metav1.Object) error {
		owner, recorded := generate.OwnerOf(object.GetAnnotations()[api.RecordAnnotation])
		r.mu.Lock()
		defer r.mu.Unlock()
		if recorded {
			r.rule(owner.Rule.Value()).Targets++
		} else if object.GetLabels()[api.ManagedByLabel] == api.ManagedByValue {
			rule := r.labelledRule(object)
			rule.Targets, rule.Inherited = rule.Targets+1, rule.Inherited+1
		}
		return nil
	})
	return err
}

// labelledRule finds the rule for which Kyverno made an object.
func (r *reading) labelledRule(object metav1.Object) *Rule {
	labels := object.GetLabels()
	key := labelKey{namespace: labels[api.PolicyNamespaceLabel], policy: labels[api.PolicyNameLabel]}
	key.rule, key.classic = labels[api.RuleNameLabel]
	if rule := r.labelled[key]; rule != nil {
		return rule
	}
	if rule := r.labelled[labelKey{namespace: object.GetNamespace(), policy: key.policy}]; rule != nil && !key.classic {
		return rule
	}
	kind := api.GeneratingPolicyKind
	if key.classic && key.namespace == "" {
		kind = api.ClusterPolicyKind
	} else if key.classic {
		kind = api.PolicyKind
	}
	return r.rule(catalog.RuleName{Policy: catalog.ID{Kind: kind.Name, Namespace: key.namespace, Name: key.policy}, Rule: key.rule})
}
