package main

import (
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"time"

	"k8s.io/client-go/rest"
)

// gate is a proxy that lets so many writes to tenants through and then, for a span, answers them as
// API Priority and Fairness does when it is full.
type gate struct {
	after int
	span  time.Duration

	mu              sync.Mutex
	passed, refused int
	first, closed   time.Time
}

// pace is the writes a second that were sent before a gate closed, and while it was closed.
type pace struct {
	Before  float64 `json:"before"`
	Refused float64 `json:"refused"`
}

// serve returns the configuration with which an account goes through the gate.
func (g *gate) serve(account *rest.Config) (through *rest.Config, stop func(), err error) {
	upstream, err := url.Parse(account.Host)
	if err != nil {
		return nil, nil, err
	}
	proxy := httputil.NewSingleHostReverseProxy(upstream)
	proxy.FlushInterval, proxy.ErrorLog = -1, log.New(io.Discard, "", 0)
	if proxy.Transport, err = rest.TransportFor(rest.AnonymousClientConfig(account)); err != nil {
		return nil, nil, err
	}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet && strings.Contains(r.URL.Path, "/namespaces/"+tenantSet) && g.refuses(time.Now()) {
			w.Header().Set("Retry-After", "1")
			http.Error(w, "Too many requests, please try again later.", http.StatusTooManyRequests)
			return
		}
		proxy.ServeHTTP(w, r)
	}))
	server.EnableHTTP2 = true
	server.StartTLS()
	through = rest.CopyConfig(account)
	through.Host = server.URL
	through.TLSClientConfig = rest.TLSClientConfig{CAData: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})}
	return through, server.Close, nil
}

func (g *gate) refuses(now time.Time) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.passed == 0 {
		g.first = now
	}
	if g.passed < g.after {
		g.passed++
		return false
	}
	if g.closed.IsZero() {
		g.closed = now
	}
	if now.Sub(g.closed) >= g.span {
		return false
	}
	g.refused++
	return true
}

func (g *gate) pace() pace {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.refused == 0 {
		return pace{}
	}
	return pace{Before: float64(g.passed) / g.closed.Sub(g.first).Seconds(), Refused: float64(g.refused) / g.span.Seconds()}
}
