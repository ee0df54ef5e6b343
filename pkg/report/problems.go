package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unique"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"

	"github.com/understudy/understudy/pkg/catalog"
	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/state"
	"github.com/understudy/understudy/pkg/work"
)

const (
	// A rule gets warningBurst Warnings at once, and then one every warningInterval.
	warningBurst    = 10
	warningInterval = 10 * time.Second
	// repeatInterval is how often an unchanged failure is told again. Events last an hour by default.
	repeatInterval = 20 * time.Minute
	// noticeLife is how long a trigger's problem shows if nothing runs into it again.
	noticeLife = 2 * time.Hour
	// seriesLinger is how long the counters of a deleted policy can still be scraped.
	seriesLinger = 2 * time.Minute
)

// failures are one rule's.
type failures struct {
	problems map[subject]*Problem
	warnings *rate.Limiter
}

// subject is a trigger or, for a problem of the rule itself, a topic.
type subject struct {
	trigger cluster.Ref
	topic   string
}

// Problem is one thing that is wrong now.
type Problem struct {
	Rule    catalog.RuleID
	Trigger cluster.Ref
	Since   time.Time
	message unique.Handle[string]
	// seenAt is when it last happened, and toldAt when a Warning last said so.
	seenAt, toldAt time.Time
	// retried is false for a notice, which no later run need clear.
	retried bool
}

// Message is the cause.
func (p Problem) Message() string { return p.message.Value() }

// Observe hears how a unit's run ended.
func (r *Reporter) Observe(unit work.Unit, err error) {
	if err != nil {
		r.Count(unit.Rule, Failed)
	}
	r.note(unit.Rule, subject{trigger: unit.Trigger}, err)
}

// Problem sets or, with nil, clears what is wrong with a rule apart from any trigger.
func (r *Reporter) Problem(id catalog.RuleID, topic string, err error) {
	r.note(id, subject{topic: topic}, err)
}

// Tell warns once of something that no later run could put right.
func (r *Reporter) Tell(id catalog.RuleID, err error) {
	r.Count(id, Failed)
	r.warn(Problem{Rule: id, message: unique.Make(Brief(err))})
}

func (r *Reporter) note(id catalog.RuleID, about subject, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	rule, name := r.failing[id], id.Value()
	if rule == nil && err == nil {
		return
	}
	if rule == nil {
		rule = &failures{problems: map[subject]*Problem{}, warnings: rate.NewLimiter(rate.Every(warningInterval), warningBurst)}
		r.failing[id] = rule
	}
	defer func() {
		r.metrics.RuleFailing.WithLabelValues(name.Policy.Key(), name.Rule).Set(float64(len(rule.problems)))
	}()
	if err == nil {
		delete(rule.problems, about)
		return
	}
	problem := rule.problems[about]
	if problem == nil {
		problem = &Problem{Rule: id, Trigger: about.trigger, Since: time.Now()}
		rule.problems[about] = problem
	}
	problem.seenAt, problem.retried = time.Now(), !work.IsNotice(err)
	if message := unique.Make(Brief(err)); message != problem.message {
		problem.message, problem.toldAt = message, time.Time{}
	}
	if time.Since(problem.toldAt) > repeatInterval && rule.warnings.Allow() {
		problem.toldAt = time.Now()
		r.warn(*problem)
	}
}

// Brief is an error's text on one line, cut to what an event can hold.
func Brief(err error) string { return cut(strings.ReplaceAll(err.Error(), "\n", "; ")) }

// Describe names the policy, the rule and the cause, as Kyverno's events do.
func Describe(name catalog.RuleName, cause string) string {
	return fmt.Sprintf("policy %s error: %s", strings.TrimSuffix(name.Policy.Name+"/"+name.Rule, "/"), cause)
}

