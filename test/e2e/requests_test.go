package e2e

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/test/harness"
)

// labelled is a trigger's content, for tests that make its requests themselves.
const labelled = "metadata: {labels: {trigger: $id}}, data: {k: v}"

func TestARequestIsServedOnlyOncePendingAndThenDeleted(t *testing.T) {
	s := beside(t)
	s.mirror(synchronized)
	stored, err := s.cluster.CreateRequest(s.ctx, harness.Created(s.configMap("a").create(labelled)).Generate(s.id, "first"))
	require.NoError(t, err)
	request := s.track(stored)
	s.settle()
	request.assertUntouched(stored)
	s.configMap("a-out").assertAbsent()

	_, err = s.cluster.MarkPending(s.ctx, stored)
	require.NoError(t, err)

	request.awaitGone()
	s.configMap("a-out").assertHas("data: {k: v}")
}

func TestARequestThatNeverBecomesPendingIsRemoved(t *testing.T) {
	s := beside(t)
	s.mirror()
	stored, err := s.cluster.CreateRequest(s.ctx, harness.Created(s.configMap("a").create(labelled)).Generate(s.id, "first"))
	require.NoError(t, err)
	request := s.track(stored)
	s.leaveSeat()
	time.Sleep(time.Until(stored.GetCreationTimestamp().Add(time.Minute)))

	request.awaitGone()
	s.configMap("a-out").assertAbsent()
}

func TestARequestThatArrivesBeforeItsTriggerIsStoredWaitsForIt(t *testing.T) {
	s := beside(t)
	s.configMap("target").create("")
	s.rules(`generate: {data: {data: "{{ request.object.data }}"}}`, mutateTarget+`  patchStrategicMerge: {data: {by: "$name"}}`)
	s.webhook("Validating", func(object *harness.Object) string {
		if admission := harness.Created(object); object.GetName() == "a" {
			for _, request := range []*api.UpdateRequest{admission.Generate(s.id, "first"), admission.Mutate(s.id, "second")} {
				_, err := s.cluster.Submit(s.ctx, request)
				assert.NoError(t, err)
			}
			time.Sleep(2 * time.Second)
		}
		return ""
	})

	s.configMap("a").create(labelled)

	s.configMap("a-out").await("data: {k: v}")
	s.configMap("target").await("data: {by: a}")
}

func TestARefusedRequestChangesNothingAndIsDropped(t *testing.T) {
	s := beside(t)
	source := s.secret("source").with("stringData: {k: v}")
	untouched := s.configMap("target").create("")
	s.rules(
		`generate: {synchronize: true, data: {data: "{{ request.object.data }}"}}`,
		`generate: {synchronize: true, kind: Secret, clone: {namespace: $id, name: source}}`)
	trigger, target := s.mirrored("a")
	targetBefore, copyBefore := target.get(), s.secret("a-out").awaitExists()
	s.drain()
	s.policy("ClusterPolicy", "$id-mutate").define("", mutateTarget+"  patchStrategicMerge: {data: {k: v}}")
	s.install("GeneratingPolicy", "generate: [{expression: '"+strings.Replace(celMirror, "-out", "-cel", 1)+"'}]")

	// A CREATE with matching labels is refused because the name is taken.
	taken := s.configMap("taken").with("data: {k: v}")
	phantom := taken.build(s.parse(labelled))
	phantom.SetUID(uuid.NewUUID())
	s.submit(harness.Created(phantom).Generate(s.id, "first"))
	s.submit(harness.Created(phantom).CELGenerate(s.id, false))
	// An UPDATE that would make an object match, one that would end a match, and two DELETEs.
	phantom.SetUID(taken.get().GetUID())
	s.submit(harness.Updated(taken.get(), phantom).CELGenerate(s.id, false))
	s.submit(harness.Updated(taken.get(), phantom).Mutate(s.id+"-mutate", "first"))
	unlabelled := trigger.get()
	unlabelled.SetLabels(nil)
	s.submit(harness.Updated(trigger.get(), unlabelled).DeleteDownstream(s.id, "first"))
	s.submit(harness.Deleted(trigger.get()).DeleteDownstream(s.id, "first"))
	s.submit(harness.Resync(copyBefore, true))
	s.leaveSeat()

	s.drain()
	s.configMap("taken-out").assertAbsent()
	s.configMap("taken-cel").assertAbsent()
	s.configMap("target").assertUntouched(untouched)
	target.assertUntouched(targetBefore)
	s.secret("a-out").assertUntouched(copyBefore)
	source.assertExists()
}

func TestAFailingRequestShowsItsCauseAndIsRetriedUntilItWorks(t *testing.T) {
	s := beside(t)
	s.rules(`
context: [{name: late, configMap: {namespace: $id, name: comes-late}}]
generate: {data: {data: "{{ late.data }}"}}`, `generate: {name: healthy, data: {data: {k: v}}}`)

	request := s.submit(harness.Created(s.configMap("a").create(labelled)).Generate(s.id, "first", "second"))

	request.awaitCause("$id", "first", "comes-late")
	s.configMap("healthy").awaitExists()
	s.settle()
	request.assertExists()

	s.configMap("comes-late").create("data: {k: late}")
	request.awaitGone()
	s.configMap("a-out").assertHas("data: {k: late}")
}

