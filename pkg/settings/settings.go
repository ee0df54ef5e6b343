// Package settings follows Kyverno's two ConfigMaps. Both are optional.
package settings

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/understudy/understudy/pkg/metrics"
	"github.com/understudy/understudy/pkg/world"
)

// Values are the main ConfigMap's settings. They are immutable.
type Values struct {
	world.Settings
	Filters       Filters
	SuccessEvents bool
	// successActions narrows SuccessEvents, if it is not empty.
	successActions []string
}

// WantsSuccess is whether a success event with this action is to be sent.
func (v *Values) WantsSuccess(action string) bool {
	return v.SuccessEvents && (len(v.successActions) == 0 || slices.Contains(v.successActions, action))
}

// Parse reads the main ConfigMap's data. A value that it cannot read keeps its default and is named in
// the error.
func Parse(data map[string]string) (*Values, error) {
	values := &Values{
		DefaultRegistry: "docker.io", DefaultRegistryMutation: true, MaxContextSize: 2 << 20,
		successActions: list(data["successEventActions"]),
	}
	var problems []error
	read := func(key string, parse func(string) error) {
		if text := strings.TrimSpace(data[key]); text != "" {
			if err := parse(text); err != nil {
				problems = append(problems, fmt.Errorf("%s: %w", key, err))
			}
		}
	}
	flag := func(into *bool) func(string) error {
		return func(text string) error {
			value, err := strconv.ParseBool(text)
			if err == nil {
				*into = value
			}
			return err
		}
	}
	read("generateSuccessEvents", flag(&values.SuccessEvents))
	read("enableDefaultRegistryMutation", flag(&values.DefaultRegistryMutation))
	read("defaultRegistry", func(text string) error { values.DefaultRegistry = text; return nil })
	read("resourceFilters", func(text string) (err error) { values.Filters, err = parseFilters(text); return err })
	read("maxContextSize", func(text string) error {
		size, err := resource.ParseQuantity(text)
		if err == nil {
			values.MaxContextSize = size.Value()
		}
		return err
	})
	return values, errors.Join(problems...)
}

func list(text string) []string {
	var items []string
	for item := range strings.SplitSeq(text, ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

// parseExposure reads the metrics ConfigMap's data.
func parseExposure(data map[string]string) (metrics.Exposure, error) {
	var exposure metrics.Exposure
	var problems []error
	decode := func(key, text string, into any) {
		if data[key] == "" {
			return
		}
		if err := json.Unmarshal([]byte(text), into); err != nil {
			problems = append(problems, fmt.Errorf("%s: %w", key, err))
		}
	}
	decode("namespaces", data["namespaces"], &exposure.Namespaces)
	decode("metricsExposure", data["metricsExposure"], &exposure.Metrics)
	decode("bucketBoundaries", "["+data["bucketBoundaries"]+"]", &exposure.Buckets)
	return exposure, errors.Join(problems...)
}
