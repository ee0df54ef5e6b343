// Package outbound makes the calls that leave the cluster's API: to services and to image
// registries. Their addresses come from policies and from data, so every call has a deadline and a
// size cap, and is checked against the blocklist. An error names a call's host and never its path,
// query, headers or body.
package outbound

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"sync"
	"time"

	"k8s.io/utils/lru"
)

const (
	connectTimeout = 30 * time.Second
	// maxTransports caps the CA bundles that keep connections open.
	maxTransports = 32
)

// DefaultBlocklist keeps policies away from cloud metadata services and from the controller's pod.
var DefaultBlocklist = []string{"169.254.169.254", "169.254.169.253", "metadata.google.internal", "127.0.0.0/8", "::1/128"}

var (
	// ErrBlocked means that the blocklist or the allowlist rules a call out.
	ErrBlocked = errors.New("the call is not allowed")
	// ErrTooLarge means that a reply, once decompressed, is over its cap.
	ErrTooLarge = errors.New("the reply is too large")
)

// Config says what a Client may call, and how.
type Config struct {
	// Timeout covers a whole call, with its redirects and its body. Zero means none.
	Timeout time.Duration
	// MaxResponseBytes caps a service's reply. Zero means no cap.
	MaxResponseBytes int64
	// Blocklist has host names, addresses and CIDR ranges. It guards services and registries alike.
	Blocklist []string
	// Allowlist, unless it is empty, has the URL prefixes that service calls must lie under.
	Allowlist []string
	// TokenPath names the file with the controller's scoped token. It need not exist.
	TokenPath string
	// AllowInsecureRegistry lets every registry be reached over plain HTTP.
	AllowInsecureRegistry bool

	// Resolve, Dial and Proxy default to the system's resolver, TCP, and the proxy that the
	// environment names.
	Resolve func(ctx context.Context, host string) ([]netip.Addr, error)
	Dial    func(ctx context.Context, network, address string) (net.Conn, error)
	Proxy   func(request *http.Request) (*url.URL, error)
}

// Client calls services and registries. It is safe for concurrent use.
type Client struct {
	config    Config
	blocklist blocklist
	allowlist allowlist

	mu         sync.Mutex // makes looking up and adding a transport one step
	transports *lru.Cache // CA bundle to *http.Transport
}

// New fails if an entry of either list is malformed.
func New(config Config) (*Client, error) {
	if config.Resolve == nil {
		config.Resolve = func(ctx context.Context, host string) ([]netip.Addr, error) {
			return net.DefaultResolver.LookupNetIP(ctx, "ip", host)
		}
	}
	if config.Dial == nil {
		config.Dial = new(net.Dialer).DialContext
	}
	if config.Proxy == nil {
		config.Proxy = http.ProxyFromEnvironment
	}
	blocked, blockErr := parseBlocklist(config.Blocklist)
	allowed, allowErr := parseAllowlist(config.Allowlist)
	if err := cmp.Or(blockErr, allowErr); err != nil {
		return nil, err
	}
	return &Client{
		config: config, blocklist: blocked, allowlist: allowed,
		transports: lru.NewWithEvictionFunc(maxTransports, func(_ lru.Key, transport any) {
			transport.(*http.Transport).CloseIdleConnections()
		}),
	}, nil
}

// Close drops the connections that are kept for reuse.
func (c *Client) Close() { c.transports.Clear() }

func (c *Client) withTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	if c.config.Timeout <= 0 {
		return context.WithCancel(ctx)
	}
	cause := fmt.Errorf("no complete reply within %s: %w", c.config.Timeout, context.DeadlineExceeded)
	return context.WithTimeoutCause(ctx, c.config.Timeout, cause)
}

// causeOf takes the URL off an error of net/http, and says why the context ended if it did.
func causeOf(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if failed, found := errors.AsType[*url.Error](err); found {
		return failed.Err
	}
	return err
}
