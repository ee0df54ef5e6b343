package model

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	discoveryv2 "k8s.io/api/apidiscovery/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/understudy/understudy/test/harness"
)

// hitLimit is how long a fault waits for a first request. Watches are renewed more often than that.
const hitLimit = 5 * time.Second

func (a aim) covers(c call) bool {
	return (a.kind == kind{} || a.kind.plural == c.Resource) && (a.verbs == nil || slices.Contains(a.verbs, c.Verb))
}

// interfere hands the chosen calls to a meddler, until it is healed after at least one of them.
func (p *proxy) interfere(chosen func(call) bool, spare bool, meddle func(call)) (heal, *atomic.Int64) {
	var seen, hits atomic.Int64
	p.meddle(func(c call) bool {
		if !chosen(c) || seen.Add(1)%2 == 0 && spare {
			return false
		}
		hits.Add(1)
		meddle(c)
		return true
	})
	return func(ctx context.Context) error {
		defer p.meddle(nil)
		return harness.Await(ctx, hitLimit, func(context.Context) error {
			if hits.Load() == 0 {
				return errMissed
			}
			return nil
		})
	}, &hits
}

func throttle(_ context.Context, b *batch, aim aim) (heal, error) {
	p := b.stage.proxy
	heal, _ := p.interfere(aim.covers, aim.spare, func(c call) {
		c.w.Header().Set("Retry-After", "1")
		p.refuse(c, http.StatusTooManyRequests, metav1.StatusReasonTooManyRequests)
	})
	return heal, nil
}

func failCalls(_ context.Context, b *batch, aim aim) (heal, error) {
	p := b.stage.proxy
	heal, _ := p.interfere(aim.covers, aim.spare, func(c call) {
		p.refuse(c, http.StatusInternalServerError, metav1.StatusReasonInternalError)
	})
	return heal, nil
}

// loseReplies lets the API server do the work, and then resets the caller's stream. A spared caller
// keeps its reads, so that it gets as far as writing.
func loseReplies(_ context.Context, b *batch, aim aim) (heal, error) {
	p := b.stage.proxy
	chosen := func(c call) bool { return aim.covers(c) && (c.writes() || c.Verb == "watch" || !aim.spare) }
	heal, _ := p.interfere(chosen, false, func(c call) {
		reply := p.send(c)
		defer reply.Body.Close()
		p.failed(c)
		if c.writes() && succeeded(reply.StatusCode) {
			p.locked(func() { p.notes.unanswered[c.place()]++ })
		}
		panic(http.ErrAbortHandler)
	})
	return heal, nil
}

// stallWatches silences watches. Healing spares new ones, but revives none: the controller has to
// give them up.
func stallWatches(_ context.Context, b *batch, aim aim) (heal, error) {
	p := b.stage.proxy
	heal, hits := p.interfere(func(c call) bool { return c.Verb == "watch" && aim.covers(c) }, false, func(c call) {
		c.w.Header().Set("Content-Type", "application/json")
		p.stream(c, http.NoBody, true)
	})
	p.eachWatch(func(w *watch) {
		if aim.covers(w.call) {
			w.stalled.Store(true)
			hits.Add(1)
		}
	})
	return heal, nil
}

// expireWatches ends watches and holds up their successors. Those then learn that the changes in
// between are gone.
func expireWatches(_ context.Context, b *batch, aim aim) (heal, error) {
	p, healed := b.stage.proxy, make(chan struct{})
	var expired atomic.Bool
	stop, _ := p.interfere(func(c call) bool { return c.Verb == "watch" && aim.covers(c) }, false, func(c call) {
		defer p.failed(c)
		select {
		case <-c.r.Context().Done():
		case <-healed:
			c.w.Header().Set("Content-Type", "application/json")
			if json.NewEncoder(c.w).Encode(fields{"type": "ERROR", "object": failure(http.StatusGone, metav1.StatusReasonExpired)}) == nil {
				expired.Store(true)
			}
		}
	})
	p.eachWatch(func(w *watch) {
		if aim.covers(w.call) {
			p.cut(w)
		}
	})
	return func(ctx context.Context) error {
		close(healed)
		defer func() { _ = stop(ctx) }() // A watch that was only held up does not count.
		return harness.Await(ctx, hitLimit, func(context.Context) error {
			if !expired.Load() {
				return errMissed
			}
			return nil
		})
	}, nil
}

// downGroup makes an API group look as an aggregated one does without its server: calls get 503, and
// discovery lists it as stale, with no resources.
func downGroup(_ context.Context, b *batch, aim aim) (heal, error) {
	p, group := b.stage.proxy, aim.kind.group
	inGroup := func(c call) bool { return strings.HasPrefix(c.Path+"/", "/apis/"+group+"/") }
	heal, _ := p.interfere(func(c call) bool { return inGroup(c) || c.Path == "/apis" }, false, func(c call) {
		if inGroup(c) {
			p.refuse(c, http.StatusServiceUnavailable, metav1.StatusReasonServiceUnavailable)
			return
		}
		c.r.Header.Del("Accept-Encoding")
		reply := p.send(c)
		defer reply.Body.Close()
		c.w.Header().Set("Content-Type", reply.Header.Get("Content-Type"))
		c.w.WriteHeader(reply.StatusCode)
		if markStale(c.w, reply.Body, group) != nil {
			panic(http.ErrAbortHandler)
		}
	})
	p.eachWatch(func(w *watch) {
		if inGroup(w.call) {
			p.cut(w)
		}
	})
	return heal, nil
}

func markStale(out io.Writer, in io.Reader, group string) error {
	var list discoveryv2.APIGroupDiscoveryList
	if err := json.NewDecoder(in).Decode(&list); err != nil {
		return err
	}
	for _, item := range list.Items {
		for i := range item.Versions {
			if item.Name == group {
				item.Versions[i].Freshness, item.Versions[i].Resources = discoveryv2.DiscoveryFreshnessStale, nil
			}
		}
	}
	return json.NewEncoder(out).Encode(list)
}
