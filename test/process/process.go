// Package process runs the servers of a test as child processes that do not outlive their parent.
package process

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"
)

const (
	pollInterval = 25 * time.Millisecond
	tailLines    = 20
)

// Spec says what to run.
type Spec struct {
	Path string
	Args []string
	// Env is added to the parent's environment.
	Env []string
	// Log is the file to which both output streams are appended.
	Log string
	// Prepare, if set, has the last word on the command, such as its root folder and its user.
	Prepare func(*exec.Cmd)
}

// Process is a child that has been started.
type Process struct {
	spec Spec
	cmd  *exec.Cmd
	// logStart is where this child's output begins, as a log is shared by successive children.
	logStart int64
	done     chan struct{}
	// err may be read once done is closed.
	err error
}

// Start starts a child. On Linux the kernel kills it when the parent ends, however that happens.
func Start(spec Spec) (*Process, error) {
	log, err := os.OpenFile(spec.Log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	info, err := log.Stat()
	if err != nil {
		return nil, err
	}

	cmd := exec.Command(spec.Path, spec.Args...)
	cmd.Env = append(os.Environ(), spec.Env...)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = dieWithParent()
	if spec.Prepare != nil {
		spec.Prepare(cmd)
	}
	p := &Process{spec: spec, cmd: cmd, logStart: info.Size(), done: make(chan struct{})}

	started := make(chan error)
	go func() {
		// The parent-death signal follows the thread that forked, so that thread has to stay.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			p.err = cmd.Wait()
			close(p.done)
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	return p, nil
}

// PID is the child's process ID.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Done is closed once the child has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Wait waits for the child to end. The error is nil for exit status 0.
func (p *Process) Wait() error {
	<-p.done
	if p.err != nil {
		return p.explain(p.err)
	}
	return nil
}

// Signal sends a signal, such as SIGSTOP or SIGCONT.
func (p *Process) Signal(signal os.Signal) error { return p.cmd.Process.Signal(signal) }

// Kill ends the child with SIGKILL, if it still runs, and waits for it.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // It fails only if the child has ended.
	<-p.done
}

// Terminate sends SIGTERM and returns as Wait does. A child that outstays the grace period is
// killed, which is an error.
func (p *Process) Terminate(grace time.Duration) error {
	_ = p.Signal(syscall.SIGTERM) // It fails only if the child has ended, which Wait reports.
	select {
	case <-p.done:
		return p.Wait()
	case <-time.After(grace):
		p.Kill()
		return p.explain(fmt.Errorf("still running %s after SIGTERM", grace))
	}
}

// Await repeats the check until it passes, the child ends or the timeout is over.
func (p *Process) Await(ctx context.Context, timeout time.Duration, check func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for {
		err := check(ctx)
		if err == nil {
			return nil
		}
		select {
		case <-p.done:
			return p.explain(errors.Join(errors.New("ended early"), p.err))
		case <-ctx.Done():
			return p.explain(fmt.Errorf("%w: %w", ctx.Err(), err))
		case <-time.After(pollInterval):
		}
	}
}

// Output is all that the child has printed so far.
func (p *Process) Output() string {
	log, err := os.ReadFile(p.spec.Log)
	if err != nil {
		return err.Error()
	}
	return string(log[min(p.logStart, int64(len(log))):])
}

// explain adds the child's name and last words to an error.
func (p *Process) explain(err error) error {
	lines := strings.SplitAfter(p.Output(), "\n")
	tail := strings.Join(lines[max(0, len(lines)-tailLines):], "")
	return fmt.Errorf("%s: %w\nits log ends:\n%s", filepath.Base(p.spec.Path), err, tail)
}
