package catalog

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"
	"time"
	"unique"

	"go.uber.org/zap"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/policy"
	"github.com/understudy/understudy/pkg/policy/celpolicy"
	"github.com/understudy/understudy/pkg/policy/classic"
	"github.com/understudy/understudy/pkg/queue"
	"github.com/understudy/understudy/pkg/world"
)

// Controllers says which kinds of work this process does.
type Controllers struct{ Generate, Mutate, Cleanup bool }

// PolicyKinds lists the policy kinds that the controllers need.
func (c Controllers) PolicyKinds() []api.Kind {
	var kinds []api.Kind
	if c.Generate || c.Mutate {
		kinds = append(kinds, api.ClusterPolicyKind, api.PolicyKind)
	}
	if c.Generate {
		kinds = append(kinds, api.GeneratingPolicyKind, api.NamespacedGeneratingPolicyKind)
	}
	if c.Mutate {
		kinds = append(kinds, api.MutatingPolicyKind, api.NamespacedMutatingPolicyKind)
	}
	if c.Cleanup {
		kinds = append(kinds, api.ClusterCleanupPolicyKind, api.CleanupPolicyKind, api.DeletingPolicyKind, api.NamespacedDeletingPolicyKind)
	}
	return kinds
}

var policyKinds = Controllers{true, true, true}.PolicyKinds()

// KindNamed finds a policy kind.
func KindNamed(name string) (api.Kind, bool) {
	for _, kind := range policyKinds {
		if kind.Name == name {
			return kind, true
		}
	}
	return api.Kind{}, false
}

// ID names a policy.
type ID struct {
	Kind      string
	Namespace string
	Name      string
}

// ParseID reads a policy's kind and its Key.
func ParseID(kind, key string) ID {
	if namespace, name, found := strings.Cut(key, "/"); found {
		return ID{kind, namespace, name}
	}
	return ID{Kind: kind, Name: key}
}

// Key is "name", or "namespace/name", as Kyverno spells a policy.
func (id ID) Key() string { return strings.TrimPrefix(id.Namespace+"/"+id.Name, "/") }

func (id ID) String() string { return id.Kind + " " + id.Key() }

// RuleName names a rule. The CEL kinds and the scheduled ones have one rule, with no name.
type RuleName struct {
	Policy ID
	Rule   string
}

func (n RuleName) String() string {
	if n.Rule == "" {
		return n.Policy.String()
	}
	return n.Policy.String() + ", rule " + n.Rule
}

// RuleID is a RuleName that is cheap to store and compare.
type RuleID = unique.Handle[RuleName]

// Policy is one version of a policy, compiled. It is immutable.
type Policy struct {
	ID   ID
	Kind api.Kind
	// Meta is as it was when the spec, the labels or the annotations last changed.
	Meta   metav1.ObjectMeta
	Paused bool
	// Changed is when that was.
	Changed cluster.Moment
	// Background is spec.background, which only reports and metrics mention.
	Background bool
	// Compiled is empty if Err is set.
	Compiled policy.Rules
	Err      error
	Rules    []*Rule
	// Proposed marks a policy that is not in the cluster, in a dry run.
	Proposed bool

	// generated is status.generated, the one part of a status that changes what a policy does.
	generated bool
}

// Rule is a generate or a mutate rule of a Policy.
type Rule struct {
	*policy.Rule
	ID       RuleID
	Policy   *Policy
	Generate *policy.GenerateRule
	Mutate   *policy.MutateRule
	// Idle is why the rule must do nothing now, if it must.
	Idle error

	mu       sync.Mutex
	served   *cluster.Served
	triggers []world.Resource
	missing  error
}

// ErrPaused is why the rules of a paused policy are idle.
var ErrPaused = errors.New("the policy is marked " + api.PausedMark)

// TriggerResources lists the resources whose objects can fire the rule. The error names kinds that
// the cluster lacks.
func (r *Rule) TriggerResources(served *cluster.Served) ([]world.Resource, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.served != served {
		r.served = served
		r.triggers, r.missing = r.Match.Resources(served.Resources)
	}
	return r.triggers, r.missing
}

// TriggerResource finds the version in which the rule sees a kind.
func (r *Rule) TriggerResource(served *cluster.Served, kind schema.GroupKind) (world.Resource, bool) {
	resources, _ := r.TriggerResources(served)
	for _, resource := range resources {
		if resource.GroupKind() == kind {
			return resource, true
		}
	}
	return world.Resource{}, false
}

// Rule finds a rule by name.
func (p *Policy) Rule(name string) *Rule {
	for _, rule := range p.Rules {
		if rule.Name == name {
			return rule
		}
	}
	return nil
}

// WholeRule is the RuleID that stands for the policy as a whole.
func (p *Policy) WholeRule() RuleID { return unique.Make(RuleName{Policy: p.ID}) }

// Classic is whether the policy is of the kyverno.io group.
func (p *Policy) Classic() bool { return p.Kind.Group == api.ClassicGroup }

// Created is when the policy was made.
func (p *Policy) Created() time.Time { return p.Meta.CreationTimestamp.Time }

// Compile compiles a policy of any kind.
func Compile(kind api.Kind, object *unstructured.Unstructured, options policy.Options, log *zap.Logger) (rules *policy.Rules, err error) {
	var compiler policy.Compiler = celpolicy.Compile
	if kind.Group == api.ClassicGroup {
		compiler = classic.Compile
	}
	err = queue.Guard(log, func() error {
		rules, err = compiler(object, options)
		return err
	})
	return rules, err
}

func (c *Catalog) compile(kind api.Kind, object *unstructured.Unstructured) *Policy {
	shrunk := cluster.Shrink(object, false)
	p := &Policy{
		ID: ID{kind.Name, object.GetNamespace(), object.GetName()}, Kind: kind, Meta: shrunk.ObjectMeta, Changed: shrunk.Changed,
		Paused: api.Marked(object, api.PausedMark), generated: isGenerated(object),
	}
	background, found, _ := unstructured.NestedBool(object.Object, "spec", "background")
	p.Background = background || !found
	compiled, err := Compile(kind, object, c.config.Options, c.log)
	if err != nil {
		p.Err = err
		return p
	}
	p.Compiled = *compiled
	add := func(common *policy.Rule, rule *Rule) {
		rule.Rule, rule.Policy, rule.ID = common, p, unique.Make(RuleName{p.ID, common.Name})
		switch {
		case p.Paused:
			rule.Idle = ErrPaused
		case c.config.Standalone && common.NeedsAdmission != "":
			rule.Idle = fmt.Errorf("the rule needs an admission controller: it %s", common.NeedsAdmission)
		}
		p.Rules = append(p.Rules, rule)
	}
	for _, rule := range compiled.Generate {
		if c.config.Controllers.Generate {
			add(&rule.Rule, &Rule{Generate: rule})
		}
	}
	for _, rule := range compiled.Mutate {
		if c.config.Controllers.Mutate {
			add(&rule.Rule, &Rule{Mutate: rule})
		}
	}
	return p
}

func isGenerated(object *unstructured.Unstructured) bool {
	generated, _, _ := unstructured.NestedBool(object.Object, "status", "generated")
	return generated
}

// describes is whether the policy was compiled from an object that would compile to the same.
func (p *Policy) describes(object *unstructured.Unstructured) bool {
	return p.Meta.UID == object.GetUID() && p.Meta.Generation == object.GetGeneration() && p.generated == isGenerated(object) &&
		maps.Equal(p.Meta.Labels, object.GetLabels()) && maps.Equal(p.Meta.Annotations, object.GetAnnotations())
}
