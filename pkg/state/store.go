package state

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/cluster"
)

const (
	// Name is the ConfigMap's.
	Name = "understudy-state"
	// The ConfigMap's keys. A format that an older release cannot read would get a key of its own.
	sealKey  = "key"
	modeKey  = "standalone"
	rulesKey = "rules.v1.json"

	saveInterval = time.Second
	// Early saves are at least shortestRest apart, and write no more than earlyBytes a second.
	shortestRest = 150 * time.Millisecond
	earlyBytes   = 128 << 10
)

// Store reads the state once and then keeps it up to date. Only the leader has one that saves.
type Store struct {
	client    *cluster.Client
	namespace string
	log       *zap.Logger
	// Key seals records. It is empty if there is no state yet.
	Key string
	// Standalone is how the last leader ran.
	Standalone bool
	// Loaded is the state as it was found.
	Loaded  *Snapshot
	sources []func(*Snapshot)

	mu sync.Mutex
	// saved is the text in the cluster, and version the ConfigMap's resourceVersion if it exists.
	saved, version string
	lastProblem    string
	// savedAt is when the state that the cluster holds was taken. It can be read during a save.
	savedAt atomic.Pointer[time.Time]
}

// Load reads the state. It writes nothing.
func Load(ctx context.Context, client *cluster.Client, namespace string, log *zap.Logger) (*Store, error) {
	s := &Store{client: client, namespace: namespace, log: log, Loaded: NewSnapshot()}
	object, err := client.Get(ctx, cluster.ConfigMaps, namespace, Name)
	if err != nil {
		return nil, fmt.Errorf("reading ConfigMap %s/%s: %w", namespace, Name, err)
	}
	if object == nil {
		return s, nil
	}
	data, _, _ := unstructured.NestedStringMap(object.Object, "data")
	s.Key, s.saved, s.version = data[sealKey], data[rulesKey], object.GetResourceVersion()
	s.Standalone = data[modeKey] == "true"
	if loaded, err := decode(s.saved); err != nil {
		log.Error("the stored state is unreadable; rules start from their policies' creation", zap.String("name", Name), zap.Error(err))
	} else {
		s.Loaded = loaded
	}
	return s, nil
}

// Claim stores the way to run, and a new key if there is none. A record sealed with a key that is then
// lost is no longer trusted, so this comes before any is written.
func (s *Store) Claim(ctx context.Context, standalone bool) error {
	if s.Key != "" && s.Standalone == standalone {
		return nil
	}
	s.Key, s.Standalone = cmp.Or(s.Key, rand.Text()), standalone
	if err := s.write(ctx, cmp.Or(s.saved, "null")); err != nil {
		return fmt.Errorf("writing ConfigMap %s/%s: %w", s.namespace, Name, err)
	}
	return nil
}

// From adds a source of the state. Sources are asked in order, so one that hands work on to another
// has to be added first.
func (s *Store) From(source func(*Snapshot)) { s.sources = append(s.sources, source) }

// Run saves the state whenever it has changed, until ctx ends.
func (s *Store) Run(ctx context.Context) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := s.Save(ctx); err != nil && ctx.Err() == nil && err.Error() != s.lastProblem {
			s.lastProblem = err.Error()
			s.log.Warn("cannot save the state; retrying", zap.Error(err))
		}
	}, saveInterval)
}

// Save returns nil once the cluster holds the state as it is now.
func (s *Store) Save(ctx context.Context) error { return s.SaveSince(ctx, time.Now()) }

// Rest is how long to wait between saves that come ahead of the regular ones.
func (s *Store) Rest() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return max(shortestRest, time.Duration(len(s.saved))*time.Second/earlyBytes)
}

// Holds is whether the cluster has the state as it was at a time, or later.
func (s *Store) Holds(since time.Time) bool {
	savedAt := s.savedAt.Load()
	return savedAt != nil && savedAt.After(since)
}

// SaveSince returns nil once the cluster holds the state as it was at a time, or later.
func (s *Store) SaveSince(ctx context.Context, since time.Time) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.Holds(since) {
		return nil
	}
	defer func(began time.Time) {
		if err == nil {
			s.savedAt.Store(&began)
		}
	}(time.Now())
	snapshot := NewSnapshot()
	for _, source := range s.sources {
		source(snapshot)
	}
	text, err := snapshot.encode()
	if err != nil || text == s.saved {
		return err
	}
	err = s.write(ctx, text)
	if cluster.IsStale(err) || cluster.IsAbsent(err) {
		// The next try overwrites it. A leader that has been replaced stops before then.
		if current, getErr := s.client.GetMetadata(ctx, cluster.ConfigMaps, s.namespace, Name); getErr == nil {
			if s.saved, s.version = "", ""; current != nil {
				s.version = current.ResourceVersion
			}
		}
	}
	return err
}

func (s *Store) write(ctx context.Context, text string) error {
	object := &unstructured.Unstructured{Object: map[string]any{"data": map[string]any{sealKey: s.Key, modeKey: strconv.FormatBool(s.Standalone), rulesKey: text}}}
	object.SetGroupVersionKind(cluster.ConfigMaps.GVK())
	object.SetName(Name)
	object.SetLabels(map[string]string{api.KeepMark: "true"})
	object.SetResourceVersion(s.version)
	object.SetNamespace(s.namespace)
	verb := cluster.Update
	if s.version == "" {
		verb = cluster.Create
	}
	stored, err := s.client.Bookkeep(ctx, verb, cluster.ConfigMaps, object)
	if err == nil {
		s.saved, s.version = text, stored.GetResourceVersion()
	}
	return err
}
