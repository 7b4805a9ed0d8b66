//go:build unix

package transform

import (
	"fmt"
	"math"
	"syscall"
	"testing"
	"time"

	"github.com/gimbal/gimbal/transform/internal/peak"
)

// cpuSeconds is the process's time on all cores, so the collector counts and other programs do not.
func cpuSeconds(b *testing.B, work func()) float64 {
	used := func() time.Duration {
		var usage syscall.Rusage
		if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
			b.Fatal(err)
		}
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	before := used()
	work()
	return (used() - before).Seconds()
}

// BenchmarkWideRotation times everything that the two ends compute, and credits each with the 2 d^3 operations of one product.
func BenchmarkWideRotation(b *testing.B) {
	for _, width := range []int{576, 960, 4096, 8192} {
		b.Run(fmt.Sprint(width), func(b *testing.B) {
			// Real ports would take two rotations' time to make, and the values do not affect the speed.
			end := func(side Side) *Link {
				identity := make([]float32, width*width)
				for i := range width {
					identity[i*width+i] = 1
				}
				return Resume(End{Side: side, Current: Epoch{Port: &Port{width, &identity}}}, source(side[0]), saveNothing)
			}
			out, in := end(Out), end(In)
			var seconds, limit float64
			for b.Loop() {
				seconds += cpuSeconds(b, func() { rotate(out, in) })
			}
			if in.end.Rotations != uint64(b.N) {
				b.Fatalf("%d of %d rotations succeeded", in.end.Rotations, b.N)
			}
			for range 10 {
				var operations float64
				took := cpuSeconds(b, func() { operations = peak.Run(20e6) })
				limit = max(limit, operations/took)
			}
			each := seconds / float64(2*b.N)
			rate := 2 * math.Pow(float64(width), 3) / each
			b.ReportMetric(each, "CPU-s/end")
			b.ReportMetric(rate/1e9, "GFLOP/s")
			if limit > 0 {
				b.ReportMetric(limit/1e9, "peak-GFLOP/s")
				b.ReportMetric(100*rate/limit, "%-of-peak")
			}
		})
	}
}
