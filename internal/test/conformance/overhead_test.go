//go:build unix

package conformance

import (
	"encoding/json"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/compute/llamacpp"
	"github.com/gimbal/gimbal/internal/model"
)

// BenchmarkOverhead runs one shard on one device and thread, through the wrapper and through the llama-bench that
// LLAMA_BENCH names, in turn. Elapsed time is each one's best. CPU time is for all processes, less that of a single run.
func BenchmarkOverhead(b *testing.B) {
	dir, _ := realModel(b)
	_, shard := publish(b, dir, model.Q8_0, 20)
	s, width := subjects(b)[1], shard.Config.Width
	measure := func(name string, count, steps int, flags ...string) {
		b.Run(name, func(b *testing.B) {
			input, x := randomValues(1, count*width), make([]float32, count*width)
			wrapped := func(runs int) (times []time.Duration) {
				runner := s.open(b, shard)
				defer runner.Close()
				for range runs {
					cache, began := runner.NewCache(), time.Now()
					for step := range steps {
						copy(x, input)
						must(b, runner.Forward([]engine.Span{{Cache: cache, Position: step * count, Count: count}}, x))
					}
					times = append(times, time.Since(began))
					cache.Free()
				}
				return times
			}
			bare := func(runs int) []time.Duration {
				return llamaBench(b, *s.device, append(flags, "-m", shard.Path, "-r", strconv.Itoa(runs)))
			}
			var ours, theirs timing
			for b.Loop() {
				ours.add(b, wrapped)
				theirs.add(b, bare)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(count*steps)/ours.best(), "tokens/s")
			b.ReportMetric(float64(count*steps)/theirs.best(), "bare-tokens/s")
			b.ReportMetric(100*(ours.best()/theirs.best()-1), "%more-time")
			b.ReportMetric(100*(ours.cpu.Seconds()/theirs.cpu.Seconds()-1), "%more-cpu")
		})
	}
	measure("decode", 1, 64, "-p", "0", "-n", "64")
	// From 32 tokens on, llama.cpp hands products to BLAS if it has one. Without -embd it skips most of the last layer.
	measure("prefill", 16, 4, "-p", "64", "-n", "0", "-b", "16", "-embd", "1")
}

func llamaBench(b *testing.B, device llamacpp.Device, flags []string) []time.Duration {
	if device.Kind == llamacpp.CPU {
		device.Name = "none"
	}
	cmd := exec.Command(os.Getenv("LLAMA_BENCH"), append(flags, "-dev", device.Name, "-t", "1", "-fa", "1", "-o", "json")...)
	out, err := cmd.Output()
	if err != nil {
		b.Fatalf("%s: %v; set LLAMA_BENCH to the llama-bench of the same installation", cmd, err)
	}
	var results [1]struct {
		Samples []time.Duration `json:"samples_ns"`
	}
	must(b, json.Unmarshal(out, &results))
	return results[0].Samples
}

type timing struct {
	elapsed []time.Duration
	cpu     time.Duration
}

func (t *timing) add(b *testing.B, run func(times int) []time.Duration) {
	cpuOf := func(times int) time.Duration {
		before := cpuTime(b)
		t.elapsed = append(t.elapsed, run(times)...)
		return cpuTime(b) - before
	}
	t.cpu += cpuOf(11) - cpuOf(1)
}

func (t *timing) best() float64 { return slices.Min(t.elapsed).Seconds() }

// cpuTime is that of this process, and of its children that have ended.
func cpuTime(b *testing.B) (total time.Duration) {
	for _, who := range []int{syscall.RUSAGE_SELF, syscall.RUSAGE_CHILDREN} {
		var usage syscall.Rusage
		must(b, syscall.Getrusage(who, &usage))
		total += time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	return total
}
