package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/understudy/understudy/test/harness"
)

// profileSlice is the length of one CPU profile, in seconds. The endpoint needs to know it ahead, so
// a run leaves a numbered series, which 'go tool pprof' merges.
const profileSlice = 2

// profiler saves profiles until stop is closed.
type profiler struct {
	stop    chan struct{}
	running sync.WaitGroup
	// ofController is set once the controller's are being saved too.
	ofController bool
}

// fetcher reads a path of a process that serves pprof.
type fetcher func(ctx context.Context, path string) ([]byte, error)

// startProfile begins with the API server, and adds our controller once that runs.
func (t *trial) startProfile() {
	if !t.profile {
		return
	}
	prefix := filepath.Join(t.out, t.name)
	if t.profiler == nil {
		t.profiler = &profiler{stop: make(chan struct{})}
		t.profiler.follow(prefix+".apiserver", func(ctx context.Context, path string) ([]byte, error) {
			return t.Client.Discovery().RESTClient().Get().RequestURI(path).DoRaw(ctx)
		})
	}
	if controller := t.controller; controller != nil && !t.side.isKyverno() && !t.profiler.ofController {
		t.profiler.ofController = true
		t.profiler.follow(prefix, func(ctx context.Context, path string) ([]byte, error) {
			return harness.Fetch(ctx, controller.ProfileURL+path)
		})
	}
}

func (t *trial) stopProfile() {
	if t.profiler != nil {
		close(t.profiler.stop)
		t.profiler.running.Wait()
		t.profiler = nil
	}
}

func (p *profiler) follow(prefix string, fetch fetcher) {
	p.running.Go(func() {
		if err := p.record(prefix, fetch); err != nil {
			log.Printf("saving a profile: %v", err)
		}
	})
}

func (p *profiler) record(prefix string, fetch fetcher) error {
	for slice := 0; ; slice++ {
		select {
		case <-p.stop:
			return fetch.save("heap", prefix+".heap.pprof")
		default:
		}
		if err := fetch.save(fmt.Sprint("profile?seconds=", profileSlice), fmt.Sprintf("%s.cpu.%03d.pprof", prefix, slice)); err != nil {
			return err
		}
	}
}

func (f fetcher) save(profile, file string) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	body, err := f(ctx, "/debug/pprof/"+profile)
	if err != nil {
		return err
	}
	return os.WriteFile(file, body, 0o644)
}
