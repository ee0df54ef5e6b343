package cluster

import (
	"net/http"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/understudy/understudy/pkg/metrics"
)

const (
	maxInFlight = 256
	minInFlight = 2
	// cutInterval makes one burst of 429s count once.
	cutInterval = 250 * time.Millisecond
)

var requestInfo = &request.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}

// ParseRequest says what a request to the API server addresses, as the server itself would.
func ParseRequest(req *http.Request) (*request.RequestInfo, error) {
	return requestInfo.NewRequestInfo(req)
}

// throttle bounds the requests in flight, and counts them. A 429 halves the bound and each full round
// of successes raises it by one, so the API server sets the pace. client-go does the waiting that
// Retry-After asks for.
type throttle struct {
	next    http.RoundTripper
	metrics *metrics.Metrics
	kindOf  func(schema.GroupVersionResource) string
	slots   *semaphore.Weighted

	mu       sync.Mutex
	inFlight int
	limit    int
	// withheld slots are kept out of circulation to enforce the limit.
	withheld  int
	successes int
	lastCut   time.Time
}

func newThrottle(next http.RoundTripper, m *metrics.Metrics, kindOf func(schema.GroupVersionResource) string) *throttle {
	m.InFlightLimit.Set(maxInFlight)
	return &throttle{next: next, metrics: m, kindOf: kindOf, slots: semaphore.NewWeighted(maxInFlight), limit: maxInFlight}
}

func (t *throttle) RoundTrip(req *http.Request) (*http.Response, error) {
	info, err := ParseRequest(req)
	if err != nil {
		info = &request.RequestInfo{Verb: req.Method}
	}
	bounded := info.Verb != "watch"
	if bounded {
		if err := t.slots.Acquire(req.Context(), 1); err != nil {
			return nil, err
		}
		t.mu.Lock()
		t.inFlight++
		t.mu.Unlock()
	}
	reply, err := t.next.RoundTrip(req)
	code := "error"
	if err == nil {
		code = strconv.Itoa(reply.StatusCode)
	}
	if bounded {
		t.finish(err == nil && reply.StatusCode == http.StatusTooManyRequests)
	}
	// Paths can come from policies, so only resources that discovery knows become label values.
	resource := schema.GroupVersionResource{Group: info.APIGroup, Version: info.APIVersion, Resource: info.Resource}
	name, kind := "other", t.kindOf(resource)
	if kind != "" {
		name = resource.GroupResource().String()
	}
	t.metrics.APIRequests.WithLabelValues(info.Verb, name, code).Inc()
	t.metrics.Kyverno.Record(metrics.ClientQueries, info.Namespace, 1, info.Verb, "dynamic", kind)
	return reply, err
}

func (t *throttle) finish(refused bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case refused && time.Since(t.lastCut) > cutInterval:
		t.limit, t.successes, t.lastCut = max(minInFlight, min(t.limit, t.inFlight)/2), 0, time.Now()
	case !refused && t.limit < maxInFlight:
		if t.successes++; t.successes >= t.limit {
			t.limit, t.successes = t.limit+1, 0
		}
	}
	t.metrics.InFlightLimit.Set(float64(t.limit))
	t.inFlight--
	t.withheld++ // The slot of the request that has just ended.
	for t.withheld < maxInFlight-t.limit && t.slots.TryAcquire(1) {
		t.withheld++
	}
	if surplus := t.withheld - (maxInFlight - t.limit); surplus > 0 {
		t.withheld -= surplus
		t.slots.Release(int64(surplus))
	}
}
