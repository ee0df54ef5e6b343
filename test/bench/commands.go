package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/understudy/understudy/test/process"
)

var tenantName = regexp.MustCompile(tenantSet + `-\d{6}`)

func plan(ctx context.Context, t *trial) (sample, error) {
	const changesFound = 1
	file := filepath.Join(t.Dir, "edited-policy.yaml")
	if err := os.WriteFile(file, []byte(settingsPolicy(2)), 0o600); err != nil {
		return sample{}, err
	}
	s, output, err := t.runCommand(ctx, changesFound, "plan", "-f", file)
	if err != nil {
		return s, err
	}
	if named := sets.New(tenantName.FindAllString(output, -1)...).Len(); named != len(t.tenants) {
		return s, fmt.Errorf("the plan names %d of %d namespaces: %.500s", named, len(t.tenants), output)
	}
	return s, t.verify(ctx, change{apply, settingsOf(t.tenants, 1)})
}

func status(ctx context.Context, t *trial) (sample, error) {
	s, output, err := t.runCommand(ctx, 0, "status")
	if err == nil && !regexp.MustCompile(fmt.Sprintf(`"targets":\s*%d\b`, len(t.tenants))).MatchString(output) {
		err = fmt.Errorf("the status does not count %d targets: %.500s", len(t.tenants), output)
	}
	return s, err
}

// runCommand times a subcommand from its start to its exit.
func (t *trial) runCommand(ctx context.Context, exitCode int, args ...string) (s sample, output string, err error) {
	kubeconfig, err := t.WriteKubeconfig(operatorAccount, t.operatorConfig)
	if err != nil {
		return s, "", err
	}
	mark, err := t.AuditMark()
	if err != nil {
		return s, "", err
	}
	began := time.Now()
	child, err := process.Start(process.Spec{
		Path: t.binary, Args: append(args, "-o", "json", "--kubeconfig", kubeconfig), Log: filepath.Join(t.Dir, args[0]+".log"),
	})
	if err != nil {
		return s, "", err
	}
	defer child.Kill()
	// The kernel forgets a process's peak when it ends, so the last reading has to do.
	for running := true; running; {
		if usage, err := child.Usage(); err == nil {
			s.CPUSeconds, s.PeakMiB = usage.CPU.Seconds(), mebibytes(usage.PeakMemory)
		}
		select {
		case <-child.Done():
			running = false
		case <-ctx.Done():
			return s, "", ctx.Err()
		case <-time.After(checkInterval):
		}
	}
	s.Seconds, s.Baseline = time.Since(began).Seconds(), t.baseline.targetSeconds()

	exited, code := child.Wait(), 0
	if exit, failed := errors.AsType[*exec.ExitError](exited); failed {
		code = exit.ExitCode()
	}
	if code != exitCode {
		return s, "", errors.Join(fmt.Errorf("the exit code is %d, not %d", code, exitCode), exited)
	}
	requests, err := t.Requests(userOf(homeNamespace, operatorAccount), mark)
	s.calls = countCalls(requests)
	return s, child.Output(), err
}
