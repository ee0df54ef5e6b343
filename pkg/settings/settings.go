// Package settings follows Kyverno's two ConfigMaps. Both are optional.
package settings

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"go.uber.org/zap"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/understudy/understudy/pkg/cluster"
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
		Settings:       world.Settings{DefaultRegistry: "docker.io", DefaultRegistryMutation: true, MaxContextSize: 2 << 20},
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
	read("resourceFilters", func(text string) (err error) { values.Filters, err = ParseFilters(text); return err })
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

// ParseExposure reads the metrics ConfigMap's data.
func ParseExposure(data map[string]string) (metrics.Exposure, error) {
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

// Config names the ConfigMaps.
type Config struct {
	Namespace string
	Main      string
	Metrics   string
}

// Store has the current Values.
type Store struct {
	values atomic.Pointer[Values]
	feed   *cluster.Feed
}

// Refused is why the account may not read the main ConfigMap, if so. Its filters are then unknown.
func (s *Store) Refused() error {
	if err := s.feed.Err(); apierrors.IsForbidden(err) {
		return fmt.Errorf("reading the resourceFilters: %w", err)
	}
	return nil
}

// Current returns the settings as they stand.
func (s *Store) Current() *Values { return s.values.Load() }

// Follow returns once the main ConfigMap has been read, because its filters say what must be left
// alone, and keeps following both ConfigMaps until ctx ends.
func Follow(ctx context.Context, config Config, client *cluster.Client, log *zap.Logger, m *metrics.Metrics) (*Store, error) {
	store := &Store{}
	defaults, _ := Parse(nil)
	store.values.Store(defaults)
	follow := func(name string, apply func(map[string]string) error) *cluster.Feed {
		query := cluster.Query{Resource: cluster.ConfigMaps, Namespace: config.Namespace, Name: name, Bodies: true}
		return client.Follow(ctx, query, cluster.NewMirror(func(_ types.NamespacedName, object *unstructured.Unstructured) {
			if object == nil {
				return // Filters that vanish with their ConfigMap would expose what they protect.
			}
			data, _, _ := unstructured.NestedStringMap(object.Object, "data")
			if err := apply(data); err != nil {
				log.Error("ignoring part of a ConfigMap", zap.String("name", name), zap.Error(err))
			}
		}))
	}
	feed := follow(config.Main, func(data map[string]string) error {
		values, err := Parse(data)
		store.values.Store(values)
		return err
	})
	if config.Metrics != "" {
		follow(config.Metrics, func(data map[string]string) error {
			exposure, err := ParseExposure(data)
			m.Kyverno.Configure(exposure)
			return err
		})
	}
	store.feed = feed
	<-feed.Settled()
	return store, wait.PollUntilContextCancel(ctx, cluster.RetryInterval, true, func(context.Context) (bool, error) {
		err := feed.Err()
		return err == nil || apierrors.IsForbidden(err), nil
	})
}
