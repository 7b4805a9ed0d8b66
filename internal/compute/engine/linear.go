package engine

import (
	"github.com/gimbal/gimbal/internal/base/xslices"
	"github.com/gimbal/gimbal/internal/compute/kernel"
)

// linear is a matrix of weights.
type linear struct {
	kernel.Matrix

	transpose      *linear // see transposeOf
	transposeFresh bool
}

func (l *linear) panels() int { return ceilDiv(l.Rows(), kernel.PanelRows) }

// apply computes a range of outputs for every row of src, into the start of rows of dst.
func (l *linear) apply(tier kernel.Tier, first, end int, src activations, dst []float32, stride int, add bool) {
	part := l.Slice(first, end-first)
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
	cut     cut // of their panels, end to end
}

type target struct {
	weights *linear
	dst     []float32
	add     bool
}

func (p *product) compute(pool *Pool, src activations, targets ...target) {
	p.tier, p.src, p.targets = pool.tier, src, append(p.targets[:0], targets...)
	panels := 0
	for _, t := range targets {
		panels += t.weights.panels()
	}
	p.cut = newCut(pool, targets[0].weights, panels, src.count)
	pool.run(p, p.cut.chunks)
	p.src = activations{}
	clear(p.targets)
}

func (p *product) run(chunk, _ int) {
	first, end := p.cut.outputs(chunk)
	for _, t := range p.targets {
		if from := max(first, 0); from < min(end, t.weights.Rows()) {
			t.weights.apply(p.tier, from, end, p.src, t.dst[from:], t.weights.Rows(), t.add)
		}
		passed := t.weights.panels() * kernel.PanelRows
		first, end = first-passed, end-passed
	}
}

func ceilDiv(n, unit int) int { return (n + unit - 1) / unit }

func roundUp(n, unit int) int { return ceilDiv(n, unit) * unit }
