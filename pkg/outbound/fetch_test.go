package outbound_test

import (
	"compress/gzip"
	"context"
	"encoding/pem"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/understudy/understudy/pkg/outbound"
	"github.com/understudy/understudy/pkg/world"
)

func TestFetchSendsTheRequestAndTakesAnyStatus(t *testing.T) {
	n := newNetwork(t)
	n.serve("api.test", "192.0.2.1", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		w.WriteHeader(http.StatusTeapot)
		answer(strings.Join([]string{r.Method, r.RequestURI, r.Header.Get("X-Team"), string(body)}, " "))(w, r)
	})
	reply, err := n.client(outbound.Config{}).Fetch(t.Context(), world.HTTPRequest{
		Method: http.MethodPost, URL: "http://api.test/a?b=c", Header: http.Header{"x-team": {"red"}}, Body: []byte("{}"),
	})
	require.NoError(t, err)
	assert.Equal(t, world.HTTPReply{StatusCode: http.StatusTeapot, Body: []byte("POST /a?b=c red {}")}, reply)
}

func TestFetchTriesEachAddressOfAHost(t *testing.T) {
	n := newNetwork(t)
	n.serve("api.test", "192.0.2.1", answer("ok"))
	n.name("api.test", "192.0.2.9", "192.0.2.1")
	reply, err := n.client(outbound.Config{}).Fetch(t.Context(), get("http://api.test"))
	require.NoError(t, err)
	assert.Equal(t, "ok", string(reply.Body))
}

func TestFetchTrustsOnlyTheGivenCA(t *testing.T) {
	n := newNetwork(t)
	server := httptest.NewTLSServer(answer("ok"))
	n.name("example.com", "192.0.2.1") // The name in httptest's certificate.
	n.attach("192.0.2.1:443", server)
	client, request := n.client(outbound.Config{}), get("https://example.com")

	request.CABundle = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	reply, err := client.Fetch(t.Context(), request)
	require.NoError(t, err)
	assert.Equal(t, "ok", string(reply.Body))

	_, err = client.Fetch(t.Context(), get(request.URL))
	require.ErrorContains(t, err, "certificate")

	request.CABundle = "not PEM"
	_, err = client.Fetch(t.Context(), request)
	require.ErrorContains(t, err, "no PEM certificate")
}

func TestTimeoutCoversABodyThatStalls(t *testing.T) {
	n := newNetwork(t)
	n.serve("api.test", "192.0.2.1", func(w http.ResponseWriter, r *http.Request) {
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	})
	_, err := n.client(outbound.Config{Timeout: 50 * time.Millisecond}).Fetch(t.Context(), get("http://api.test"))
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.ErrorContains(t, err, "within 50ms")
}

func TestSizeCapCountsDecompressedBytes(t *testing.T) {
	const size = 100_000
	n := newNetwork(t)
	n.serve("api.test", "192.0.2.1", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		packer := gzip.NewWriter(w)
		_, _ = packer.Write(make([]byte, size))
		_ = packer.Close()
	})
	reply, err := n.client(outbound.Config{MaxResponseBytes: size}).Fetch(t.Context(), get("http://api.test"))
	require.NoError(t, err)
	assert.Len(t, reply.Body, size)

	_, err = n.client(outbound.Config{MaxResponseBytes: size - 1}).Fetch(t.Context(), get("http://api.test"))
	require.ErrorIs(t, err, outbound.ErrTooLarge)
}

func TestBlockedHostsAreNeverDialed(t *testing.T) {
	n := newNetwork(t)
	n.name("single.test", "198.51.100.7")
	n.name("mixed.test", "192.0.2.1", "203.0.113.5")
	n.name("mapped.test", "::ffff:203.0.113.5")
	n.name("named.test", "192.0.2.1")
	client := n.client(outbound.Config{Blocklist: []string{"198.51.100.7", " 203.0.113.0/24", "Named.Test", "2001:db8::/32", ""}})
	for _, host := range []string{"single.test", "mixed.test", "mapped.test", "NAMED.test.", "198.51.100.7:8080", "[2001:db8::1]"} {
		_, err := client.Fetch(t.Context(), get("http://"+host))
		require.ErrorIs(t, err, outbound.ErrBlocked, host)
	}
	assert.Empty(t, n.dials())
}

