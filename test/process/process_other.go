//go:build !linux

package process

import (
	"errors"
	"fmt"
	"syscall"
)

// Only Linux has a parent-death signal. Elsewhere a child shares its parent's process group, so
// that an interrupt from the terminal ends both.
func dieWithParent() *syscall.SysProcAttr { return nil }

// Usage is not available on this system.
func (p *Process) Usage() (Usage, error) {
	return Usage{}, fmt.Errorf("measuring a process needs Linux: %w", errors.ErrUnsupported)
}
