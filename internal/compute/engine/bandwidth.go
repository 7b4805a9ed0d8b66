package engine

import (
	"sync/atomic"
	"time"
)

const (
	bandwidthBytes = 512 << 20 // far beyond a CPU's caches
	bandwidthChunk = 4 << 20
	cacheLine      = 64
)

// ReadBandwidth measures the most bytes a second that the pool's threads can read from memory,
// which is the limit of decoding. It takes 512 MB, and about a second.
func (p *Pool) ReadBandwidth() (float64, error) {
	memory, err := reserve(bandwidthBytes, "measuring memory")
	if err != nil {
		return 0, err
	}
	defer release(memory)
	preferHugePages(memory)
	for at := 0; at < len(memory); at += cacheLine {
		memory[at] = 1 // or the system would map one page of zeros throughout
	}
	p.begin()
	defer p.end()
	r, best := reading{memory: memory}, 0.0
	for round := range 12 {
		r.streams = 1 << (round % 4)
		start := time.Now()
		p.run(&r, bandwidthBytes/bandwidthChunk)
		best = max(best, bandwidthBytes/time.Since(start).Seconds())
	}
	return best, nil
}

// reading is the job of loading every cache line, in several streams side by side. CPUs differ in how many suit them.
type reading struct {
	memory  []byte
	streams int
	sum     atomic.Uint32 // keeps the loads from being optimised away
}

func (r *reading) run(chunk, _ int) {
	part, length := r.memory[chunk*bandwidthChunk:][:bandwidthChunk], bandwidthChunk/r.streams
	var sum byte
	for line := 0; line < length; line += cacheLine {
		for at := line; at < len(part); at += length {
			sum += part[at]
		}
	}
	r.sum.Add(uint32(sum))
}
