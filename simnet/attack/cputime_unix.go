//go:build unix

package attack

import (
	"syscall"
	"time"
)

// CPUTime returns the processor time that this process has taken, on all cores together.
func CPUTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // It fails only on bad arguments.
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
