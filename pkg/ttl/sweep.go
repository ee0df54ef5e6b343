package ttl

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/utils/ptr"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/catalog"
	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/lookup"
	"github.com/understudy/understudy/pkg/metrics"
	"github.com/understudy/understudy/pkg/policy"
	"github.com/understudy/understudy/pkg/queue"
	"github.com/understudy/understudy/pkg/report"
	"github.com/understudy/understudy/pkg/work"
	"github.com/understudy/understudy/pkg/world"
)

var errOutdated = errors.New("the policy has changed")

// sweep is one run of one scheduled policy.
type sweep struct {
	*Scheduler
	policy *catalog.Policy
	rule   *policy.DeleteRule
	began  time.Time
}

func (s *sweep) run(ctx context.Context) error {
	s.began = time.Now()
	resources, missing := s.rule.Match.Resources(s.Client.Served().Resources)
	if missing != nil && s.Client.Rediscover(ctx, time.Second) == nil {
		resources, missing = s.rule.Match.Resources(s.Client.Served().Resources)
	}
	exceptions, err := s.Catalog.Exceptions(s.policy.ID)
	if err = errors.Join(err, s.Settings.Refused()); err != nil {
		return err
	}
	tasks := s.Helpers.FanOut()
	tasks.Note(work.Notice(missing))
	for _, resource := range resources {
		if !resource.Supports("list", "delete") || s.policy.ID.Namespace != "" && !resource.Namespaced {
			continue
		}
		query := cluster.Query{Resource: resource, Namespace: s.policy.ID.Namespace, Bodies: s.rule.Reads.Any(policy.Body) || len(exceptions) > 0}
		if s.rule.Labels != nil {
			query.Labels = s.rule.Labels.String()
		}
		_, err := s.Client.List(ctx, query, func(candidate metav1.Object) error {
			if s.rule.Match.MayMatch(resource, candidate) {
				tasks.Go(func() error { return s.count(resource, candidate, s.decide(ctx, query, candidate)) })
			}
			return ctx.Err()
		})
		if err != nil {
			if err = s.count(resource, &metav1.ObjectMeta{}, fmt.Errorf("listing %s: %w", resource, err)); apierrors.IsForbidden(err) {
				err = work.Notice(err)
			}
			tasks.Note(err)
		}
	}
	return tasks.Wait()
}

// decide deletes the version of a candidate that the rule condemns. A newer one is judged anew.
func (s *sweep) decide(ctx context.Context, query cluster.Query, candidate metav1.Object) error {
	resource := query.Resource
	ref := cluster.RefTo(resource.GroupKind(), candidate)
	for range maxConflicts {
		if condemned, err := s.condemns(ctx, resource, candidate); err != nil {
			return fmt.Errorf("%s is spared: %w", ref, err)
		} else if !condemned {
			return nil
		}
		if current, err := s.Catalog.Confirm(ctx, s.policy.ID, s.policy); err != nil {
			return err
		} else if !current {
			return errOutdated
		}
		err := s.Client.Delete(ctx, cluster.Deletion{
			Resource: resource, Namespace: ref.Namespace, Name: ref.Name, UID: candidate.GetUID(), Version: candidate.GetResourceVersion(),
			Kept: api.Marked(candidate, api.KeepMark), Propagation: s.rule.Propagation,
			Cause: cluster.Cause{Kind: s.policy.ID.Kind, Policy: s.policy.ID.Key(), Reason: "selected by a scheduled run"},
		})
		switch {
		case err == nil:
			s.record(metrics.CleanupDeleted, metrics.DeletingDeleted, resource, ref.Namespace)
			s.Reporter.CleanedUp(s.policy, resource.GVK(), candidate)
			return nil
		case errors.Is(err, cluster.ErrKept), cluster.IsAbsent(err):
			s.Reporter.Count(s.policy.WholeRule(), report.Skipped)
			return nil
		case !apierrors.IsConflict(err):
			return fmt.Errorf("failed to clean up the target resource %s/%s/%s: %w", resource.Kind, ref.Namespace, ref.Name, err)
		}
		query.Namespace, query.Name = ref.Namespace, ref.Name
		if candidate, err = s.Client.Reread(ctx, query); candidate == nil {
			return err
		}
	}
	return fmt.Errorf("%s keeps changing", ref)
}

func (s *sweep) condemns(ctx context.Context, resource world.Resource, candidate metav1.Object) (bool, error) {
	namespace, name := candidate.GetNamespace(), candidate.GetName()
	protected := s.ProtectManaged && candidate.GetLabels()[api.ManagedByLabel] == api.ManagedByValue
	if protected || candidate.GetDeletionTimestamp() != nil || s.Settings.Current().Filters.Cover(resource, namespace, name) {
		return false, nil
	}
	exceptions, err := s.Catalog.Exceptions(s.policy.ID)
	if err != nil {
		return false, err
	}
	reader := s.Lookup.Reader(lookup.Options{Namespace: s.policy.ID.Namespace, NotBefore: s.began})
	in := policy.Input{Occasion: policy.Existing, Resource: resource, Request: policy.Request{Name: name, Namespace: namespace}, Exceptions: exceptions, World: reader}
	if resource.IsNamespace() {
		in.Request.Namespace = name
	}
	candidate.SetManagedFields(nil)
	switch candidate := candidate.(type) {
	case *unstructured.Unstructured:
		in.Object = candidate
	case *metav1.PartialObjectMetadata:
		in.Object = (&cluster.Object{ObjectMeta: candidate.ObjectMeta}).Expand(resource, false)
	}
	reader.Conceal(in.Object)
	condemned, err := s.rule.Condemns(ctx, in)
	if failure := reader.Failure(); err == nil && condemned && failure != nil {
		err = fmt.Errorf("a default stood in for a read that failed: %w", failure)
	} else if err != nil && failure == nil {
		err = queue.Stuck(err)
	}
	return condemned && err == nil, reader.Redact(err)
}

func (s *sweep) count(resource world.Resource, candidate metav1.Object, err error) error {
	if err != nil && !errors.Is(err, errOutdated) {
		s.record(metrics.CleanupErrors, metrics.DeletingErrors, resource, candidate.GetNamespace())
	}
	return err
}

func (s *sweep) record(classic, cel metrics.Name, resource world.Resource, namespace string) {
	name, what := cel, resource.Plural
	if s.policy.Classic() {
		name, what = classic, resource.Kind
	}
	id := s.policy.ID
	s.metrics.Kyverno.Record(name, namespace, 1, id.Kind, id.Namespace, id.Name, string(ptr.Deref(s.rule.Propagation, "")), what)
}
