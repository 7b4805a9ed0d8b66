package doctor

import (
	"os"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
)

// readPressure adds the container's limit and what other programs use. What cannot be read stays unknown.
func readPressure(f *Facts) {
	limit, _ := os.ReadFile("/sys/fs/cgroup/memory.max")
	if bytes, err := strconv.ParseInt(strings.TrimSpace(string(limit)), 10, 64); err == nil {
		f.Memory.Total = min(f.Memory.Total, bytes)
	}
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return
	}
	if info, err := proc.Meminfo(); err == nil && info.MemAvailableBytes != nil {
		f.Memory.Available = min(int64(*info.MemAvailableBytes), f.Memory.Total)
	}
	if load, err := proc.LoadAvg(); err == nil {
		f.CPU.Load = load.Load5
	}
}
