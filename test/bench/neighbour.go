package main

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/understudy/understudy/test/harness"
)

const (
	idleProbes  = 40
	refusalSpan = 3 * time.Second
)

func neighbourScenarios() []scenario {
	return []scenario{
		{at: largestSize, mode: harness.BesideKyverno, once: true, workloads: []workload{{
			name: "neighbour", about: "Latency of another account's reads, 20 a second, during a rollout", sides: floorAndOurs, run: neighbour,
		}}},
		{at: largestSize, mode: harness.BesideKyverno, once: true, workloads: []workload{{
			name: "throttle", about: "A rollout whose writes get 429 for 3 s once a fifth are through", sides: onlyOurs, run: throttled,
			targets: []target{slowsDown},
		}}},
	}
}

func neighbour(ctx context.Context, t *trial) (sample, error) {
	client, err := newBareClient(ctx, t.operatorConfig)
	if err != nil {
		return sample{}, err
	}
	idle, err := probe(ctx, client, upTo(idleProbes))
	if err != nil {
		return sample{}, err
	}
	var busy percentiles
	w := t.rolloutWork()
	w.meanwhile = func(ctx context.Context, done <-chan struct{}) (err error) {
		busy, err = probe(ctx, client, until(done))
		return err
	}
	s, err := t.launchAndMeasure(ctx, w)
	s.Latency, s.IdleLatency = busy, idle
	return s, err
}

func probe(ctx context.Context, client bareClient, more func(sent int) bool) (percentiles, error) {
	var mu sync.Mutex
	var delays []time.Duration
	err := everyTick(ctx, more, func(ctx context.Context) error {
		began := time.Now()
		err := client.send(ctx, call{Verb: http.MethodGet, Path: "/api/v1/namespaces/" + homeNamespace})
		took := time.Since(began)
		mu.Lock()
		defer mu.Unlock()
		delays = append(delays, took)
		return err
	})
	return percentilesOf(delays), err
}

func throttled(ctx context.Context, t *trial) (sample, error) {
	g := &gate{after: len(t.tenants) / 5, span: refusalSpan}
	account, stop, err := g.serve(t.account)
	if err != nil {
		return sample{}, err
	}
	t.account, t.closers = account, append(t.closers, stop)
	s, err := rollout(ctx, t)
	if s.Pace = g.pace(); err == nil && s.Pace.Refused == 0 {
		err = errors.New("no write was refused")
	}
	return s, err
}
