package engine

import (
	"github.com/gimbal/gimbal/internal/base/xslices"
	"github.com/gimbal/gimbal/internal/compute/kernel"
)

// chunkBytes is about how many bytes of weights a worker takes at a time: they stay in its L2
// cache while all the rows of a batch pass over them.
const chunkBytes = 64 << 10

// linear is a matrix of weights.
type linear struct {
	kernel.Matrix

	transpose      *linear // see transposeOf
	transposeFresh bool
}

// chunkRows is how many outputs one chunk computes. Q4 counts as Q8, since gate and up are cut alike but may differ in that.
func (l *linear) chunkRows() int {
	panels := chunkBytes / (kernel.PanelRows * min(l.Format(), kernel.Q8).RowBytes(l.Cols()))
	return kernel.PanelRows * min(max(panels, 1), maxChunkPanels)
}

// maxChunkPanels bounds a worker's buffers, and leaves a narrow matrix enough chunks to share.
const maxChunkPanels = 4

func (l *linear) chunks() int { return ceilDiv(l.Rows(), l.chunkRows()) }

// apply computes one chunk of outputs for every row of src, into the start of rows of dst.
func (l *linear) apply(tier kernel.Tier, chunk int, src activations, dst []float32, stride int, add bool) {
	first := chunk * l.chunkRows()
	part := l.Slice(first, l.chunkRows())
	tier.Multiply(&part, &kernel.Product{
		Count: src.count, Src: src.values, Blocks: src.blocks, SrcStride: src.width,
		Dst: dst, DstStride: stride, Add: add,
	})
}

// activations are the rows that a matrix reads: blocks if it is quantised, and values if not.
type activations struct {
	values       []float32
	blocks       []kernel.Block
	count, width int
}

// resize makes room for count rows that reader can take.
func (a *activations) resize(count int, reader *linear) {
	a.count, a.width = count, reader.Cols()
	a.values, a.blocks = a.values[:0], a.blocks[:0]
	if reader.Format().Quantised() {
		a.blocks = xslices.Resize(a.blocks, count*a.width/kernel.BlockSize)
	} else {
		a.values = xslices.Resize(a.values, count*a.width)
	}
}

// set stores values in a row, from a column that starts a block.
func (a *activations) set(tier kernel.Tier, row, column int, values []float32) {
	if at := row*a.width + column; len(a.blocks) > 0 {
		tier.Quantise(a.blocks[at/kernel.BlockSize:], values)
	} else {
		copy(a.values[at:], values)
	}
}

// slice returns up to count rows from first.
func (a activations) slice(first, count int) activations {
	if len(a.blocks) > 0 {
		a.blocks = a.blocks[first*a.width/kernel.BlockSize:]
	} else {
		a.values = a.values[first*a.width:]
	}
	a.count = min(count, a.count-first)
	return a
}

// product is the job of multiplying the same rows by one or more matrices.
type product struct {
	tier    kernel.Tier
	src     activations
	targets []target
}

type target struct {
	weights *linear
	dst     []float32
	add     bool
}

func (p *product) compute(pool *Pool, src activations, targets ...target) {
	p.tier, p.src, p.targets = pool.tier, src, append(p.targets[:0], targets...)
	chunks := 0
	for _, t := range targets {
		chunks += t.weights.chunks()
	}
	pool.run(p, chunks)
	p.src = activations{}
	clear(p.targets)
}

func (p *product) run(chunk, _ int) {
	for _, t := range p.targets {
		if chunk < t.weights.chunks() {
			t.weights.apply(p.tier, chunk, p.src, t.dst[chunk*t.weights.chunkRows():], t.weights.Rows(), t.add)
			return
		}
		chunk -= t.weights.chunks()
	}
}

func ceilDiv(n, unit int) int { return (n + unit - 1) / unit }

func roundUp(n, unit int) int { return ceilDiv(n, unit) * unit }