func (r *Reporter) warn(problem Problem) {
	name := problem.Rule.Value()
	fields := []zap.Field{zap.Stringer("policy", name.Policy), zap.String("rule", name.Rule), zap.String("error", problem.Message())}
	warning := event{source: generateSource, kind: corev1.EventTypeWarning, reason: "PolicyError", action: noAction, note: Describe(name, problem.Message())}
	if trigger := problem.Trigger; !trigger.IsZero() {
		fields = append(fields, zap.Stringer("trigger", trigger))
		warning.related = &corev1.ObjectReference{Kind: trigger.Kind().Kind, Namespace: trigger.Namespace, Name: trigger.Name}
	}
	r.log.Warn("a rule is failing", fields...)
	p, rule := r.config.Catalog.Rule(problem.Rule)
	switch {
	case p == nil:
		return
	case p.Compiled.Delete != nil:
		warning.source = cleanupSource
	case rule != nil && rule.Mutate != nil:
		warning.source = mutateSource
	}
	warning.regarding = referenceTo(p)
	r.send(warning)
}

// forget drops the problems and series of a policy's rules that have gone.
func (r *Reporter) forget(id catalog.ID, stays func(rule string) bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for rule := range r.failing {
		if name := rule.Value(); name.Policy == id && !stays(name.Rule) {
			delete(r.failing, rule)
			r.metrics.RuleFailing.DeleteLabelValues(id.Key(), name.Rule)
		}
	}
	time.AfterFunc(seriesLinger, func() {
		if r.config.Catalog.Policy(id) == nil {
			r.metrics.Outcomes.DeletePartialMatch(prometheus.Labels{"policy": id.Key()})
			r.metrics.Kyverno.Forget(id.Namespace, id.Name)
		}
	})
}

// Problems lists what is wrong now.
func (r *Reporter) Problems() []Problem {
	r.mu.Lock()
	defer r.mu.Unlock()
	var problems []Problem
	for _, rule := range r.failing {
		for _, problem := range rule.problems {
			problems = append(problems, *problem)
		}
	}
	return problems
}

// expire drops the problems that nothing else would, among them those of a run that ended after its rule
// had gone. The caller holds the lock.
func (r *Reporter) expire(id catalog.RuleID, rule *failures) {
	name := id.Value()
	p, current := r.config.Catalog.Rule(id)
	gone := p == nil || current == nil && p.Err == nil && id != p.WholeRule()
	maps.DeleteFunc(rule.problems, func(about subject, problem *Problem) bool {
		return gone && !problem.retried || !about.trigger.IsZero() && time.Since(problem.seenAt) > noticeLife
	})
	if gone && len(rule.problems) == 0 {
		delete(r.failing, id)
		r.metrics.RuleFailing.DeleteLabelValues(name.Policy.Key(), name.Rule)
		return
	}
	r.metrics.RuleFailing.WithLabelValues(name.Policy.Key(), name.Rule).Set(float64(len(rule.problems)))
}

// Summarize adds each rule's failures to the state, where `background status` reads them.
func (r *Reporter) Summarize(snapshot *state.Snapshot) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for id, rule := range r.failing {
		if r.expire(id, rule); len(rule.problems) == 0 {
			continue
		}
		health := &snapshot.Rule(id.Value()).Health
		counts, examples := map[string]int{}, map[string]string{}
		for _, problem := range rule.problems {
			health.Began(problem.Since)
			// Causes that differ only in the trigger that they name are the same cause.
			message := problem.Message()
			cause := message
			for _, part := range []string{problem.Trigger.Name, problem.Trigger.Namespace} {
				if part != "" {
					cause = strings.ReplaceAll(cause, part, "")
				}
			}
			if counts[cause]++; examples[cause] == "" || message < examples[cause] {
				examples[cause] = message
			}
		}
		commonest := slices.MaxFunc(slices.Collect(maps.Keys(counts)), func(a, b string) int {
			return cmp.Or(cmp.Compare(counts[a], counts[b]), cmp.Compare(b, a))
		})
		health.Failing, health.Cause = len(rule.problems), examples[commonest]
	}
}
