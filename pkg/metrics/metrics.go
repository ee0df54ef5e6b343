// Package metrics has the controller's Prometheus metrics, and serves them with the health and
// pprof endpoints.
package metrics

import (
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

const prefix = "understudy_"

// Metrics holds one process's metrics. None has a label for an object's namespace.
type Metrics struct {
	Registry *prometheus.Registry
	Kyverno  *Kyverno

	Leader          prometheus.Gauge
	TriggerToTarget prometheus.Histogram
	Outcomes        *prometheus.CounterVec
	RuleFailing     *prometheus.GaugeVec
	APIRequests     *prometheus.CounterVec
	InFlightLimit   prometheus.Gauge
	TTLDeletions    *prometheus.CounterVec
	Dropped         *prometheus.CounterVec

	QueueDepth     *Sampled
	QueueOldest    *Sampled
	QueueFailing   *Sampled
	WatchStale     *Sampled
	Watches        *Sampled
	UpdateRequests *Sampled
	Targets        *Sampled
	Leftovers      *Sampled
}

// New registers every metric in a registry of its own.
func New(version string) *Metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	auto := promauto.With(registry)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return auto.NewCounterVec(prometheus.CounterOpts{Name: prefix + name, Help: help}, labels)
	}
	gauge := func(name, help string, labels ...string) *prometheus.GaugeVec {
		return auto.NewGaugeVec(prometheus.GaugeOpts{Name: prefix + name, Help: help}, labels)
	}
	sampled := func(name, help string, labels ...string) *Sampled {
		s := &Sampled{desc: prometheus.NewDesc(prefix+name, help, labels, nil)}
		registry.MustRegister(s)
		return s
	}
	m := &Metrics{
		Registry: registry,
		Kyverno:  newKyverno(version),

		Leader: gauge("leader", "1 while this replica holds the Lease.").WithLabelValues(),
		TriggerToTarget: auto.NewHistogram(prometheus.HistogramOpts{
			Name:    prefix + "trigger_to_target_seconds",
			Help:    "Time from learning of a trigger to having written its targets.",
			Buckets: prometheus.ExponentialBuckets(0.002, 2, 18),
		}),
		Outcomes:      counter("outcomes_total", "What became of targets, by policy and rule.", "policy", "rule", "outcome"),
		RuleFailing:   gauge("rule_failing", "Triggers for which a rule is failing now.", "policy", "rule"),
		APIRequests:   counter("api_requests_total", "Requests sent to the API server.", "verb", "resource", "code"),
		InFlightLimit: gauge("api_inflight_limit", "Requests allowed in flight. It falls when the API server answers 429.").WithLabelValues(),
		TTLDeletions:  counter("ttl_deletions_total", "Objects deleted because their TTL passed.", "resource"),
		Dropped:       counter("dropped_total", "Events and reports dropped because too many were waiting.", "what"),

		QueueDepth:     sampled("queue_depth", "Items that are ready and waiting for a worker.", "queue"),
		QueueOldest:    sampled("queue_oldest_seconds", "Age of the oldest item that is waiting for a worker.", "queue"),
		QueueFailing:   sampled("queue_failing", "Items whose last try failed.", "queue"),
		WatchStale:     sampled("watch_stale_seconds", "How long a watch has been in trouble; 0 while it is healthy.", "resource"),
		Watches:        sampled("watches", "Resources that are followed, by watching or by polling.", "mode"),
		UpdateRequests: sampled("update_requests", "UpdateRequests that have been read and are not yet settled."),
		Targets:        sampled("targets", "Generated objects that carry a record."),
		Leftovers:      sampled("leftovers", "Objects with Kyverno's generate labels and no record."),
	}
	registry.MustRegister(m.Kyverno)
	for _, what := range []string{"event", "report"} {
		m.Dropped.WithLabelValues(what)
	}
	return m
}

// Emit reports one series of a Sampled gauge.
type Emit func(value float64, labels ...string)

// Sampled is a gauge whose series are worked out at each scrape.
type Sampled struct {
	desc    *prometheus.Desc
	mu      sync.Mutex
	sources []func(Emit)
}

// From adds a source of series.
func (s *Sampled) From(source func(Emit)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sources = append(s.sources, source)
}

// Describe implements prometheus.Collector.
func (s *Sampled) Describe(out chan<- *prometheus.Desc) { out <- s.desc }

// Collect implements prometheus.Collector.
func (s *Sampled) Collect(out chan<- prometheus.Metric) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, source := range s.sources {
		source(func(value float64, labels ...string) {
			out <- prometheus.MustNewConstMetric(s.desc, prometheus.GaugeValue, value, labels...)
		})
	}
}
