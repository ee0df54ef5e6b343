package outbound_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/understudy/understudy/pkg/outbound"
	"github.com/understudy/understudy/pkg/world"
)

// network is a made-up one, with addresses from the ranges for documentation. Whatever address its
// clients dial, they reach only servers that the test has started.
type network struct {
	t *testing.T

	mu        sync.Mutex
	addresses map[string][]netip.Addr
	servers   map[string]*httptest.Server
	dialed    []string
}

func newNetwork(t *testing.T) *network {
	return &network{t: t, addresses: map[string][]netip.Addr{}, servers: map[string]*httptest.Server{}}
}

func (n *network) name(host string, addresses ...string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.addresses[host] = nil
	for _, address := range addresses {
		n.addresses[host] = append(n.addresses[host], netip.MustParseAddr(address))
	}
}

// serve answers plain HTTP on port 80 of a host.
func (n *network) serve(host, address string, handler http.HandlerFunc) {
	n.name(host, address)
	n.attach(address+":80", httptest.NewServer(handler))
}

func (n *network) attach(address string, server *httptest.Server) {
	n.t.Cleanup(server.Close)
	n.mu.Lock()
	defer n.mu.Unlock()
	n.servers[address] = server
}

func (n *network) dials() []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.dialed
}

func (n *network) client(config outbound.Config) *outbound.Client {
	config.Resolve = func(_ context.Context, host string) ([]netip.Addr, error) {
		n.mu.Lock()
		defer n.mu.Unlock()
		if addresses, found := n.addresses[host]; found {
			return addresses, nil
		}
		return nil, &net.DNSError{Name: host, Err: "no such host", IsNotFound: true}
	}
	config.Dial = func(ctx context.Context, protocol, address string) (net.Conn, error) {
		n.mu.Lock()
		server := n.servers[address]
		n.dialed = append(n.dialed, address)
		n.mu.Unlock()
		if server == nil {
			return nil, fmt.Errorf("nothing listens on %s", address)
		}
		return new(net.Dialer).DialContext(ctx, protocol, server.Listener.Addr().String())
	}
	if config.Proxy == nil {
		config.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil }
	}
	client, err := outbound.New(config)
	require.NoError(n.t, err)
	n.t.Cleanup(client.Close)
	return client
}

func get(address string) world.HTTPRequest {
	return world.HTTPRequest{Method: http.MethodGet, URL: address}
}

func answer(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte(text)) }
}

func redirect(to string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, to, http.StatusTemporaryRedirect) }
}
