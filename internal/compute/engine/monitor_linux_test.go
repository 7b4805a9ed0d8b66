package engine

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestTheMonitorThreadWaitsItsTurn(t *testing.T) {
	NewPool(1).Close()
	thread := monitorThread()
	if attr, err := unix.SchedGetAttr(thread, 0); err != nil || attr.Policy == unix.SCHED_NORMAL {
		t.Fatalf("thread %d has %+v, with %v", thread, attr, err)
	}
	// While a goroutine runs, the monitor lives in nanosleep, where other threads hardly ever are.
	for began := time.Now(); time.Since(began) < 10*time.Second; {
		call, err := os.ReadFile(fmt.Sprintf("/proc/self/task/%d/syscall", thread))
		if err != nil {
			t.Skip(err)
		}
		if strings.HasPrefix(string(call), fmt.Sprint(unix.SYS_NANOSLEEP, " ")) {
			return
		}
	}
	t.Errorf("thread %d is not the runtime's monitor", thread)
}
