package engine

import (
	"math"
	"runtime"
	"sync"

	"github.com/gimbal/gimbal/internal/kernel"
	"github.com/gimbal/gimbal/internal/model"
)

// Port is the serving copy of one end of a link. It is safe for concurrent use; calls take turns.
type Port struct {
	mu      sync.Mutex
	cleanup runtime.Cleanup // erases a port that is dropped
	memory  []byte          // nil once erased
	weights linear
	product product
	spare   []float32
}

// NewPort copies a row-major d x d matrix: to f32 for f32 shards, and otherwise to f16.
func NewPort(matrix []float32, d int, quant model.Quant) *Port {
	format := floatFormat(quant)
	memory, err := reserve(format.PackedBytes(d, d), "a port")
	if err != nil {
		panic(err) // as the Go heap would, with no memory left
	}
	preferHugePages(memory)
	p := &Port{memory: memory}
	p.cleanup = runtime.AddCleanup(p, wipe, memory)
	p.weights.Matrix = kernel.NewMatrix(format, d, d, p.memory)
	tier, _ := kernel.Chosen() // all tiers store the same bytes, and Open reports the error
	for row := range d {
		tier.StoreColumn(&p.weights.Matrix, row, matrix[row*d:][:d])
	}
	return p
}

// Apply sets each row of dst to that row of src times the matrix. They are either the same
// slice or apart. An erased port gives NaN, which cannot be mistaken for a result.
func (p *Port) Apply(pool *Pool, dst, src []float32) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.memory == nil {
		for i := range src {
			dst[i] = float32(math.NaN())
		}
		return
	}
	pool.begin()
	defer pool.end()
	d := p.weights.Cols()
	for first := 0; first < len(src); first += portRows * d {
		rows := src[first:min(first+portRows*d, len(src))]
		if &dst[0] == &src[0] {
			p.spare = append(p.spare[:0], rows...)
			rows = p.spare
		}
		p.product.compute(pool, activations{values: rows, count: len(rows) / d, width: d}, target{weights: &p.weights, dst: dst[first:]})
	}
}

// portRows is how many rows a port takes at a time. It bounds the copy that working in place needs.
const portRows = 96

// Erase waits for any Apply in progress, and overwrites the matrix.
func (p *Port) Erase() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cleanup.Stop()
	wipe(p.memory)
	clear(p.spare[:cap(p.spare)])
	p.memory, p.spare, p.weights = nil, nil, linear{}
}

// wipe overwrites memory before the system has it back, since the system leaves that for later.
func wipe(memory []byte) {
	clear(memory)
	release(memory)
}
