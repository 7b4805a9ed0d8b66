package engine

import (
	"github.com/gimbal/gimbal/internal/kernel"
	"github.com/gimbal/gimbal/internal/xslices"
)

// feedForward is the job of the gate and up products. SwiGLU and quantisation follow while the
// results are still in the worker's cache.
type feedForward struct {
	tier        kernel.Tier
	layer       *layer
	src, hidden activations
	spare       []gateBuffers // for each worker
}

// gateRows is a multiple of every tile's height.
const gateRows = 18

type gateBuffers struct {
	gate, up [gateRows * maxChunkPanels * kernel.PanelRows]float32
}

func (f *feedForward) compute(pool *Pool, src activations, l *layer) activations {
	f.tier, f.layer, f.src = pool.tier, l, src
	f.hidden.resize(src.count, &l.down)
	pool.run(f, l.gate.chunks())
	return f.hidden
}

func (f *feedForward) run(chunk, worker int) {
	gate, up := f.spare[worker].gate[:], f.spare[worker].up[:]
	column := chunk * f.layer.gate.chunkRows()
	width := min(f.layer.gate.chunkRows(), f.hidden.width-column)
	for first := 0; first < f.src.count; first += gateRows {
		src := f.src.slice(first, gateRows)
		f.layer.gate.apply(f.tier, chunk, src, gate, width, false)
		f.layer.up.apply(f.tier, chunk, src, up, width, false)
		for row := range src.count {
			values := gate[row*width:][:width]
			f.tier.SwiGLU(values, up[row*width:])
			f.hidden.set(f.tier, first+row, column, values)
		}
	}
}

// gating is the job of SwiGLU, in either direction, on a record.
type gating struct {
	tier    kernel.Tier
	record  *record
	hidden  []float32 // the result, or on the way back its gradient
	reverse bool
}

const gatingChunk = 1 << 14

func (g *gating) forward(pool *Pool, r *record) []float32 {
	g.tier, g.record, g.reverse, g.hidden = pool.tier, r, false, xslices.Resize(g.hidden, len(r.gate))
	pool.run(g, ceilDiv(len(r.gate), gatingChunk))
	return g.hidden
}

func (g *gating) backward(pool *Pool, r *record) {
	g.record, g.reverse = r, true
	pool.run(g, ceilDiv(len(r.gate), gatingChunk))
}

func (g *gating) run(chunk, _ int) {
	first, end := chunk*gatingChunk, min((chunk+1)*gatingChunk, len(g.hidden))
	gate, up, hidden := g.record.gate[first:end], g.record.up[first:end], g.hidden[first:end]
	if g.reverse {
		g.tier.SwiGLUBackward(gate, up, hidden)
		return
	}
	copy(hidden, gate)
	g.tier.SwiGLU(hidden, up)
}
