package harness

import (
	"bytes"
	"context"
	"slices"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// Metrics is one scrape, by metric name.
type Metrics map[string]*dto.MetricFamily

// Metrics scrapes the controller.
func (c *Controller) Metrics(ctx context.Context) (Metrics, error) {
	body, err := Fetch(ctx, c.MetricsURL+"/metrics")
	if err != nil {
		return nil, err
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	return parser.TextToMetricFamilies(bytes.NewReader(body))
}

// Sum adds up the series of a metric that have all the labels, each given as "name=value". A
// histogram counts as its number of observations.
func (m Metrics) Sum(name string, labels ...string) float64 {
	var sum float64
	for _, series := range m[name].GetMetric() {
		lacks := func(label string) bool {
			return !slices.ContainsFunc(series.GetLabel(), func(pair *dto.LabelPair) bool {
				return pair.GetName()+"="+pair.GetValue() == label
			})
		}
		if !slices.ContainsFunc(labels, lacks) {
			sum += series.GetCounter().GetValue() + series.GetGauge().GetValue() + float64(series.GetHistogram().GetSampleCount())
		}
	}
	return sum
}
