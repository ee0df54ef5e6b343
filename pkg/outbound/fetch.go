package outbound

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"slices"

	"github.com/understudy/understudy/pkg/world"
)

const (
	maxRedirects  = 10
	authorization = "Authorization"
	contentType   = "Content-Type"
)

// Fetch calls a service. No HTTP status is an error.
func (c *Client) Fetch(ctx context.Context, request world.HTTPRequest) (world.HTTPReply, error) {
	target, valid := parseHTTPURL(request.URL)
	if !valid {
		return world.HTTPReply{}, errors.New("the URL is not a valid http or https URL")
	}
	ctx, cancel := c.withTimeout(ctx)
	defer cancel()
	reply, err := c.exchange(ctx, target, request)
	if err != nil {
		return world.HTTPReply{}, fmt.Errorf("calling %s: %w", target.Host, causeOf(ctx, err))
	}
	return reply, nil
}

func (c *Client) exchange(ctx context.Context, target *url.URL, call world.HTTPRequest) (world.HTTPReply, error) {
	transport, err := c.transport(call.CABundle)
	if err != nil {
		return world.HTTPReply{}, err
	}
	request, err := http.NewRequestWithContext(ctx, call.Method, target.String(), bytes.NewReader(call.Body))
	if err != nil {
		return world.HTTPReply{}, err
	}
	for name, values := range call.Header {
		request.Header[http.CanonicalHeaderKey(name)] = values
	}
	if call.Authenticate && request.Header.Get(authorization) == "" {
		if err := c.addToken(request.Header); err != nil {
			return world.HTTPReply{}, err
		}
	}
	client := http.Client{
		Transport:     guard{client: c, next: transport, allowlist: c.allowlist, maxBytes: c.config.MaxResponseBytes},
		CheckRedirect: checkRedirect,
	}
	response, err := client.Do(request)
	if err != nil {
		return world.HTTPReply{}, err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	return world.HTTPReply{StatusCode: response.StatusCode, Body: body}, err
}

// addToken reads the file for every call, because the kubelet rotates it.
func (c *Client) addToken(header http.Header) error {
	token, err := os.ReadFile(c.config.TokenPath)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("reading the scoped token: %w", err)
	}
	if token = bytes.TrimSpace(token); len(token) > 0 {
		header.Set(authorization, "Bearer "+string(token))
	}
	return nil
}

// checkRedirect drops the call's headers once it has left its first origin, since any of them may
// be a credential. net/http alone would pass even Authorization to another port or a subdomain.
func checkRedirect(next *http.Request, earlier []*http.Request) error {
	if len(earlier) > maxRedirects {
		return fmt.Errorf("more than %d redirects", maxRedirects)
	}
	if slices.ContainsFunc(earlier, func(r *http.Request) bool { return originOf(r.URL) != originOf(next.URL) }) {
		for name := range next.Header {
			if name != contentType {
				delete(next.Header, name)
			}
		}
	}
	return nil
}
