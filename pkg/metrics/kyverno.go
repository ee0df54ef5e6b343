package metrics

import (
	"cmp"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
)

// Name is one of Kyverno's metrics, without the prefix "kyverno_".
type Name string

// Kyverno's metrics that Understudy also exports.
const (
	Info                Name = "info"
	PolicyResults       Name = "policy_results_total"
	PolicyDuration      Name = "policy_execution_duration_seconds"
	PolicyRuleInfo      Name = "policy_rule_info_total"
	PolicyChanges       Name = "policy_changes_total"
	GeneratingResults   Name = "generating_policy_results_total"
	GeneratingDuration  Name = "generating_policy_execution_duration_seconds"
	MutatingResults     Name = "mutating_policy_results_total"
	MutatingDuration    Name = "mutating_policy_execution_duration_seconds"
	UpdateRequestTotal  Name = "updaterequest_total"
	ClientQueries       Name = "client_queries_total"
	ControllerReconcile Name = "controller_reconcile_total"
	ControllerRequeue   Name = "controller_requeue_total"
	EventsDropped       Name = "events_dropped_total"
	TTLDeleted          Name = "ttl_controller_deletedobjects_total"
	TTLErrors           Name = "ttl_controller_errors_total"
	TTLInfo             Name = "ttl_controller_info"
	CleanupDeleted      Name = "cleanup_controller_deletedobjects_total"
	CleanupErrors       Name = "cleanup_controller_errors_total"
	DeletingDeleted     Name = "deleting_controller_deletedobjects_total"
	DeletingErrors      Name = "deleting_controller_errors_total"
)

type shape uint8

const (
	counter shape = iota
	gauge
	histogram
)

const (
	policyLabels   = "policy_validation_mode policy_type policy_background_mode policy_namespace policy_name "
	resultLabels   = policyLabels + "resource_kind resource_request_operation rule_name rule_result rule_type rule_execution_cause dry_run"
	celLabels      = "policy_name policy_namespace resource_kind resource_request_operation execution_cause result "
	resourceLabels = "resource_group resource_version resource_resource"
	deleteLabels   = "policy_type policy_namespace policy_name deletion_propagation "
)

// definitions gives each metric's labels in the order that Record takes their values.
var definitions = map[Name]struct {
	shape  shape
	labels string
	help   string
}{
	Info:                {gauge, "version", "The controller's version."},
	PolicyResults:       {counter, resultLabels, "Evaluations of classic rules."},
	PolicyDuration:      {histogram, resultLabels, "Time taken by classic rules."},
	PolicyRuleInfo:      {gauge, policyLabels + "rule_name rule_type status_ready", "The classic rules that are loaded."},
	PolicyChanges:       {counter, policyLabels + "policy_change_type", "Changes to classic policies."},
	GeneratingResults:   {counter, celLabels, "Evaluations of generating policies."},
	GeneratingDuration:  {histogram, celLabels, "Time taken by generating policies."},
	MutatingResults:     {counter, celLabels + "policy_background_mode", "Evaluations of mutating policies."},
	MutatingDuration:    {histogram, celLabels + "policy_background_mode", "Time taken by mutating policies."},
	UpdateRequestTotal:  {gauge, "", "UpdateRequests that are not yet settled."},
	ClientQueries:       {counter, "operation client_type resource_kind", "Requests sent to the API server."},
	ControllerReconcile: {counter, "controller_name", "Items worked on."},
	ControllerRequeue:   {counter, "controller_name", "Items put back after a failure."},
	EventsDropped:       {counter, "", "Events dropped because too many were waiting."},
	TTLDeleted:          {counter, resourceLabels, "Objects deleted because their TTL passed."},
	TTLErrors:           {counter, resourceLabels, "Failures to delete an expired object."},
	TTLInfo:             {gauge, resourceLabels, "The resources watched for TTL labels."},
	CleanupDeleted:      {counter, deleteLabels + "resource_kind", "Objects deleted by cleanup policies."},
	CleanupErrors:       {counter, deleteLabels + "resource_kind", "Failures of cleanup policies."},
	DeletingDeleted:     {counter, deleteLabels + "resource", "Objects deleted by deleting policies."},
	DeletingErrors:      {counter, deleteLabels + "resource", "Failures of deleting policies."},
}

// Exposure is Kyverno's metrics ConfigMap.
type Exposure struct {
	Namespaces struct{ Include, Exclude []string }
	Buckets    []float64
	// Metrics is keyed by full name, with or without "_total".
	Metrics map[string]MetricExposure
}

// MetricExposure trims one metric.
type MetricExposure struct {
	Enabled        *bool     `json:"enabled"`
	DisabledLabels []string  `json:"disabledLabelDimensions"`
	Buckets        []float64 `json:"bucketBoundaries"`
}

