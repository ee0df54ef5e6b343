package outbound

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"time"
)

const (
	maxHeaderBytes  = 256 << 10
	maxIdle         = 64
	maxIdlePerHost  = 16
	idleTimeout     = 90 * time.Second
	handshakeWindow = 10 * time.Second
)

// transport trusts the certificates of a PEM bundle or, if that is empty, the system's.
func (c *Client) transport(caBundle string) (*http.Transport, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if kept, found := c.transports.Get(caBundle); found {
		return kept.(*http.Transport), nil
	}
	trust := &tls.Config{MinVersion: tls.VersionTLS12}
	if caBundle != "" {
		if trust.RootCAs = x509.NewCertPool(); !trust.RootCAs.AppendCertsFromPEM([]byte(caBundle)) {
			return nil, errors.New("the CA bundle holds no PEM certificate")
		}
	}
	transport := &http.Transport{
		Proxy: c.config.Proxy, DialContext: c.dial, TLSClientConfig: trust, ForceAttemptHTTP2: true,
		TLSHandshakeTimeout: handshakeWindow, MaxResponseHeaderBytes: maxHeaderBytes,
		MaxIdleConns: maxIdle, MaxIdleConnsPerHost: maxIdlePerHost, IdleConnTimeout: idleTimeout,
	}
	c.transports.Add(caBundle, transport)
	return transport, nil
}

// viaProxy marks the context of a request whose connection goes to the operator's proxy.
type viaProxy struct{}

// dial connects to the very addresses that it has checked, so a name cannot resolve to one address
// for the check and to another for the connection.
func (c *Client) dial(ctx context.Context, network, address string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	if ctx.Value(viaProxy{}) != nil {
		return c.config.Dial(ctx, network, address)
	}
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	// net/http has by now turned an international name into ASCII.
	if err := c.blocklist.checkHost(host); err != nil {
		return nil, err
	}
	addresses, err := c.resolve(ctx, host)
	if err != nil {
		return nil, err
	}
	if err := c.blocklist.checkAddresses(addresses); err != nil {
		return nil, err
	}
	err = fmt.Errorf("%s has no address", host)
	for i, candidate := range addresses {
		// An address that does not answer leaves time for the others.
		deadline, _ := ctx.Deadline()
		attempt, cancel := context.WithTimeout(ctx, time.Until(deadline)/time.Duration(len(addresses)-i+1))
		var conn net.Conn
		conn, err = c.config.Dial(attempt, network, net.JoinHostPort(candidate.Unmap().String(), port))
		cancel()
		if err == nil {
			return conn, nil
		}
	}
	return nil, err
}

func (c *Client) resolve(ctx context.Context, host string) ([]netip.Addr, error) {
	if address, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{address}, nil
	}
	return c.config.Resolve(ctx, host)
}

// guard applies the lists and the size cap to every request of a call, redirects included.
type guard struct {
	client    *Client
	next      *http.Transport
	allowlist allowlist
	maxBytes  int64
}

func (g guard) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx, err := g.admit(request)
	if err != nil {
		if request.Body != nil {
			_ = request.Body.Close()
		}
		return nil, err
	}
	response, err := g.next.RoundTrip(request.WithContext(ctx))
	if err == nil && g.maxBytes > 0 {
		response.Body = &cappedBody{ReadCloser: response.Body, limit: g.maxBytes}
	}
	return response, err
}

func (g guard) admit(request *http.Request) (context.Context, error) {
	ctx, host := request.Context(), request.URL.Hostname()
	if err := g.client.blocklist.checkHost(host); err != nil {
		return nil, err
	}
	if err := g.allowlist.check(request.URL); err != nil {
		return nil, err
	}
	if proxy, err := g.client.config.Proxy(request); proxy == nil || err != nil {
		return ctx, err
	}
	// The proxy makes the connection, and may well know names that do not resolve here.
	addresses, _ := g.client.resolve(ctx, host)
	return context.WithValue(ctx, viaProxy{}, true), g.client.blocklist.checkAddresses(addresses)
}

// cappedBody sits above the transport's decompression, and so counts the bytes that come out of it.
type cappedBody struct {
	io.ReadCloser
	limit, read int64
}

func (b *cappedBody) Read(buffer []byte) (int, error) {
	count, err := b.ReadCloser.Read(buffer)
	if b.read += int64(count); b.read > b.limit {
		return 0, fmt.Errorf("%w: the limit is %d bytes", ErrTooLarge, b.limit)
	}
	return count, err
}
