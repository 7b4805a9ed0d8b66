package engine

import (
	"math"
	"runtime"
	"sync"

	"github.com/gimbal/gimbal/internal/base/xslices"
	"github.com/gimbal/gimbal/internal/compute/kernel"
	"github.com/gimbal/gimbal/internal/model"
)

// Port is the serving copy of one end of a link. It is safe for concurrent use; calls take turns.
type Port struct {
	mu sync.Mutex
	// back is the transpose, which the first gradient makes.
	forth, back portMatrix
	product     product
	spare       []float32
}

type portMatrix struct {
	linear
	memory  []byte          // nil once erased
	cleanup runtime.Cleanup // erases a port that is dropped
}

func (p *Port) allocate(m *portMatrix, format kernel.Format, d int) {
	memory, err := reserve(format.PackedBytes(d, d), "a port")
	if err != nil {
		panic(err) // as the Go heap would, with no memory left
	}
	preferHugePages(memory)
	m.Matrix, m.memory, m.cleanup = kernel.NewMatrix(format, d, d, memory), memory, runtime.AddCleanup(p, wipe, memory)
}

// NewPort copies a row-major d x d matrix: to f32 for f32 shards, and otherwise to f16.
func NewPort(matrix []float32, d int, quant model.Quant) *Port {
	p := &Port{}
	p.allocate(&p.forth, floatFormat(quant), d)
	tier, _ := kernel.Chosen() // all tiers store the same bytes, and Open reports the error
	for row := range d {
		tier.StoreColumn(&p.forth.Matrix, row, matrix[row*d:][:d])
	}
	return p
}

// Apply sets each row of dst to that row of src times the matrix. They are either the same
// slice or apart. An erased port gives NaN, which cannot be mistaken for a result.
func (p *Port) Apply(pool *Pool, dst, src []float32) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.apply(&p.forth, pool, dst, src)
}

// ApplyBack is Apply with the transpose, which is how a gradient crosses.
func (p *Port) ApplyBack(pool *Pool, dst, src []float32) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.back.memory == nil && p.forth.memory != nil {
		p.allocate(&p.back, p.forth.Format(), p.forth.Cols())
		p.spare = xslices.Resize(p.spare, p.forth.Cols())
		pool.tier.Transpose(&p.back.Matrix, &p.forth.Matrix, p.spare)
	}
	p.apply(&p.back, pool, dst, src)
}

func (p *Port) apply(m *portMatrix, pool *Pool, dst, src []float32) {
	if m.memory == nil {
		for i := range src {
			dst[i] = float32(math.NaN())
		}
		return
	}
	pool.begin()
	defer pool.end()
	d := m.Cols()
	for first := 0; first < len(src); first += portRows * d {
		rows := src[first:min(first+portRows*d, len(src))]
		if &dst[0] == &src[0] {
			p.spare = append(p.spare[:0], rows...)
			rows = p.spare
		}
		p.product.compute(pool, activations{values: rows, count: len(rows) / d, width: d}, target{weights: &m.linear, dst: dst[first:]})
	}
}

// portRows is how many rows a port takes at a time. It bounds the copy that working in place needs.
const portRows = 96

// Erase waits for any Apply in progress, and overwrites the matrix.
func (p *Port) Erase() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, m := range []*portMatrix{&p.forth, &p.back} {
		m.cleanup.Stop()
		wipe(m.memory)
		*m = portMatrix{}
	}
	clear(p.spare[:cap(p.spare)])
	p.spare = nil
}

// wipe overwrites memory before the system has it back, since the system leaves that for later.
func wipe(memory []byte) {
	clear(memory)
	release(memory)
}
