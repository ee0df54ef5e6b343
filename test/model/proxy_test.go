package model

import (
	"bytes"
	"crypto/tls"
	"encoding/json"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"github.com/understudy/understudy/test/harness"
	"github.com/understudy/understudy/test/process"
)

var requestInfo = &request.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}

// proxy stands between the controller and the test's API server, on loopback. It adds no credentials.
type proxy struct {
	address, upstream string
	authority         []byte
	certificate       tls.Certificate
	transport         http.RoundTripper
	server            *http.Server

	// mu guards the fields below.
	mu      sync.Mutex
	meddler meddler
	watches map[*watch]bool
	// broken has the time at which each watch last failed, until it is open again.
	broken   map[string]time.Time
	inFlight int
	// stirredAt is the time of the last sign that the controller is not done, and stirredBy that sign.
	stirredAt time.Time
	stirredBy string
	notes     notes
}

// notes are what the proxy knows and the audit log does not.
type notes struct {
	// unanswered counts the writes to each object whose reply was withheld.
	unanswered map[place]int
	// unguarded lists the deletes that had no UID precondition.
	unguarded []place
}

// place is an address as a request gives it.
type place struct{ resource, namespace, name string }

func (a address) place() place { return place{a.kind.plural, a.namespace, a.name} }

// call is one request to the proxy.
type call struct {
	*request.RequestInfo
	w http.ResponseWriter
	r *http.Request
}

// meddler sees each call first, and returns whether it has dealt with it.
type meddler func(call) bool

func startProxy(upstream *rest.Config) (*proxy, error) {
	port, err := process.FreePort()
	if err != nil {
		return nil, err
	}
	p := &proxy{address: process.Loopback(port), upstream: upstream.Host, watches: map[*watch]bool{}, broken: map[string]time.Time{}}
	p.takeNotes()
	var key []byte
	if p.authority, key, err = cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil); err != nil {
		return nil, err
	}
	if p.certificate, err = tls.X509KeyPair(p.authority, key); err != nil {
		return nil, err
	}
	if p.transport, err = rest.TransportFor(rest.AnonymousClientConfig(upstream)); err != nil {
		return nil, err
	}
	return p, p.open()
}

// open begins to accept connections, always at the same address.
func (p *proxy) open() error {
	listener, err := net.Listen("tcp", p.address)
	if err != nil {
		return err
	}
	server := &http.Server{
		Handler:   p,
		TLSConfig: &tls.Config{Certificates: []tls.Certificate{p.certificate}},
		// Broken connections are the point.
		ErrorLog: log.New(io.Discard, "", 0),
	}
	p.server = server
	go func() { _ = server.ServeTLS(listener, "", "") }() // It ends when the server is closed.
	return nil
}

// close drops every connection and refuses new ones, as a server that has crashed does.
func (p *proxy) close() error {
	p.eachWatch(func(w *watch) { p.broken[w.key] = time.Now() })
	return p.server.Close()
}

// via makes a config go through the proxy.
func (p *proxy) via(config *rest.Config) *rest.Config {
	config = rest.CopyConfig(config)
	config.Host, config.TLSClientConfig = "https://"+p.address, rest.TLSClientConfig{CAData: p.authority}
	return config
}

// meddle sets the meddler, or clears it.
func (p *proxy) meddle(m meddler) { p.locked(func() { p.meddler = m }) }

func (p *proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	info, err := requestInfo.NewRequestInfo(r)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	c := call{info, w, r}
	// The Lease has faults of its own. Losing it here would turn each of the others into a restart.
	if c.Resource == "leases" {
		p.forward(c)
		return
	}
	if c.Verb != "watch" {
		p.count(c, 1)
		defer p.count(c, -1)
	}
	if c.Verb == "delete" && c.Resource != "updaterequests" && !hasUIDPrecondition(r) {
		p.locked(func() { p.notes.unguarded = append(p.notes.unguarded, c.place()) })
	}
	var meddler meddler
	p.locked(func() { meddler = p.meddler })
	if meddler == nil || !meddler(c) {
		p.forward(c)
	}
}

func (p *proxy) count(c call, delta int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.inFlight += delta
	if c.writes() && !isBookkeeping(c.place(), c.Subresource) {
		p.stirredAt, p.stirredBy = time.Now(), c.Verb+" "+c.Path
	}
}

// send passes a call upstream. If that fails, so does the caller's stream.
func (p *proxy) send(c call) *http.Response {
	out, err := http.NewRequestWithContext(c.r.Context(), c.r.Method, p.upstream+c.r.URL.RequestURI(), c.r.Body)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	out.Header, out.ContentLength = c.r.Header.Clone(), c.r.ContentLength
	if out.ContentLength == 0 {
		out.Body = http.NoBody
	}
	reply, err := p.transport.RoundTrip(out)
	if err != nil {
		p.failed(c)
		panic(http.ErrAbortHandler)
	}
	return reply
}

func (p *proxy) forward(c call) {
	reply := p.send(c)
	defer reply.Body.Close()
	maps.Copy(c.w.Header(), reply.Header)
	c.w.WriteHeader(reply.StatusCode)
	if reply.StatusCode != http.StatusOK {
		p.failed(c)
	} else if c.Verb == "watch" {
		p.stream(c, reply.Body, false)
		return
	}
	if _, err := io.Copy(c.w, reply.Body); err != nil {
		panic(http.ErrAbortHandler)
	}
}

// refuse answers a call as the API server does when it fails.
func (p *proxy) refuse(c call, code int32, reason metav1.StatusReason) {
	p.failed(c)
	c.w.Header().Set("Content-Type", "application/json")
	c.w.WriteHeader(int(code))
	_ = json.NewEncoder(c.w).Encode(failure(code, reason)) // The caller may have left.
}

func failure(code int32, reason metav1.StatusReason) metav1.Status {
	return metav1.Status{
		APIVersion: "v1", Kind: "Status",
		Status: metav1.StatusFailure, Code: code, Reason: reason, Message: "injected by the test",
	}
}

// takeNotes returns the notes made since the last call.
func (p *proxy) takeNotes() notes {
	p.mu.Lock()
	defer p.mu.Unlock()
	taken := p.notes
	p.notes = notes{unanswered: map[place]int{}}
	return taken
}

func (p *proxy) locked(do func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	do()
}

func (c call) place() place { return place{c.Resource, c.Namespace, c.Name} }

func (c call) writes() bool {
	return slices.Contains([]string{"create", "update", "patch", "delete", "deletecollection"}, c.Verb) && c.APIGroup != "authorization.k8s.io"
}

// isBookkeeping is whether a write goes to the controller's own records, and to no user's object.
func isBookkeeping(at place, subresource string) bool {
	return at.namespace == harness.Namespace || at.resource == "events" ||
		subresource == "status" && (at.resource == classicPolicies.plural || at.resource == celPolicies.plural)
}

func hasUIDPrecondition(r *http.Request) bool {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
	var options metav1.DeleteOptions
	if json.Unmarshal(body, &options) != nil {
		if _, _, err := scheme.Codecs.UniversalDeserializer().Decode(body, nil, &options); err != nil {
			return false
		}
	}
	return options.Preconditions != nil && options.Preconditions.UID != nil && *options.Preconditions.UID != ""
}
