package report

import (
	"context"
	"sync"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/flowcontrol"
	"k8s.io/client-go/util/retry"

	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/metrics"
)

const (
	senders = 32
	// Messages wait behind real work until this share of the outbox is full, or for holdLimit.
	holdShare = 4
	holdLimit = 5 * time.Second
	holdStep  = 20 * time.Millisecond
)

// outbox sends messages in the background. When it is full, new ones are dropped and counted.
type outbox struct {
	what     string
	reporter *Reporter
	waiting  chan message
	// reserve is how many places only urgent messages may take.
	reserve int
	pace    flowcontrol.RateLimiter
	// complain logs the first failure only: the counter shows the rest.
	complain sync.Once
}

type message struct {
	send func(context.Context) error
	// holdUntil is zero for a message that is urgent.
	holdUntil time.Time
}

func newOutbox(what string, size, reserve int, reporter *Reporter) *outbox {
	return &outbox{what: what, reporter: reporter, waiting: make(chan message, max(size, 1)), reserve: reserve, pace: flowcontrol.NewFakeAlwaysRateLimiter()}
}

func (o *outbox) paced(qps float32, burst int) *outbox {
	if qps > 0 {
		o.pace = flowcontrol.NewTokenBucketRateLimiter(qps, max(burst, 1))
	}
	return o
}

func (o *outbox) add(urgent bool, send func(context.Context) error) {
	if o.reporter.config.Silent {
		return
	}
	next := message{send: send}
	if !urgent {
		if next.holdUntil = time.Now().Add(holdLimit); len(o.waiting) >= cap(o.waiting)-o.reserve {
			o.drop()
			return
		}
	}
	select {
	case o.waiting <- next:
	default:
		o.drop()
	}
}

func (o *outbox) drop() {
	o.reporter.metrics.Dropped.WithLabelValues(o.what).Inc()
	if o == o.reporter.events {
		o.reporter.metrics.Kyverno.Record(metrics.EventsDropped, "", 1)
	}
}

func (o *outbox) run(ctx context.Context) {
	var sending sync.WaitGroup
	defer sending.Wait()
	slots := make(chan struct{}, senders)
	for {
		select {
		case <-ctx.Done():
			return
		case next := <-o.waiting:
			for time.Now().Before(next.holdUntil) && len(o.waiting) < cap(o.waiting)/holdShare && o.reporter.config.Busy() {
				if cluster.Sleep(ctx, holdStep) != nil {
					return
				}
			}
			slots <- struct{}{}
			sending.Go(func() {
				o.deliver(ctx, next)
				<-slots
			})
		}
	}
}

func (o *outbox) deliver(ctx context.Context, next message) {
	if o.pace.Wait(ctx) != nil {
		return
	}
	transient := func(err error) bool {
		return ctx.Err() == nil && (apierrors.IsInternalError(err) || apierrors.ReasonForError(err) == "")
	}
	err := retry.OnError(retry.DefaultBackoff, transient, func() error { return next.send(ctx) })
	if err == nil || ctx.Err() != nil || apierrors.IsAlreadyExists(err) || cluster.IsAbsent(err) || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return
	}
	o.drop()
	o.complain.Do(func() {
		o.reporter.log.Warn("cannot send; further failures are only counted", zap.String("what", o.what), zap.Error(err))
	})
}
