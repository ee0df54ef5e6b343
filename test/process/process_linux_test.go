package process

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// parentLog, when set, makes the test binary act as a parent that starts a child and waits.
const parentLog = "PROCESS_TEST_PARENT_LOG"

func TestMain(m *testing.M) {
	if log := os.Getenv(parentLog); log != "" {
		child, err := Start(Spec{Path: "sleep", Args: []string{"60"}, Log: log})
		if err != nil {
			panic(err)
		}
		fmt.Println(child.PID())
		<-child.Done()
		return
	}
	m.Run()
}

func shell(t *testing.T, script string) *Process {
	t.Helper()
	p, err := Start(Spec{Path: "sh", Args: []string{"-c", script}, Log: filepath.Join(t.TempDir(), "log")})
	require.NoError(t, err)
	t.Cleanup(p.Kill)
	return p
}

func TestAChildDiesWithAKilledParent(t *testing.T) {
	dir := t.TempDir()
	parent, err := Start(Spec{Path: os.Args[0], Env: []string{parentLog + "=" + dir + "/child"}, Log: dir + "/parent"})
	require.NoError(t, err)
	t.Cleanup(parent.Kill)
	var pid int
	require.NoError(t, parent.Await(t.Context(), time.Minute, func(context.Context) error {
		_, err := fmt.Sscan(parent.Output(), &pid)
		return err
	}))
	running := func() bool {
		stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		return err == nil && !strings.Contains(string(stat), ") Z ")
	}
	require.True(t, running())

	parent.Kill()

	assert.Eventually(t, func() bool { return !running() }, 10*time.Second, 10*time.Millisecond)
}

func TestAnEarlyEndIsReportedWithTheLog(t *testing.T) {
	p := shell(t, "echo address in use; exit 3")

	err := p.Await(t.Context(), time.Minute, func(context.Context) error { return errors.New("not up") })

	require.ErrorContains(t, err, "exit status 3")
	assert.ErrorContains(t, err, "address in use")
}

func TestTerminateKillsAChildThatIgnoresIt(t *testing.T) {
	p := shell(t, "trap '' TERM; echo up; exec sleep 60")
	require.Eventually(t, func() bool { return p.Output() != "" }, 10*time.Second, 10*time.Millisecond)

	assert.ErrorContains(t, p.Terminate(50*time.Millisecond), "after SIGTERM")
}

func TestUsageCountsABusyChild(t *testing.T) {
	p := shell(t, "while :; do :; done")

	assert.Eventually(t, func() bool {
		usage, err := p.Usage()
		return err == nil && usage.CPU > 0 && usage.PeakMemory > 100<<10
	}, 10*time.Second, 10*time.Millisecond)
}
