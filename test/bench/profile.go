package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/understudy/understudy/test/harness"
)

// profileSlice is the length of one CPU profile, in seconds. The endpoint needs to know it ahead, so
// a run leaves a numbered series, which 'go tool pprof' merges.
const profileSlice = 2

// profiler saves profiles until stop is closed, and then closes stopped.
type profiler struct{ stop, stopped chan struct{} }

func (t *trial) startProfile() {
	if !t.profile || t.side.isKyverno() || t.profiler != nil {
		return
	}
	p := &profiler{stop: make(chan struct{}), stopped: make(chan struct{})}
	t.profiler = p
	go func(url, prefix string) {
		defer close(p.stopped)
		if err := p.record(url, prefix); err != nil {
			log.Printf("saving a profile: %v", err)
		}
	}(t.controller.ProfileURL+"/debug/pprof/", filepath.Join(t.out, t.name))
}

func (t *trial) stopProfile() {
	if t.profiler != nil {
		close(t.profiler.stop)
		<-t.profiler.stopped
		t.profiler = nil
	}
}

func (p *profiler) record(url, prefix string) error {
	for slice := 0; ; slice++ {
		select {
		case <-p.stop:
			return download(url+"heap", prefix+".heap.pprof")
		default:
		}
		if err := download(fmt.Sprint(url, "profile?seconds=", profileSlice), fmt.Sprintf("%s.cpu.%03d.pprof", prefix, slice)); err != nil {
			return err
		}
	}
}

func download(url, path string) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	body, err := harness.Fetch(ctx, url)
	if err != nil {
		return err
	}
	return os.WriteFile(path, body, 0o644)
}
