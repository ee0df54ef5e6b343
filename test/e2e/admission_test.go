package e2e

import (
	"cmp"
	"encoding/json"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"sync/atomic"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/test/harness"
)

// admit stands in for Kyverno's admission controller, for the scene's policies. It matches only on the
// kind, the operation and the scene's label, and leaves the rest to the controller's own check.
func (h handle) admit(admission harness.Admission) {
	h.s.Helper()
	if !h.admitted || h.s.mode == harness.Standalone {
		return
	}
	for _, candidate := range h.s.policies {
		if policy := candidate.find(); policy != nil {
			for _, request := range h.s.requestsFor(policy, admission) {
				h.s.submit(request)
			}
		}
	}
}

func (s *scene) requestsFor(policy *harness.Object, a harness.Admission) (requests []*api.UpdateRequest) {
	key, deleted := path.Join(policy.GetNamespace(), policy.GetName()), a.Operation == "DELETE"
	lists := func(match any, word string) bool { return strings.Contains(s.text(match), word+`"`) }
	spec, _ := policy.Object["spec"].(map[string]any)
	switch strings.TrimPrefix(policy.GetKind(), "Namespaced") {
	case "GeneratingPolicy":
		synchronize, _, _ := unstructured.NestedBool(spec, "evaluation", "synchronize", "enabled")
		if onDelete := deleted && lists(spec["matchConstraints"], "DELETE"); !deleted || onDelete || synchronize {
			requests = append(requests, a.CELGenerate(key, synchronize && !onDelete))
		}
	case "MutatingPolicy":
		if lists(spec["matchConstraints"], a.Operation) {
			requests = append(requests, a.CELMutate(key))
		}
	}

	rules, _ := spec["rules"].([]any)
	for _, item := range rules {
		rule, _ := item.(map[string]any)
		name, _ := rule["name"].(string)
		synchronize, _, _ := unstructured.NestedBool(rule, "generate", "synchronize")
		listed, anyOperation := lists(rule["match"], a.Operation), !lists(rule["match"], "operations")
		unlabelled := a.Object != nil && a.Object.GetLabels()["trigger"] != s.id
		switch {
		case !lists(rule["match"], cmp.Or(a.Object, a.OldObject).GetKind()), !listed && !anyOperation:
		case unlabelled, deleted && !listed:
			if synchronize {
				requests = append(requests, a.DeleteDownstream(key, name))
			}
		case rule["generate"] != nil:
			requests = append(requests, a.Generate(key, name))
		case rule["mutate"] != nil:
			requests = append(requests, a.Mutate(key, name))
		}
	}
	return requests
}

// submit stores a Pending UpdateRequest.
func (s *scene) submit(request *api.UpdateRequest) handle {
	s.Helper()
	stored, err := s.cluster.Submit(s.ctx, request)
	require.NoError(s, err)
	return s.track(stored)
}

func (s *scene) track(request *harness.Object) handle {
	h := s.object(request.GetAPIVersion(), request.GetKind(), request.GetName()).in(harness.Namespace)
	s.requests = append(s.requests, h)
	return h
}

// drain waits until the scene's UpdateRequests are gone.
func (s *scene) drain() {
	s.Helper()
	for _, request := range s.requests {
		request.awaitGone()
	}
	s.requests = nil
}

// webhook serves a Mutating or Validating webhook for writes of the scene's ConfigMaps, and waits until
// the API server calls it. The function returns a JSON patch, or "". Every request is allowed.
func (s *scene) webhook(kind string, review func(object *harness.Object) string) {
	s.Helper()
	var called atomic.Bool
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var exchange admissionv1.AdmissionReview
		object := &harness.Object{}
		if json.NewDecoder(r.Body).Decode(&exchange) != nil || !assert.NoError(s, object.UnmarshalJSON(exchange.Request.Object.Raw)) {
			return
		}
		exchange.Response = &admissionv1.AdmissionResponse{UID: exchange.Request.UID, Allowed: true}
		if object.GetName() == "probe" {
			called.Store(true)
		} else if patch := review(object); patch != "" {
			exchange.Response.Patch, exchange.Response.PatchType = []byte(patch), new(admissionv1.PatchTypeJSONPatch)
		}
		_ = json.NewEncoder(w).Encode(exchange) // The API server reports a reply that it did not get.
	}))
	s.Cleanup(server.Close)

	configuration := s.object("admissionregistration.k8s.io/v1", kind+"WebhookConfiguration", "$id").in("").with(`
webhooks:
- name: $id.example.com
  admissionReviewVersions: [v1]
  sideEffects: None
  timeoutSeconds: 30
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: $id}}
  rules: [` + configMapRule + `]
  clientConfig: {url: "` + server.URL + `", caBundle: ` + s.text([]byte(certificateOf(server))) + `}`)
	s.Cleanup(configuration.discard)
	probe := s.configMap("probe")
	s.eventually(func() error {
		_, err := probe.client().Create(s.ctx, probe.build(map[string]any{}), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return cmp.Or(err, covers("called", called.Load(), true))
	})
}

func certificateOf(server *httptest.Server) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
}

// admitCreation waits for an object that the controller makes, and admits that request.
func (h handle) admitCreation() {
	h.s.Helper()
	admission := harness.Created(h.awaitExists())
	admission.Requester.UserInfo.Username = harness.User
	h.admitted = true
	h.admit(admission)
}
