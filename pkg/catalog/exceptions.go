package catalog

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/policy"
	"github.com/understudy/understudy/pkg/policy/celpolicy"
	"github.com/understudy/understudy/pkg/policy/classic"
	"github.com/understudy/understudy/pkg/queue"
)

type exceptionID struct {
	group string
	key   types.NamespacedName
}

// CompileException compiles an exception of either kind.
func CompileException(kind api.Kind, object *unstructured.Unstructured, log *zap.Logger) (exception policy.Exception, err error) {
	compile := celpolicy.CompileException
	if kind.Group == api.ClassicGroup {
		compile = classic.CompileException
	}
	err = queue.Guard(log, func() error {
		exception, err = compile(object)
		return err
	})
	return exception, err
}

func (c *Catalog) startExceptions(ctx context.Context) error {
	if !c.config.Exceptions {
		return nil
	}
	namespace := c.config.ExceptionNamespace
	kinds := []api.Kind{api.CELPolicyExceptionKind}
	// Kyverno reads classic exceptions only if it is told where, and CEL ones everywhere by default.
	if namespace != "" && (c.config.Controllers.Generate || c.config.Controllers.Mutate) {
		kinds = append(kinds, api.PolicyExceptionKind)
	}
	if namespace == "*" {
		namespace = ""
	}
	for _, kind := range kinds {
		proposed := sets.New[types.NamespacedName]()
		for _, object := range c.proposed(kind) {
			if key := (types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}); namespace == "" || namespace == key.Namespace {
				proposed.Insert(key)
				c.observeException(ctx, kind, key, object)
			}
		}
		feed := c.follow(ctx, kind, namespace, func(key types.NamespacedName, object *unstructured.Unstructured) {
			if !proposed.Has(key) {
				c.observeException(ctx, kind, key, object)
			}
		})
		c.exceptionFeeds[kind.Group] = feed
		feed.Await(ctx)
		if err := wait.PollUntilContextCancel(ctx, cluster.RetryInterval, true, func(context.Context) (bool, error) {
			err := feed.Err()
			return err == nil || cluster.IsUnserved(err) || apierrors.IsForbidden(err), nil
		}); err != nil {
			return err
		}
	}
	return nil
}

func (c *Catalog) observeException(ctx context.Context, kind api.Kind, key types.NamespacedName, object *unstructured.Unstructured) {
	var after policy.Exception
	if object != nil {
		var err error
		if after, err = CompileException(kind, object, c.log); err != nil {
			c.log.Error("a PolicyException is broken; the policies that it names do nothing until it is mended", zap.Stringer("name", key), zap.Error(err))
			after = broken(key, object, err)
		}
	}
	id := exceptionID{kind.Group, key}
	c.mu.Lock()
	before := c.exceptions[id]
	if c.exceptions[id] = after; after == nil {
		delete(c.exceptions, id)
	}
	clear(c.covering)
	c.mu.Unlock()
	c.announceExceptions(before, after)
	if expiring, ok := after.(interface{ ExpiresAt() time.Time }); ok && time.Until(expiring.ExpiresAt()) > 0 {
		time.AfterFunc(time.Until(expiring.ExpiresAt())+time.Millisecond, func() {
			if ctx.Err() == nil {
				c.announceExceptions(after)
			}
		})
	}
}

func (c *Catalog) announceExceptions(changed ...policy.Exception) {
	c.changing.Lock()
	defer c.changing.Unlock()
	for _, p := range c.Policies() {
		if !slices.ContainsFunc(changed, func(e policy.Exception) bool { return e != nil && e.Covers(p.ID.Kind, p.ID.Namespace, p.ID.Name) }) {
			continue
		}
		for _, listener := range c.listeners {
			if listener.Exceptions != nil {
				listener.Exceptions(p)
			}
		}
	}
}

// Exceptions lists, in a stable order, the exceptions that name a policy. It is an error if one of
// them is broken, or if they may not be read: nobody can then tell what they were meant to spare.
func (c *Catalog) Exceptions(id ID) ([]policy.Exception, error) {
	kind, _ := KindNamed(id.Kind)
	if feed := c.exceptionFeeds[kind.Group]; feed != nil && apierrors.IsForbidden(feed.Err()) && c.client.Served().Has(feed.Kind()) {
		return nil, fmt.Errorf("reading PolicyExceptions: %w", feed.Err())
	}
	c.mu.RLock()
	covering, found := c.covering[id]
	found = found || len(c.exceptions) == 0
	c.mu.RUnlock()
	if !found {
		c.mu.Lock()
		for _, name := range slices.SortedFunc(maps.Keys(c.exceptions), func(a, b exceptionID) int { return cmp.Compare(a.key.String(), b.key.String()) }) {
			if exception := c.exceptions[name]; exception.Covers(id.Kind, id.Namespace, id.Name) {
				covering = append(covering, exception)
			}
		}
		c.covering[id] = covering
		c.mu.Unlock()
	}
	for _, exception := range covering {
		if failed, ok := exception.(*brokenException); ok {
			return nil, queue.Stuck(failed.err)
		}
	}
	return covering, nil
}

// Needs is what has to be at hand to run a rule: what it and its exceptions read and, under
// `applyRules: One`, what the rules before it do.
func (c *Catalog) Needs(rule *Rule) policy.Reads {
	exceptions, _ := c.Exceptions(rule.Policy.ID) // With an error, the rule does not run.
	needs := rule.ReadsWith(exceptions)
	if len(exceptions) > 0 {
		needs |= policy.Body
	}
	if rule.Exclusive {
		for _, earlier := range rule.Policy.Rules[:slices.Index(rule.Policy.Rules, rule)] {
			needs |= earlier.ReadsWith(exceptions)
		}
	}
	return needs
}

// brokenException stands in for one that does not compile, and covers the policies that it names.
type brokenException struct {
	namespace string
	// policies has classic keys with no kind, and CEL references with one.
	policies []ID
	err      error
}

func broken(key types.NamespacedName, object *unstructured.Unstructured, err error) *brokenException {
	b := &brokenException{namespace: key.Namespace, err: fmt.Errorf("PolicyException %s: %w", key, err)}
	for field, nameField := range map[string]string{"exceptions": "policyName", "policyRefs": "name"} {
		items, _, _ := unstructured.NestedSlice(object.Object, "spec", field)
		for _, item := range items {
			fields, _ := item.(map[string]any)
			kind, _ := fields["kind"].(string)
			name, _ := fields[nameField].(string)
			b.policies = append(b.policies, ParseID(kind, name))
		}
	}
	return b
}

func (b *brokenException) Covers(kind, namespace, name string) bool {
	if kind == api.ClusterPolicyKind.Name || kind == api.PolicyKind.Name {
		return slices.Contains(b.policies, ID{Namespace: namespace, Name: name})
	}
	return slices.Contains(b.policies, ID{Kind: kind, Name: name}) && (namespace == "" || namespace == b.namespace)
}

func (*brokenException) Reads(*policy.Rule) policy.Reads { return 0 }