// Kyverno exports metrics under Kyverno's names, so that its dashboards keep working.
type Kyverno struct {
	mu       sync.RWMutex
	exposure Exposure
	families map[Name]*family
	// levels remembers gauges, which unlike counters must survive a change of exposure.
	levels map[Name]map[string]float64
}

type family struct {
	vector *prometheus.MetricVec
	// kept indexes the labels that are exposed.
	kept []int
	// byNamespace is whether one of them is the policy's namespace.
	byNamespace bool
}

func newKyverno(version string) *Kyverno {
	k := &Kyverno{levels: map[Name]map[string]float64{}}
	k.Configure(Exposure{})
	k.Set(Info, 1, version)
	return k
}

// Configure applies the metrics ConfigMap. A change starts counters and histograms again from zero.
func (k *Kyverno) Configure(exposure Exposure) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.families != nil && reflect.DeepEqual(exposure, k.exposure) {
		return
	}
	k.exposure, k.families = exposure, map[Name]*family{}
	for name, definition := range definitions {
		full := "kyverno_" + string(name)
		trim, found := exposure.Metrics[full]
		if !found {
			trim = exposure.Metrics[strings.TrimSuffix(full, "_total")]
		}
		if trim.Enabled != nil && !*trim.Enabled {
			continue
		}
		f := &family{}
		var labels []string
		for i, label := range strings.Fields(definition.labels) {
			if !slices.Contains(trim.DisabledLabels, label) {
				labels, f.kept = append(labels, label), append(f.kept, i)
			}
		}
		f.byNamespace = slices.Contains(labels, "policy_namespace")
		switch definition.shape {
		case counter:
			f.vector = prometheus.NewCounterVec(prometheus.CounterOpts{Name: full, Help: definition.help}, labels).MetricVec
		case gauge:
			f.vector = prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: full, Help: definition.help}, labels).MetricVec
		case histogram:
			buckets := trim.Buckets
			if len(buckets) == 0 {
				buckets = exposure.Buckets
			}
			options := prometheus.HistogramOpts{Name: full, Help: definition.help, Buckets: slices.Compact(slices.Sorted(slices.Values(buckets)))}
			f.vector = prometheus.NewHistogramVec(options, labels).MetricVec
		}
		k.families[name] = f
	}
}

// Record adds to a counter or a histogram, unless the ConfigMap leaves out the namespace concerned.
func (k *Kyverno) Record(name Name, namespace string, value float64, labels ...string) {
	k.mu.RLock()
	defer k.mu.RUnlock()
	only := k.exposure.Namespaces
	if namespace != "" && (slices.Contains(only.Exclude, namespace) || len(only.Include) > 0 && !slices.Contains(only.Include, namespace)) {
		return
	}
	k.families[name].add(value, labels)
}

// Forget drops the counters and histograms of a policy. Classic ones spell no namespace as "-".
func (k *Kyverno) Forget(namespace, name string) {
	k.mu.RLock()
	defer k.mu.RUnlock()
	for _, f := range k.families {
		for _, spelling := range []string{namespace, cmp.Or(namespace, "-")} {
			f.vector.DeletePartialMatch(prometheus.Labels{"policy_namespace": spelling, "policy_name": name})
		}
		if !f.byNamespace {
			f.vector.DeletePartialMatch(prometheus.Labels{"policy_name": name})
		}
	}
}

// Set gives a gauge's series its value. Zero removes a series that has labels.
func (k *Kyverno) Set(name Name, value float64, labels ...string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.levels[name] == nil {
		k.levels[name] = map[string]float64{}
	}
	key := strings.Join(labels, "\x00")
	k.levels[name][key] = value
	if value == 0 && len(labels) > 0 {
		delete(k.levels[name], key)
	}
}

func (f *family) add(value float64, labels []string) {
	if f == nil {
		return
	}
	values := make([]string, len(f.kept))
	for i, index := range f.kept {
		values[i] = labels[index]
	}
	series, _ := f.vector.GetMetricWithLabelValues(values...) // An invalid value leaves no series to add to.
	switch series := series.(type) {
	case prometheus.Observer:
		series.Observe(value)
	case interface{ Add(float64) }:
		series.Add(value)
	}
}

// Describe describes nothing, which tells the registry that the labels may change.
func (*Kyverno) Describe(chan<- *prometheus.Desc) {}

// Collect implements prometheus.Collector.
func (k *Kyverno) Collect(out chan<- prometheus.Metric) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for name, f := range k.families {
		if definitions[name].shape == gauge {
			f.vector.Reset()
			for key, value := range k.levels[name] {
				f.add(value, strings.Split(key, "\x00"))
			}
		}
		f.vector.Collect(out)
	}
}
