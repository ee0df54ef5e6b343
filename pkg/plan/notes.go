package plan

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"go.uber.org/zap/zapcore"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/catalog"
	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/generate"
	"github.com/understudy/understudy/pkg/manifest"
	"github.com/understudy/understudy/pkg/report"
)

// namedKinds is how many of the kinds that cannot be listed a note names.
const namedKinds = 5

// notes collects a plan's notes. It is also the engine's log, whose warnings become notes.
type notes struct {
	withTTLs bool

	mu    sync.Mutex
	texts sets.Set[string]
}

func (n *notes) addf(format string, args ...any) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.texts.Insert(fmt.Sprintf(format, args...))
}

func (n *notes) all() sets.Set[string] {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.texts.Clone()
}

func (*notes) Enabled(level zapcore.Level) bool    { return level >= zapcore.WarnLevel }
func (n *notes) With([]zapcore.Field) zapcore.Core { return n }
func (*notes) Sync() error                         { return nil }

func (n *notes) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if !n.Enabled(entry.Level) {
		return checked
	}
	return checked.AddCore(entry, n)
}

func (n *notes) Write(entry zapcore.Entry, fields []zapcore.Field) error {
	values := zapcore.NewMapObjectEncoder()
	for _, field := range fields {
		field.AddTo(values)
	}
	// A warning about a policy is among the problems, and one about an object is about its TTL.
	if values.Fields["policy"] != nil || values.Fields["object"] != nil && !n.withTTLs {
		return nil
	}
	parts := []any{values.Fields["object"], values.Fields["name"], strings.TrimSuffix(entry.Message, "; retrying"), values.Fields["error"]}
	parts = slices.DeleteFunc(parts, func(part any) bool { return part == nil })
	n.addf(strings.Repeat("%s: ", len(parts)-1)+"%s", parts...)
	return nil
}

// noteIgnored says why a policy or an exception in a file would have no effect under the flags.
func (p *Planner) noteIgnored(file manifest.Policy) {
	config := p.config.Engine
	where := config.ExceptionNamespace
	switch {
	case file.Kind.Name != api.PolicyExceptionKind.Name:
		if !slices.Contains(config.Controllers.PolicyKinds(), file.Kind) {
			p.notes.addf("%s is left out by --controllers", file)
		}
	case !config.Exceptions:
		p.notes.addf("%s has no effect without --enablePolicyException", file)
	case where != "*" && where != file.Object.GetNamespace() && (where != "" || file.Kind.Group == api.ClassicGroup):
		p.notes.addf("%s has no effect unless --exceptionNamespace is its namespace, or *", file)
	}
}

// noteRules says why a policy does less than its author may expect.
func (p *Planner) noteRules(policies []*catalog.Policy) {
	for _, one := range policies {
		if one.Err != nil {
			continue
		}
		if why := report.Unready(one); why != "" && p.config.Engine.Standalone {
			p.notes.addf("%s: %s", one.ID, why)
		}
		if one.Paused {
			p.notes.addf("%s does nothing: %s", one.ID, catalog.ErrPaused)
		}
		if compiled := one.Compiled; one.Proposed && len(compiled.Generate)+len(compiled.Mutate) == 0 && compiled.Delete == nil {
			p.notes.addf("%s has no background rule", one.ID)
		}
		for _, rule := range one.Rules {
			if one.Proposed && rule.Idle == nil && !rule.OnExisting {
				p.notes.addf("%s is not run for existing triggers: it fires as they are created or changed", rule.ID.Value())
			}
		}
	}
}

// noteBlindSpots says what the plan could not take in.
func (p *Planner) noteBlindSpots(ctx context.Context, plan *Plan) {
	if slices.ContainsFunc(plan.drafts, func(d namedDraft) bool { return d.hasDiff() && d.after == nil }) {
		p.notes.addf("the changed objects come to more than %d MiB, so some have no diff", bodyBudget>>20)
	}
	if p.scope != nil {
		return
	}
	requests := cluster.Query{Resource: cluster.ResourceOf(api.UpdateRequestKind), Namespace: p.config.Engine.Settings.Namespace}
	if position, _ := p.client.Position(ctx, requests); position.Count > 0 {
		p.notes.addf("the work of the stored UpdateRequests (%d) is not included", position.Count)
	}
	rights, err := p.client.Rights(ctx)
	if err != nil {
		return // The engine has asked the same, and had an answer.
	}
	var hidden []string
	for _, resource := range p.client.Served().Resources {
		if generate.MayHoldTargets(resource) {
			if allowed, _ := rights.Allow(ctx, resource, "list"); !allowed {
				hidden = append(hidden, resource.String())
			}
		}
	}
	if more := len(hidden) - namedKinds; more > 0 {
		hidden = append(hidden[:namedKinds], fmt.Sprintf("and %d more", more))
	}
	if len(hidden) > 0 {
		p.notes.addf("targets and TTLs were not looked for in the kinds that you may not list: %s", strings.Join(hidden, ", "))
	}
}
