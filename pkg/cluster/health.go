package cluster

import (
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/understudy/understudy/pkg/metrics"
)

func (c *Client) allFeeds() []*Feed {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.feeds.UnsortedList()
}

// Listing is whether any feed has yet to finish its first list.
func (c *Client) Listing() bool {
	for _, f := range c.allFeeds() {
		select {
		case <-f.settled:
		default:
			return true
		}
	}
	return false
}

// staleFor is how long the feed has been in trouble. A resource that is not served or not granted is
// no trouble of the feed's: the rule that needs it says so.
func (f *Feed) staleFor() time.Duration {
	status := f.current()
	age := time.Since(status.provenAt)
	switch {
	case IsUnserved(status.err) || apierrors.IsForbidden(status.err):
		return 0
	case status.err != nil, !status.polling && age > f.client.config.WatchTimeout+f.grace():
		return age
	}
	return 0
}

// Healthy returns an error while the namespaces, which every mode follows, cannot be seen. Trouble
// with one other resource shows in the metrics only: the rest of the work goes on.
func (c *Client) Healthy() error {
	for _, f := range c.allFeeds() {
		if stale := f.staleFor(); stale > 0 && f.query.Resource.IsNamespace() {
			return fmt.Errorf("nothing heard from the API server for %s", stale.Round(time.Second))
		}
	}
	return nil
}

func (c *Client) sampleStaleness(emit metrics.Emit) {
	worst := map[string]time.Duration{}
	for _, f := range c.allFeeds() {
		name := f.query.Resource.String()
		worst[name] = max(worst[name], f.staleFor())
	}
	for name, stale := range worst {
		emit(stale.Seconds(), name)
	}
}

func (c *Client) sampleModes(emit metrics.Emit) {
	var watching, polling float64
	for _, f := range c.allFeeds() {
		switch status := f.current(); {
		case status.watching:
			watching++
		case status.polling:
			polling++
		}
	}
	emit(watching, "watch")
	emit(polling, "poll")
}