func TestRedirectsAreHeldToBothLists(t *testing.T) {
	for name, config := range map[string]outbound.Config{
		"by name":    {Blocklist: []string{"inner.test"}},
		"by address": {Blocklist: []string{"203.0.113.5"}},
		"allowlist":  {Allowlist: []string{"http://api.test"}},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNetwork(t)
			n.serve("api.test", "192.0.2.1", redirect("http://inner.test/"))
			n.serve("inner.test", "203.0.113.5", answer("private"))
			_, err := n.client(config).Fetch(t.Context(), get("http://api.test"))
			require.ErrorIs(t, err, outbound.ErrBlocked)
			assert.Equal(t, []string{"192.0.2.1:80"}, n.dials())
		})
	}
}

func TestEndlessRedirectsStop(t *testing.T) {
	n := newNetwork(t)
	n.serve("api.test", "192.0.2.1", redirect("/again"))
	_, err := n.client(outbound.Config{}).Fetch(t.Context(), get("http://api.test"))
	require.ErrorContains(t, err, "more than 10 redirects")
}

func TestBlocklistGuardsTheTargetOfAProxyAndNotTheProxy(t *testing.T) {
	n := newNetwork(t)
	n.attach("203.0.113.1:3128", httptest.NewServer(answer("proxied")))
	n.name("inner.test", "203.0.113.5")
	client := n.client(outbound.Config{
		Blocklist: []string{"203.0.113.0/24"},
		Proxy:     http.ProxyURL(&url.URL{Scheme: "http", Host: "203.0.113.1:3128"}),
	})
	reply, err := client.Fetch(t.Context(), get("http://known-to-the-proxy.test"))
	require.NoError(t, err)
	assert.Equal(t, "proxied", string(reply.Body))

	_, err = client.Fetch(t.Context(), get("http://inner.test"))
	require.ErrorIs(t, err, outbound.ErrBlocked)
}

func TestCredentialsStayWithTheirOrigin(t *testing.T) {
	echo := func(w http.ResponseWriter, r *http.Request) {
		if to := r.URL.Query().Get("to"); to != "" {
			redirect(to)(w, r)
			return
		}
		answer(r.Header.Get("Authorization")+"|"+r.Header.Get("X-Key"))(w, r)
	}
	n := newNetwork(t)
	n.serve("api.test", "192.0.2.1", echo)
	n.serve("sub.api.test", "192.0.2.2", echo)
	n.attach("192.0.2.1:81", httptest.NewServer(http.HandlerFunc(echo)))
	token := filepath.Join(t.TempDir(), "token")
	client := n.client(outbound.Config{TokenPath: token})
	received := func(query string, authenticate bool, header http.Header) string {
		reply, err := client.Fetch(t.Context(), world.HTTPRequest{URL: "http://api.test/" + query, Authenticate: authenticate, Header: header})
		require.NoError(t, err)
		return string(reply.Body)
	}
	key := http.Header{"X-Key": {"k"}}

	assert.Equal(t, "|k", received("", true, key), "the file does not exist yet")
	require.NoError(t, os.WriteFile(token, []byte("scoped\n"), 0o600))
	assert.Equal(t, "Bearer scoped|k", received("", true, key))
	assert.Equal(t, "|k", received("", false, key))
	assert.Equal(t, "own|", received("", true, http.Header{"Authorization": {"own"}}))
	assert.Equal(t, "Bearer scoped|k", received("?to=/moved", true, key))
	assert.Equal(t, "|", received("?to=http://sub.api.test/", true, key))
	assert.Equal(t, "|", received("?to=http://api.test:81/", true, key))
	assert.Equal(t, "|", received("?to=http://sub.api.test/?to=http://api.test/", true, key))
	assert.Equal(t, http.Header{"X-Key": {"k"}}, key)
}

func TestErrorsKeepTheURLToThemselves(t *testing.T) {
	client := newNetwork(t).client(outbound.Config{})
	for _, address := range []string{"http://user:marker@gone.test/marker?key=marker", "ftp://gone.test/marker", "http://gone.test/%marker", "marker"} {
		_, err := client.Fetch(t.Context(), get(address))
		require.Error(t, err)
		assert.NotContains(t, err.Error(), "marker")
	}
}