func TestARequestWithNothingToDoIsSettledInSilence(t *testing.T) {
	s := beside(t)
	policy := s.mirror()
	created := harness.Created(s.configMap("a").create(labelled))

	s.submit(created.Generate(s.id+"-gone", "first"))
	s.submit(created.Generate(s.id, "gone"))
	s.submit(created.Mutate(s.id, "gone"))
	s.submit(harness.Created(s.configMap("unlabelled").create("data: {k: v}")).Generate(s.id, "first"))

	s.drain()
	s.settle()
	assert.Empty(t, s.configMap("").list(api.PolicyNameLabel))
	assert.Empty(t, policy.events())
}

func TestARequestForADeletedPolicySparesWhatItMadeEarlier(t *testing.T) {
	s := beside(t)
	policy := s.mirror()
	trigger, target := s.mirrored("a")
	before := target.get()
	policy.delete()
	stored, err := s.cluster.CreateRequest(s.ctx, harness.Created(trigger.get()).Generate(s.id, "first"))
	require.NoError(t, err)
	request := s.track(stored)

	request.patch("status: {state: Pending, generatedResources: [{apiVersion: v1, kind: ConfigMap, namespace: $id, name: a-out}]}", "status")

	request.awaitGone()
	s.settle()
	target.assertUntouched(before)
}

func TestAMalformedRequestFailsAlone(t *testing.T) {
	s := beside(t)
	s.mirror()
	request := harness.Created(s.configMap("a").create(labelled)).Generate(s.id, "first")
	request.Spec.RuleContext[0].Trigger.Kind, request.Spec.Context = "Nonesuch", api.RequestContext{}
	malformed := s.submit(request)
	request.Spec.RuleContext[0].Trigger.APIVersion = "not/an/api/version"
	s.submit(request)
	request.Spec.RuleContext = nil
	s.submit(request)

	s.mirrored("healthy")

	malformed.awaitCause("$id", "first", "Nonesuch")
	s.configMap("a-out").assertAbsent()
}

func TestARequestMayNameItsTriggerByUIDAlone(t *testing.T) {
	s := beside(t)
	s.mirror()
	_, target := s.mirrored("a")
	s.drain()
	before := target.get()
	target.delete()

	s.submit(harness.Resync(before, false)).awaitGone()

	target.assertHas("data: {k: v}")
}

func TestARuleSeesTheRequester(t *testing.T) {
	s := beside(t)
	s.policy("ClusterPolicy", "$id").define("background: false", `
match: {any: [{resources: {kinds: [ConfigMap], selector: $ours}, subjects: [{kind: Group, name: "team-*"}]}]}
exclude: {any: [{clusterRoles: [auditor]}]}
generate: {data: {data: {user: "{{ request.userInfo.username }}", account: "{{ serviceAccountName }}", role: "{{ request.roles[0] }}"}}}`)
	for name, groupAndRole := range map[string][2]string{"member": {"team-a", "edit"}, "outsider": {"guests", "edit"}, "auditor": {"team-a", "auditor"}} {
		admission := harness.Created(s.configMap(name).create(labelled))
		admission.Requester = api.Requester{
			UserInfo: authenticationv1.UserInfo{Username: "system:serviceaccount:ci:builder", Groups: groupAndRole[:1]},
			Roles:    []string{"ci:deployer"}, ClusterRoles: groupAndRole[1:],
		}
		s.submit(admission.Generate(s.id, "first"))
	}

	s.drain()
	s.configMap("member-out").assertHas(`data: {user: "system:serviceaccount:ci:builder", account: builder, role: "ci:deployer"}`)
	s.configMap("outsider-out").assertAbsent()
	s.configMap("auditor-out").assertAbsent()
}

func TestARequestOnASubresourceGeneratesFromItsPayload(t *testing.T) {
	s := beside(t)
	s.rules(`
match: {any: [{resources: {kinds: [Pod/exec], namespaces: [$id]}}]}
generate: {name: "exec-{{ request.name }}", data: {data: {command: "{{ request.object.command[0] }}"}}}`, `
match: {any: [{resources: {kinds: [Pod/eviction], namespaces: [$id]}}]}
generate: {name: "evicted-$name", data: {data: {k: v}}}`)
	pods := schema.GroupVersionResource{Version: "v1", Resource: "pods"}

	s.submit(harness.Admission{
		Operation: "CONNECT", Resource: pods, SubResource: "exec", Name: "web",
		Object: s.object("v1", "PodExecOptions", "").build(s.parse("command: [date]")),
	}.Generate(s.id, "first"))
	s.submit(harness.Admission{
		Operation: "CREATE", Resource: pods, SubResource: "eviction",
		Object: s.object("policy/v1", "Eviction", "web").build(map[string]any{}),
	}.Generate(s.id, "second"))

	s.configMap("exec-web").await("data: {command: date}")
	s.configMap("evicted-web").awaitExists()
	s.drain()
}

