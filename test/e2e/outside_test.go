package e2e

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/understudy/understudy/test/harness"
)

func (s *scene) serve(handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	s.Cleanup(server.Close)
	return server.URL
}

func replying(body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, body) }
}

// calling is a rule that copies the field k of a service's reply.
func calling(url string) string {
	return `context: [{name: reply, apiCall: {service: {url: "` + url + `"}}}], generate: {data: {data: {k: "{{ reply.k }}"}}}`
}

func TestAServiceCallCarriesItsBodyHeadersAndTheScopedToken(t *testing.T) {
	bothWays(t, func(s *scene) {
		server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			replying(s.text(map[string]string{
				"method": r.Method, "body": strings.TrimSpace(string(body)), "team": r.Header.Get("Team"),
				"token": r.Header.Get("Authorization"), "braces": "{{ request.namespace }}",
			}))(w, r)
		}))
		s.Cleanup(server.Close)
		s.rules(fmt.Sprintf(`
context:
- name: reply
  apiCall:
    method: POST
    data: [{key: trigger, value: "$name"}]
    service: {url: %q, caBundle: %q, headers: [{key: Team, value: blue}]}
generate: {data: {data: "{{ reply }}"}}`, server.URL, certificateOf(server)))

		s.trigger("a", "")

		s.configMap("a-out").await(`data: {method: POST, body: '{"trigger":"a"}', team: blue, braces: "{{ request.namespace }}", token: Bearer ` + scopedToken + "}")
	})
}

func TestAFailingServiceIsReportedAndRetried(t *testing.T) {
	bothWays(t, func(s *scene) {
		var mended atomic.Bool
		policy := s.rules(calling(s.serve(func(w http.ResponseWriter, r *http.Request) {
			if !mended.Load() {
				w.WriteHeader(http.StatusServiceUnavailable)
			}
			replying(`{"k": "v"}`)(w, r)
		})))
		s.trigger("a", "")
		policy.awaitWarning("first", "503")
		s.configMap("a-out").assertAbsent()

		mended.Store(true)

		s.configMap("a-out").await("data: {k: v}")
	})
}

func TestCELCanCallAService(t *testing.T) {
	bothWays(t, func(s *scene) {
		url := s.serve(replying(`{"k": "served"}`))
		s.install("GeneratingPolicy", celGenerating(`string(http.Get("`+url+`").k)`))

		s.trigger("a", "")

		s.configMap("a-out").await("data: {k: served}")
	})
}

func TestCallsAreBoundedInTimeSizeAndDestination(t *testing.T) {
	s := private(t, harness.WithCleanup)
	var strayed atomic.Bool
	unlisted := s.serve(func(http.ResponseWriter, *http.Request) { strayed.Store(true) })
	listed := s.serve(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/slow":
			<-r.Context().Done()
		case "/large":
			replying(`{"k": "`+strings.Repeat("x", 2000)+`"}`)(w, r)
		case "/redirect":
			http.Redirect(w, r, unlisted, http.StatusFound)
		default:
			replying(`{"k": "v"}`)(w, r)
		}
	})
	s.start("--httpBlocklist=", "--httpAllowlist="+listed, "--apiCallTimeout=2s", "--maxAPICallResponseLength=1000")
	s.Cleanup(s.kill) // The servers wait for open calls when they close.
	classic := s.rules(calling("{{ request.object.data.url }}"))
	cel := s.install("GeneratingPolicy", strings.Replace(celGenerating("string(http.Get(object.data.url).k)"), "-out", "-cel", 1))
	refused := map[string]string{"slow": listed + "/slow", "large": listed + "/large", "redirected": listed + "/redirect", "unlisted": unlisted}

	s.trigger("allowed", "data: {url: '"+listed+"'}")
	s.configMap("allowed-out").await("data: {k: v}")
	s.configMap("allowed-cel").await("data: {k: v}")
	s.drain()
	for trigger, url := range refused {
		s.trigger(trigger, "data: {url: '"+url+"'}")
	}

	for _, request := range s.requests {
		request.awaitCause("$id")
	}
	for _, policy := range []handle{classic, cel} {
		policy.awaitWarning()
	}
	for trigger := range refused {
		s.configMap(trigger + "-out").assertAbsent()
		s.configMap(trigger + "-cel").assertAbsent()
	}
	assert.False(t, strayed.Load())
}

func TestARuleCanReadAnImageFromARegistry(t *testing.T) {
	bothWays(t, func(s *scene) {
		url := s.serve(registry.New(registry.Logger(log.New(io.Discard, "", 0))).ServeHTTP)
		reference, err := name.ParseReference(strings.TrimPrefix(url, "http://") + "/team/app:v1")
		require.NoError(s, err)
		image, err := random.Image(16, 1)
		require.NoError(s, err)
		require.NoError(s, remote.Write(reference, image))
		digest, err := image.Digest()
		require.NoError(s, err)
		s.rules(`
context: [{name: found, imageRegistry: {reference: "{{ request.object.data.image }}"}}]
generate: {name: classic, data: {data: {k: "{{ found.resolvedImage }}"}}}`)
		s.install("GeneratingPolicy", celGenerating("string(image.GetMetadata(object.data.image).digest)"))

		s.trigger("a", fmt.Sprintf("data: {image: %q}", reference))

		s.configMap("classic").await(fmt.Sprintf("data: {k: %q}", reference.Context().Digest(digest.String())))
		s.configMap("a-out").await(fmt.Sprintf("data: {k: %q}", digest))
	})
}

func (s *scene) globalContext(spec string) {
	s.Helper()
	s.Cleanup(s.object("kyverno.io/v2beta1", "GlobalContextEntry", "$id").in("").with("spec: {" + spec + "}").discard)
}

func TestAGlobalContextEntryOfObjectsServesBothFamilies(t *testing.T) {
	bothWays(t, func(s *scene) {
		s.widget("w").create("spec: {colour: blue}")
		s.globalContext(`kubernetesResource: {group: example.com, version: v1, resource: widgets, namespace: $id}, ` +
			`projections: [{name: colours, jmesPath: "[].spec.colour"}]`)
		s.settle()
		s.rules(`
context: [{name: widget, globalReference: {name: $id, jmesPath: "[0].metadata.name"}}]
generate: {name: classic, data: {data: {k: "{{ widget }}"}}}`)
		s.install("GeneratingPolicy", celGenerating(`string(globalContext.Get("$id", "colours")[0])`))

		s.trigger("a", "")

		s.configMap("classic").await("data: {k: w}")
		s.configMap("a-out").await("data: {k: blue}")
	})
}

func TestAGlobalContextEntryOfACallIsRefreshed(t *testing.T) {
	bothWays(t, func(s *scene) {
		var value atomic.Value
		value.Store("v")
		url := s.serve(func(w http.ResponseWriter, r *http.Request) { replying(fmt.Sprintf(`{"k": %q}`, value.Load()))(w, r) })
		s.globalContext(`apiCall: {service: {url: "` + url + `"}, refreshInterval: 1s}`)
		s.rules(`context: [{name: shared, globalReference: {name: $id}}], generate: {data: {data: "{{ shared }}"}}`)
		s.mirrored("a")

		value.Store("refreshed")

		tries := 0
		s.eventually(func() error {
			tries++
			trigger := s.trigger(fmt.Sprint("try-", tries), "")
			return covers("k", field(s.configMap(trigger.name+"-out").awaitExists(), "data", "k"), "refreshed")
		})
	})
}
