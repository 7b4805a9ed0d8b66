package attack

import "time"

// CPUTime returns the processor time that this process has taken, on all cores together.
func CPUTime() time.Duration { return processCPUTime() }
