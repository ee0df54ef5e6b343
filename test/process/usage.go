package process

import "time"

// Usage is what a process has used since it started, as the kernel counts it.
type Usage struct {
	// CPU is user and system time together.
	CPU time.Duration
	// PeakMemory is the largest resident set, in bytes.
	PeakMemory int64
}
