package model

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"time"
)

const (
	// stillness is a silence longer than any pause that the controller makes on purpose.
	stillness = time.Second
	// rewatchLimit is how long a failed watch is expected back. After that no rule needs it.
	rewatchLimit = 7 * time.Second
)

// watch is one that is open through the proxy.
type watch struct {
	call
	key      string
	upstream io.Closer
	// stalled drops all that the API server sends, including the end of the stream.
	stalled atomic.Bool
}

// key is the same for the lists and watches of one set of objects.
func (c call) key() string {
	query := c.r.URL.Query()
	return c.Path + "?" + query.Get("labelSelector") + "&" + query.Get("fieldSelector")
}

// stream passes on the body of a watch.
func (p *proxy) stream(c call, body io.ReadCloser, stalled bool) {
	w := &watch{call: c, key: c.key(), upstream: body}
	w.stalled.Store(stalled)
	p.locked(func() { p.watches[w], p.broken[w.key] = true, time.Time{} })
	defer p.locked(func() {
		if delete(p.watches, w); w.stalled.Load() {
			p.broken[w.key] = time.Now()
		}
	})
	flusher, buffer := http.NewResponseController(c.w), make([]byte, 16<<10)
	for err := flusher.Flush(); err == nil; {
		var n int
		if n, err = body.Read(buffer); n > 0 && !w.stalled.Load() {
			_, failure := c.w.Write(buffer[:n])
			err = errors.Join(err, failure, flusher.Flush())
		}
	}
	if w.stalled.Load() {
		<-c.r.Context().Done()
	}
}

// failed notes a list or watch that failed, if it has ever been watched.
func (p *proxy) failed(c call) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, watched := p.broken[c.key()]; watched && (c.Verb == "list" || c.Verb == "watch") {
		p.broken[c.key()] = time.Now()
	}
}

// eachWatch visits the open watches, under the proxy's lock.
func (p *proxy) eachWatch(visit func(*watch)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for w := range p.watches {
		visit(w)
	}
}

// cut ends a watch cleanly. The caller holds the proxy's lock.
func (p *proxy) cut(w *watch) {
	p.broken[w.key] = time.Now()
	go func() { _ = w.upstream.Close() }() // Its reader sees the end.
}

// stir makes the silence begin again.
func (p *proxy) stir(sign string) { p.locked(func() { p.stirredAt, p.stirredBy = time.Now(), sign }) }

// checkStill returns an error unless the controller sees everything and has stopped writing.
func (p *proxy) checkStill() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for w := range p.watches {
		if w.stalled.Load() {
			p.stirredAt, p.stirredBy = time.Now(), "waiting on a stalled watch of "+w.key
		}
	}
	for key, at := range p.broken {
		if time.Since(at) < rewatchLimit {
			p.stirredAt, p.stirredBy = time.Now(), "no watch of "+key
		}
	}
	switch {
	case time.Since(p.stirredAt) < stillness:
		return fmt.Errorf("the controller is not at rest: %s", p.stirredBy)
	case p.inFlight > 0:
		return fmt.Errorf("the controller has %d calls in flight", p.inFlight)
	}
	return nil
}
