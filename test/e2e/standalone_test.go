package e2e

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/understudy/understudy/test/harness"
)

func TestBesideKyvernoATriggerWaitsForItsRequestAndStatusIsLeftAlone(t *testing.T) {
	s := beside(t)
	policy := s.mirror(synchronized)

	s.configMap("a").create(labelled)

	s.settle()
	s.configMap("a-out").assertAbsent()
	policy.assertHas("status: null")
}

func TestStandaloneMakesNoRequestsAndNoWebhooks(t *testing.T) {
	s := standalone(t)
	s.mirror(synchronized)

	s.mirrored("a")

	requests, err := s.cluster.Requests(harness.User, 0)
	require.NoError(t, err)
	require.NotEmpty(t, requests)
	for _, request := range requests {
		if request.IsWrite() {
			assert.NotEqual(t, "updaterequests", request.Resource)
			assert.NotEqual(t, "admissionregistration.k8s.io", request.Group)
		}
	}
}

func TestStandaloneARuleSeesTheOperationAndTheOldObject(t *testing.T) {
	s := standalone(t)
	s.rules(`generate: {name: "{{ to_lower(request.operation) }}", data: {data: {was: "{{ request.oldObject.data.k || 'nothing' }}"}}}`)

	trigger := s.trigger("a", "data: {k: first}")
	s.configMap("create").await("data: {was: nothing}")

	trigger.patch("data: {k: second}")
	s.configMap("update").await("data: {was: first}")
}

func TestStandaloneATriggerOlderThanItsPolicyFiresOnItsNextUpdate(t *testing.T) {
	s := standalone(t)
	trigger := s.trigger("a", "data: {k: v}")
	nextSecond()
	s.mirror(synchronized)
	s.settle()
	s.configMap("a-out").assertAbsent()

	trigger.patch("data: {k: updated}")

	s.configMap("a-out").await("data: {k: updated}")
}

func TestStandaloneAStatusChangeFiresNothing(t *testing.T) {
	s := standalone(t)
	trigger := s.object("v1", "ResourceQuota", "a").asTrigger(`spec: {hard: {pods: "1"}}`)
	nextSecond()
	s.rules("match: {any: [{resources: {kinds: [ResourceQuota], selector: $ours}}]}, generate: {data: {data: {k: v}}}")
	s.settle()

	trigger.patch(`status: {used: {pods: "1"}}`, "status")
	s.settle()
	s.configMap("a-out").assertAbsent()

	trigger.patch(`spec: {hard: {pods: "2"}}`)
	s.configMap("a-out").awaitExists()
}

func TestStandaloneItsOwnWritesFireNothingByDefault(t *testing.T) {
	s := standalone(t)
	s.rules("generate: {data: {metadata: {labels: {trigger: $id}}, data: {k: v}}}")

	s.mirrored("a")

	s.settle()
	s.configMap("a-out-out").assertAbsent()
}

func TestStandaloneApplyRulesOneStopsAtTheFirstRuleThatApplies(t *testing.T) {
	s := standalone(t)
	s.policy("ClusterPolicy", "$id").define("applyRules: One",
		"preconditions: {all: [{key: a, operator: Equals, value: b}]}, generate: {name: skipped, data: {data: {k: v}}}",
		"generate: {data: {data: {k: v}}}",
		"generate: {name: surplus, data: {data: {k: v}}}")

	s.mirrored("a")

	s.settle()
	s.configMap("skipped").assertAbsent()
	s.configMap("surplus").assertAbsent()
}

// The later rule used to be given no old object, so it took the earlier one for not applying.
func TestStandaloneApplyRulesOneSeesThatAnEarlierRuleAppliesToTheOldObject(t *testing.T) {
	s := standalone(t)
	const onUpdate = "match: {any: [{resources: {kinds: [ConfigMap], selector: $ours, operations: [UPDATE]}}]}, "
	s.policy("ClusterPolicy", "$id").define("applyRules: One",
		onUpdate+`preconditions: {all: [{key: "{{ request.oldObject.data.k || '' }}", operator: Equals, value: first}]}, generate: {data: {data: {k: v}}}`,
		onUpdate+"generate: {name: surplus, data: {data: {k: v}}}")
	trigger := s.trigger("a", "data: {k: first}")
	s.settle()

	trigger.patch("data: {k: second}")

	s.configMap("a-out").awaitExists()
	s.settle()
	s.configMap("surplus").assertAbsent()
}

func TestStandaloneAPolicysStatusSaysWhetherItIsReady(t *testing.T) {
	s := standalone(t)
	const valid = "generate: {data: {data: {k: v}}}"
	policy := s.rules(valid, mutateTarget+"  patchStrategicMerge: {data: {k: v}}")
	policy.awaitReady(true)
	policy.assertHas("status: {ready: true, rulecount: {generate: 1, mutate: 1, validate: 0, verifyimages: 0}}")

	s.rules(`generate: {data: {data: {k: "{{ request.[ }}"}}}`).awaitReady(false, "first")
	policy.assertHas("status: {ready: false}")
	s.rules(valid).awaitReady(true)

	s.cel = true
	s.mirror().awaitReady(true)
	s.install("GeneratingPolicy", "generate: [{expression: 'nonesuch(1)'}]").awaitReady(false, "nonesuch")
	s.assertAtRest()
}

func TestStandaloneARuleThatNeedsAdmissionNeverLooksEnforced(t *testing.T) {
	t.Parallel()
	for name, rule := range map[string]string{
		"validate":        "validate: {pattern: {data: {k: v}}}",
		"ordinary mutate": "mutate: {patchStrategicMerge: {data: {added: v}}}",
		"requester":       `generate: {name: unwanted, data: {data: {k: "{{ request.userInfo.username || 'nobody' }}"}}}`,
		"CONNECT":         "match: {any: [{resources: {kinds: [Pod/exec], namespaces: [$id]}}]}, generate: {name: unwanted, data: {data: {k: v}}}",
	} {
		t.Run(name, func(t *testing.T) {
			s := standalone(t)
			policy := s.policy("ClusterPolicy", "$id").define("background: false", "generate: {data: {data: {k: v}}}", rule)

			trigger, _ := s.mirrored("a")

			policy.awaitReady(false, "second")
			s.settle()
			s.configMap("unwanted").assertAbsent()
			trigger.assertHas("data: {added: null}")
		})
	}
}

// awaitReady waits for a policy's Ready condition, with a message that has all the words.
func (h handle) awaitReady(ready bool, words ...string) {
	h.s.Helper()
	want, path := map[string]any{"status": "False", "reason": "Failed"}, []string{"status", "conditions"}
	if ready {
		want = map[string]any{"status": "True", "reason": "Succeeded"}
	}
	if h.apiVersion != "kyverno.io/v1" {
		path = []string{"status", "conditionStatus", "conditions"}
	}
	h.awaitThat(func(policy *harness.Object) error {
		conditions, _, _ := unstructured.NestedSlice(policy.Object, path...)
		for _, item := range conditions {
			if condition, _ := item.(map[string]any); condition["type"] == "Ready" && covers("", condition, want) == nil {
				return h.s.mentions(fmt.Sprint(condition["message"]), words...)
			}
		}
		return fmt.Errorf("its status is %v", policy.Object["status"])
	})
}
