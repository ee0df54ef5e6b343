package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/understudy/understudy/test/process"
)

const (
	errandFlag = "errand"
	readyWord  = "ready"
)

// errand is the careful floor's part in one run. Like a controller, it has a process of its own.
type errand struct {
	Kubeconfig string
	Workers    int
	// Watches are opened ahead. The lists and then the wait come before the writes.
	Watches, Lists, Writes []call
	Wait                   time.Duration
}

// dispatch starts the errand's process, and returns what sets it off and waits for its end.
func (t *trial) dispatch(ctx context.Context, e errand) (func(context.Context) error, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	if e.Kubeconfig, err = t.WriteKubeconfig("careful", t.account); err != nil {
		return nil, err
	}
	file := filepath.Join(t.Dir, "errand.json")
	text, _ := json.Marshal(e) // Strings and numbers always encode.
	if err := os.WriteFile(file, text, 0o600); err != nil {
		return nil, err
	}
	child, err := process.Start(process.Spec{Path: self, Args: []string{"--" + errandFlag, file}, Log: file + ".log"})
	if err != nil {
		return nil, err
	}
	t.closers = append(t.closers, child.Kill)
	err = child.Await(ctx, startTimeout, func(context.Context) error {
		if !strings.Contains(child.Output(), readyWord) {
			return errors.New("the careful floor has yet to connect")
		}
		return nil
	})
	return func(ctx context.Context) error {
		defer context.AfterFunc(ctx, child.Kill)()
		return errors.Join(child.Signal(syscall.SIGHUP), child.Wait())
	}, err
}

// runErrand is all that the careful floor's process does.
func runErrand(ctx context.Context, file string) error {
	text, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	var e errand
	if err := json.Unmarshal(text, &e); err != nil {
		return err
	}
	config, err := clientcmd.BuildConfigFromFlags("", e.Kubeconfig)
	if err != nil {
		return err
	}
	client, err := newBareClient(ctx, config)
	if err != nil {
		return err
	}
	for _, watch := range e.Watches {
		events, err := client.open(ctx, watch)
		if err != nil {
			return err
		}
		go func() { _ = drain(events) }() // It ends with the process.
	}
	start, stop := signal.NotifyContext(ctx, syscall.SIGHUP)
	defer stop()
	fmt.Println(readyWord)
	<-start.Done()
	if err := client.sendAll(ctx, e.Workers, e.Lists); err != nil {
		return err
	}
	time.Sleep(e.Wait)
	return client.sendAll(ctx, e.Workers, e.Writes)
}
