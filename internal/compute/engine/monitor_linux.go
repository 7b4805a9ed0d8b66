package engine

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// deferMonitor keeps the Go runtime's monitor thread from taking a core that is computing.
//
// Whenever an idle process wakes, as a stage does for each token, that thread wakes fifty times in the next four milliseconds.
// Each time it would stop one worker, and the others would wait for it at the end of their product. As a batch thread
// it takes a core that is free, or else waits for its turn. Nothing is lost but speed if the system declines.
func deferMonitor() {
	thread := monitorThread()
	if attr, err := unix.SchedGetAttr(thread, 0); thread != 0 && err == nil && attr.Policy == unix.SCHED_NORMAL {
		_ = unix.SchedSetAttr(thread, &unix.SchedAttr{Policy: unix.SCHED_BATCH, Nice: attr.Nice}, 0)
	}
}

// monitorThread returns the first thread that the process started, or 0. Linux lists them in order of age.
func monitorThread() int {
	threads, err := os.Open("/proc/self/task")
	if err != nil {
		return 0
	}
	defer func() { _ = threads.Close() }()
	names, _ := threads.Readdirnames(2)
	if len(names) < 2 {
		return 0
	}
	thread, _ := strconv.Atoi(names[1])
	return thread
}
