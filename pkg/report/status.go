package report

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/catalog"
	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/metrics"
	"github.com/understudy/understudy/pkg/queue"
)

const lastRunField = "lastExecutionTime"

// Statuses writes policies' status: when a scheduled one last ran and, with no Kyverno to do so,
// whether each is ready.
type Statuses struct {
	client    *cluster.Client
	readiness bool
	log       *zap.Logger
	queue     *queue.Queue[catalog.ID]

	mu    sync.Mutex
	known map[catalog.ID]policyStatus
}

type policyStatus struct {
	policy  *catalog.Policy
	version string
	stored  map[string]any
	lastRun time.Time
}

// NewStatuses follows a catalog, which must not have started yet.
func NewStatuses(client *cluster.Client, policies *catalog.Catalog, readiness bool, log *zap.Logger, m *metrics.Metrics) *Statuses {
	s := &Statuses{client: client, readiness: readiness, log: log, known: map[catalog.ID]policyStatus{}}
	s.queue = queue.New(queue.Config[catalog.ID]{Name: "status", Workers: 4, Group: func(id catalog.ID) string { return id.Kind }, Handle: s.write}, log, m)
	policies.Listen(catalog.Listener{Object: s.observe, Policy: func(before, after *catalog.Policy) {
		if after == nil {
			s.mu.Lock()
			defer s.mu.Unlock()
			delete(s.known, before.ID)
		}
	}})
	return s
}

// Run writes until ctx ends.
func (s *Statuses) Run(ctx context.Context) { s.queue.Run(ctx) }

func (s *Statuses) observe(p *catalog.Policy, object *unstructured.Unstructured) {
	if !s.readiness && p.Compiled.Delete == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	next := policyStatus{policy: p, version: object.GetResourceVersion()}
	next.stored, _ = object.Object["status"].(map[string]any)
	text, _ := next.stored[lastRunField].(string)
	next.lastRun, _ = time.Parse(time.RFC3339, text) // It is zero for a policy that has never run.
	if known := s.known[p.ID]; known.policy != nil && known.policy.Meta.UID == p.Meta.UID && known.lastRun.After(next.lastRun) {
		next.lastRun = known.lastRun
	}
	s.known[p.ID] = next
	s.queue.Add(p.ID, queue.Live)
}

// LastRun is when a scheduled policy last ran, or zero.
func (s *Statuses) LastRun(id catalog.ID) time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.known[id].lastRun
}

// Executed stores when a scheduled policy ran.
func (s *Statuses) Executed(id catalog.ID, uid types.UID, at time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if known := s.known[id]; known.policy != nil && known.policy.Meta.UID == uid {
		known.lastRun = at
		s.known[id] = known
		s.queue.Add(id, queue.Live)
	}
}

func (s *Statuses) write(ctx context.Context, id catalog.ID) error {
	s.mu.Lock()
	known := s.known[id]
	s.mu.Unlock()
	p := known.policy
	if p == nil {
		return nil
	}
	status := map[string]any{}
	maps.Copy(status, known.stored)
	if !known.lastRun.IsZero() {
		status[lastRunField] = known.lastRun.UTC().Format(time.RFC3339)
	}
	if s.readiness {
		setReadiness(p, status)
	}
	if equality.Semantic.DeepEqual(status, known.stored) {
		return nil
	}
	// An update, because Kyverno's cleanup account may not patch. The API server takes only the status.
	object := &unstructured.Unstructured{Object: map[string]any{"status": status}}
	object.SetGroupVersionKind(p.Kind.GVK())
	object.SetName(id.Name)
	object.SetResourceVersion(known.version)
	object.SetNamespace(id.Namespace)
	_, err := s.client.Bookkeep(ctx, cluster.Update, cluster.StatusOf(p.Kind), object)
	if err == nil || cluster.IsStale(err) || cluster.IsAbsent(err) {
		return nil // The watch brings the newer version, and with it another try.
	}
	s.log.Warn("cannot write a policy's status", zap.Stringer("policy", id), zap.Error(err))
	return err
}

// Unready is why a policy cannot do all that it says without an admission controller, or empty.
func Unready(p *catalog.Policy) string {
	if p.Err != nil {
		return Brief(p.Err)
	}
	reasons := append([]string{}, p.Compiled.AdmissionOnly...)
	for _, rule := range p.Rules {
		if rule.NeedsAdmission == "" {
			continue
		}
		who := "the policy"
		if rule.Name != "" {
			who = fmt.Sprintf("rule %q", rule.Name)
		}
		reasons = append(reasons, who+" "+rule.NeedsAdmission)
	}
	if len(reasons) == 0 {
		return ""
	}
	return cut("not enforced, for want of an admission controller: " + strings.Join(reasons, "; "))
}

type readiness struct {
	Conditions []metav1.Condition `json:"conditions"`
}

func setReadiness(p *catalog.Policy, status map[string]any) {
	ready := metav1.Condition{Type: "Ready", Status: metav1.ConditionTrue, Reason: "Succeeded", Message: "Ready", ObservedGeneration: p.Meta.Generation}
	if why := Unready(p); why != "" {
		ready.Status, ready.Reason, ready.Message = metav1.ConditionFalse, "Failed", why
	} else if p.Paused {
		ready.Message = catalog.ErrPaused.Error()
	}
	var stored readiness
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(status, &stored) // Conditions that cannot be read are replaced.
	if nested, _ := status["conditionStatus"].(map[string]any); nested != nil {
		_ = runtime.DefaultUnstructuredConverter.FromUnstructured(nested, &stored)
	}
	next := readiness{}
	if previous := meta.FindStatusCondition(stored.Conditions, ready.Type); previous != nil {
		next.Conditions = append(next.Conditions, *previous)
	}
	meta.SetStatusCondition(&next.Conditions, ready)
	fields, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(&next) // Conditions always convert.
	switch p.Kind {
	case api.ClusterPolicyKind, api.PolicyKind:
		status["ready"] = ready.Status == metav1.ConditionTrue
		status["rulecount"], _ = runtime.DefaultUnstructuredConverter.ToUnstructured(&p.Compiled.Count)
		fallthrough
	case api.ClusterCleanupPolicyKind, api.CleanupPolicyKind:
		maps.Copy(status, fields)
	default:
		fields["ready"], fields["message"] = ready.Status == metav1.ConditionTrue, ready.Message
		status["conditionStatus"] = fields
	}
}
