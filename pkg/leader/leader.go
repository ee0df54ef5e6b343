// Package leader lets one replica at a time work, by Kyverno's Lease.
package leader

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

// The Lease lasts, and has to be renewed within, these many retry periods, as in Kyverno.
const (
	leasePeriods = 6
	renewPeriods = 5
)

// ErrLost means that another replica has the Lease, or may have.
var ErrLost = errors.New("lost the Lease")

// Config names the Lease and its candidate.
type Config struct {
	Namespace, Name, Identity string
	RetryPeriod               time.Duration
}

// Election is one replica's candidacy.
type Election struct {
	resourcelock.Interface
	newLock func() resourcelock.Interface
	period  time.Duration
	// renewedAt is when the last renewal that worked was sent.
	renewedAt atomic.Pointer[time.Time]
}

// New makes an election with a client of its own, so that no backlog delays a renewal.
func New(base *rest.Config, config Config) (*Election, error) {
	base = rest.CopyConfig(base)
	base.Timeout = max(time.Second, renewPeriods*config.RetryPeriod/2)
	base.QPS = -1
	client, err := coordinationv1.NewForConfig(base)
	if err != nil {
		return nil, err
	}
	newLock := func() resourcelock.Interface {
		return &resourcelock.LeaseLock{
			LeaseMeta: metav1.ObjectMeta{Namespace: config.Namespace, Name: config.Name}, Client: client,
			LockConfig: resourcelock.ResourceLockConfig{Identity: config.Identity},
		}
	}
	return &Election{Interface: newLock(), newLock: newLock, period: config.RetryPeriod}, nil
}

// Create implements resourcelock.Interface.
func (e *Election) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return e.note(time.Now(), record, e.Interface.Create(ctx, record))
}

// Update implements resourcelock.Interface.
func (e *Election) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return e.note(time.Now(), record, e.Interface.Update(ctx, record))
}

func (e *Election) note(sent time.Time, record resourcelock.LeaderElectionRecord, err error) error {
	if err == nil && record.HolderIdentity == e.Identity() {
		e.renewedAt.Store(&sent)
	}
	return err
}

// Holds is whether the Lease cannot have passed to another replica by expiring.
func (e *Election) Holds() bool {
	renewedAt := e.renewedAt.Load()
	return renewedAt != nil && time.Since(*renewedAt) < leasePeriods*e.period
}

// Fence wraps a transport so that it sends no write unless the Lease is held. A process that wakes from
// a long pause would otherwise write for a while before it noticed that it had been replaced.
func (e *Election) Fence(next http.RoundTripper) http.RoundTripper { return fence{e, next} }

type fence struct {
	election *Election
	next     http.RoundTripper
}

func (f fence) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Method == http.MethodGet || f.election.Holds() {
		return f.next.RoundTrip(request)
	}
	if request.Body != nil {
		_ = request.Body.Close()
	}
	return nil, ErrLost
}

// Run waits for the Lease and then calls lead, whose context ends with ctx or with the Lease. The Lease
// is handed over only after lead has returned.
func (e *Election) Run(ctx context.Context, lead func(context.Context) error) error {
	campaign, resign := context.WithCancel(context.WithoutCancel(ctx))
	defer resign()
	leading, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	elected := make(chan struct{})
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: e, ReleaseOnCancel: true,
		LeaseDuration: max(time.Second, leasePeriods*e.period), RenewDeadline: renewPeriods * e.period, RetryPeriod: e.period,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(term context.Context) {
				close(elected)
				<-term.Done()
				stop(ErrLost)
			},
			OnStoppedLeading: func() {},
			OnNewLeader: func(identity string) {
				if renewed := e.renewedAt.Load(); renewed != nil && identity != e.Identity() && e.takenOver(campaign) {
					e.renewedAt.Store(nil)
					stop(ErrLost)
				}
			},
		},
	})
	if err != nil {
		return err
	}
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		elector.Run(campaign)
	}()
	select {
	case <-elected:
		err = lead(leading)
	case <-ctx.Done():
	}
	if errors.Is(context.Cause(leading), ErrLost) {
		return ErrLost
	}
	resign()
	<-ended
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// takenOver tells word of a new leader from late word of the one before this replica.
func (e *Election) takenOver(ctx context.Context) bool {
	record, _, err := e.newLock().Get(ctx) // A lock is not safe for concurrent use.
	return err == nil && record.HolderIdentity != e.Identity()
}
