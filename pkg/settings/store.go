package settings

import (
	"context"
	"fmt"
	"sync/atomic"

	"go.uber.org/zap"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/metrics"
)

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
	store.feed = follow(config.Main, func(data map[string]string) error {
		values, err := Parse(data)
		store.values.Store(values)
		return err
	})
	if config.Metrics != "" {
		follow(config.Metrics, func(data map[string]string) error {
			exposure, err := parseExposure(data)
			m.Kyverno.Configure(exposure)
			return err
		})
	}
	store.feed.Await(ctx)
	return store, wait.PollUntilContextCancel(ctx, cluster.RetryInterval, true, func(context.Context) (bool, error) {
		err := store.feed.Err()
		return err == nil || apierrors.IsForbidden(err), nil
	})
}