func TestATargetMadeForAStatusUpdateOutlastsOtherChanges(t *testing.T) {
	s := beside(t)
	policy := s.rules(`
match: {any: [{resources: {kinds: [Deployment/status], namespaces: [$id]}}]}
generate: {synchronize: true, data: {data: {k: v}}}`)
	web, target := s.deployment("web"), s.configMap("web-out")
	admission := harness.Updated(web.get(), web.patch("status: {replicas: 1}", "status"))
	admission.SubResource = "status"
	s.submit(admission.Generate(s.id, "first")).awaitGone()
	before := target.await("data: {k: v}")

	web.patch("spec: {replicas: 2}")
	s.settle()
	target.assertSame(before)

	policy.patch("metadata: {annotations: {note: edited}}")
	s.settle()
	target.assertSame(before)
}

func TestARequestForASecretThatAnotherRuleHasIsSettled(t *testing.T) {
	s := beside(t)
	const clone = "generate: {synchronize: true, kind: Secret, clone: {namespace: $id, name: source}}"
	s.secret("source").create("stringData: {k: v}")
	s.rules(clone)
	trigger, target := s.trigger("a", ""), s.secret("a-out")
	before := target.awaitExists()
	s.drain()
	rival := s.policy("ClusterPolicy", "$id-rival").define("", clone)

	request := s.submit(harness.Created(trigger.get()).Generate(rival.name, "first"))

	rival.awaitWarning("a-out", "belongs to")
	request.awaitGone()
	target.assertUntouched(before)
}

func TestFailingRequestsDoNotPileUpAndNoneIsLost(t *testing.T) {
	const count, kept = 160, 110
	s := private(t, harness.BesideKyverno)
	s.start()
	s.rules(`
context: [{name: late, configMap: {namespace: $id, name: comes-late}}]
generate: {data: {data: "{{ late.data }}"}}`)
	triggers := make([]*harness.Object, count)
	for i := range triggers {
		triggers[i] = s.configMap(fmt.Sprint("t", i)).create(labelled)
	}
	require.NoError(t, harness.Parallel(s.ctx, 4, count, func(ctx context.Context, i int) error {
		_, err := s.cluster.Submit(ctx, harness.Created(triggers[i]).Generate(s.id, "first"))
		return err
	}))
	requests := s.object("kyverno.io/v2", "UpdateRequest", "").in(harness.Namespace)

	requests.awaitCount(api.PolicyNameLabel+"=$id", 1, kept)
	s.settle()

	s.kill()
	s.configMap("comes-late").create("data: {k: v}")
	s.start()
	s.configMap("").awaitCount(api.PolicyNameLabel+"=$id", count, count)
	requests.awaitCount(api.PolicyNameLabel+"=$id", 0, 0)
}

// Past the first hundred, these used to be folded like any other, and a restart lost them in silence.
func TestFailingRequestsStayIfTheirPayloadIsNeededAndThoseThatCannotAreReported(t *testing.T) {
	const count, kept = 520, 500
	s := private(t, harness.BesideKyverno)
	s.start()
	policy := s.rules(`
match: {any: [{resources: {kinds: [ConfigMap], selector: $ours, operations: [DELETE]}}]}
context: [{name: late, configMap: {namespace: $id, name: comes-late}}]
generate: {data: {data: {was: "{{ request.object.data.k }}", late: "{{ late.data.k }}"}}}`)
	deleted := make([]*harness.Object, count)
	for i := range deleted {
		deleted[i] = s.configMap(fmt.Sprint("t", i)).build(s.parse(labelled))
		deleted[i].SetUID(uuid.NewUUID())
	}
	require.NoError(t, harness.Parallel(s.ctx, 4, count, func(ctx context.Context, i int) error {
		_, err := s.cluster.Submit(ctx, harness.Deleted(deleted[i]).Generate(s.id, "first"))
		return err
	}))
	requests := s.object("kyverno.io/v2", "UpdateRequest", "").in(harness.Namespace)

	requests.awaitCount(api.PolicyNameLabel+"=$id", kept, kept)
	s.settle()

	s.kill()
	s.configMap("comes-late").create("data: {k: late}")
	s.start()

	requests.awaitCount(api.PolicyNameLabel+"=$id", 0, 0)
	made := s.configMap("").list(api.PolicyNameLabel + "=$id")
	require.Len(t, made, kept)
	s.configMap(made[0].GetName()).assertHas("data: {was: v, late: late}")
	policy.awaitWarning("20 of the rule's requests")
}

func (h handle) awaitCause(words ...string) {
	h.s.Helper()
	h.awaitThat(func(request *harness.Object) error {
		return h.s.mentions(field(request, "status", "message"), words...)
	})
}

func (h handle) awaitCount(selector string, least, most int) {
	h.s.Helper()
	h.s.eventually(func() error {
		if count := len(h.list(selector)); count < least || count > most {
			return fmt.Errorf("there are %d of kind %s, not %d to %d", count, h.kind, least, most)
		}
		return nil
	})
}
