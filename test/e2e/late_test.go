package e2e

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/test/harness"
)

// generateThing makes a Thing, a kind of the scene's own that defineThings and grantThings provide.
const generateThing = `generate: {synchronize: true, apiVersion: $id.example.com/v1, kind: Thing, data: {spec: "{{ request.object.data }}"}}`

func (s *scene) thing(name string) handle { return s.object("$id.example.com/v1", "Thing", name) }

func (s *scene) defineThings() {
	s.Helper()
	require.NoError(s, s.cluster.InstallKinds(s.ctx, api.Kind{
		Group: s.id + ".example.com", Version: "v1", Name: "Thing", Plural: "things", Namespaced: true,
	}))
}

// grantThings gives the controller these verbs, or all that a target needs.
func (s *scene) grantThings(verbs ...string) {
	s.Helper()
	require.NoError(s, s.cluster.Grant(s.ctx, s.id, harness.Rule(s.id+".example.com", "things", verbs...)))
}

func TestATargetAppearsWhenItsNamespaceComesLate(t *testing.T) {
	bothWays(t, func(s *scene) {
		policy := s.rules("generate: {namespace: $id-late, data: {data: {k: v}}}")
		s.trigger("a", "")
		policy.awaitWarning("$id-late")

		s.namespace("$id-late").create("")

		s.configMap("a-out").in("$id-late").awaitExists()
		s.drain()
	})
}

func TestATargetAppearsWhenItsKindComesLate(t *testing.T) {
	bothWays(t, func(s *scene) {
		s.grantThings()
		policy := s.rules(generateThing)
		s.trigger("a", "data: {k: v}")
		policy.awaitWarning("first", "Thing")

		s.defineThings()

		s.thing("a-out").await("spec: {k: v}")
		s.drain()
	})
}

func TestATargetAppearsWhenTheRightToWriteItComesLate(t *testing.T) {
	bothWays(t, func(s *scene) {
		s.defineThings()
		policy := s.rules(generateThing, "generate: {data: {data: {k: v}}}")
		s.mirrored("a")
		policy.awaitWarning("first", "things", "forbidden")

		s.grantThings()

		s.thing("a-out").await("spec: {k: v}")
		s.drain()
	})
}

func TestATriggersKindMayComeLate(t *testing.T) {
	bothWays(t, func(s *scene) {
		s.grantThings()
		s.rules("match: {any: [{resources: {kinds: [$id.example.com/v1/Thing]}}]}, generate: {generateExisting: true, data: {data: {k: v}}}")
		s.settle()

		s.defineThings()
		s.thing("a").asTrigger("")

		s.configMap("a-out").awaitExists()
	})
}

func TestAnAccountWithoutWatchOrPatchStillSynchronizes(t *testing.T) {
	bothWays(t, func(s *scene) {
		s.defineThings()
		s.grantThings("get", "list", "create", "update", "delete")
		source, copied, target := s.thing("source").with("spec: {k: v}"), s.thing("copy"), s.thing("a-out")
		s.rules(generateThing, "generate: {synchronize: true, apiVersion: $id.example.com/v1, kind: Thing, name: copy, clone: {namespace: $id, name: source}}")
		trigger := s.trigger("a", "data: {k: v}")
		first := target.await("spec: {k: v}")
		copied.await("spec: {k: v}")

		trigger.patch("data: {k: null, other: v}")
		source.patch("spec: {k: edited}")
		target.await("spec: {k: null, other: v}")
		copied.await("spec: {k: edited}")
		target.assertSame(first)

		target.patch("spec: {other: tampered}")
		copied.delete()
		target.await("spec: {other: v}")
		copied.awaitExists()

		trigger.delete()
		target.awaitGone()
		copied.awaitGone()
	})
}

func TestAnAccountWithoutListIsDrivenByRequests(t *testing.T) {
	s := beside(t)
	s.defineThings()
	s.grantThings("get", "create", "update", "delete")
	s.rules(generateThing)
	trigger, target := s.trigger("a", "data: {k: v}"), s.thing("a-out")
	target.await("spec: {k: v}")

	s.submit(harness.Resync(target.patch("spec: {k: tampered}"), false))
	target.await("spec: {k: v}")

	trigger.delete()
	target.awaitGone()
}

func TestAForbiddenReadDeletesNothing(t *testing.T) {
	bothWays(t, func(s *scene) {
		s.defineThings()
		s.grantThings("get")
		s.thing("source").create("data: {k: v}")
		policy := s.rules(`
context: [{name: thing, apiCall: {urlPath: /apis/$id.example.com/v1/namespaces/$id/things/source}}]
generate: {synchronize: true, data: {data: {k: "{{ thing.data.k }}", round: "{{ request.object.data.k }}"}}}`)
		trigger, target := s.mirrored("a")
		before := target.get()

		require.NoError(s, s.cluster.Revoke(s.ctx, s.id))

		policy.awaitWarning("forbidden")
		trigger.patch("data: {k: edited}")
		s.settle()
		target.assertUntouched(before)
	})
}

func TestTargetsStayWhenTheVersionThatARuleMatchesIsNoLongerServed(t *testing.T) {
	privateBothWays(t, func(s *scene) {
		const schema = "schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}"
		serveBeta := func(served string) {
			s.object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "things.$id.example.com").in("").patch(
				"spec: {versions: [{name: v1, served: true, storage: true, " + schema + "}, {name: v1beta1, served: " + served + ", storage: false, " + schema + "}]}")
			s.eventually(func() error {
				_, err := s.cluster.Client.Discovery().ServerResourcesForGroupVersion(s.id + ".example.com/v1beta1")
				return covers("served", strconv.FormatBool(err == nil), served)
			})
		}
		s.defineThings()
		s.grantThings()
		serveBeta("true")
		s.start()
		policy := s.rules("match: {any: [{resources: {kinds: [$id.example.com/v1beta1/Thing]}}]}, generate: {synchronize: true, data: {data: {k: v}}}")
		s.object("$id.example.com/v1beta1", "Thing", "a").asTrigger("")
		target := s.configMap("a-out")
		before := target.awaitExists()
		s.drain()

		serveBeta("false")

		s.settle()
		target.assertSame(before)

		s.stop()
		s.start()
		s.settle()
		target.assertSame(before)

		policy.patch("metadata: {annotations: {note: edited}}")
		s.settle()
		target.assertSame(before)
	})
}
