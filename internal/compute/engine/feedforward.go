package engine

import (
	"github.com/gimbal/gimbal/internal/base/xslices"
	"github.com/gimbal/gimbal/internal/compute/kernel"
)

// fusedSwiGLU is the job of the gate and up products. SwiGLU and quantisation follow while the
// results are still in the worker's cache.
type fusedSwiGLU struct {
	tier        kernel.Tier
	gate, up    *projection
	clamp       clamp
	src, hidden activations
	spare       []gateBuffers // for each worker
}

// gateRows is a multiple of every tile's height.
const gateRows = 18

type gateBuffers struct {
	gate, up [gateRows * maxChunkPanels * kernel.PanelRows]float32
}

func (f *fusedSwiGLU) compute(pool *Pool, src activations, s *sublayer) activations {
	f.tier, f.gate, f.up, f.src = pool.tier, &s.in.projections[0], &s.in.projections[1], src
	f.hidden.resize(src.count, s.out.projections[0].matrix)
	pool.run(f, f.gate.matrix.chunks())
	return f.hidden
}

func (f *fusedSwiGLU) run(chunk, worker int) {
	gates, ups := f.spare[worker].gate[:], f.spare[worker].up[:]
	column := chunk * f.gate.matrix.chunkRows()
	width := min(f.gate.matrix.chunkRows(), f.hidden.width-column)
	for first := 0; first < f.src.count; first += gateRows {
		src := f.src.slice(first, gateRows)
		f.gate.matrix.apply(f.tier, chunk, src, gates, width, false)
		f.up.matrix.apply(f.tier, chunk, src, ups, width, false)
		for row := range src.count {
			gate, up := gates[row*width:][:width], ups[row*width:]
			if f.gate.bias != nil {
				addTo(gate, f.gate.bias[column:][:width])
				addTo(up, f.up.bias[column:][:width])
			}
			f.clamp.apply(gate, up)
			f.tier.SwiGLU(gate, up)
			f.hidden.set(f.tier, first+row, column, gate)
		}
	}
}

// swiGLU is the job of the activation alone, in either direction.
type swiGLU struct {
	tier             kernel.Tier
	gate, up, hidden []float32
	dHidden          []float32 // nil on the way forward
}

const swiGLUChunk = 1 << 14

// forward takes gate and up, and leaves them as they are.
func (g *swiGLU) forward(pool *Pool, projected [][]float32) []float32 {
	g.hidden = xslices.Resize(g.hidden, len(projected[0]))
	g.tier, g.gate, g.up, g.dHidden = pool.tier, projected[0], projected[1], nil
	pool.run(g, ceilDiv(len(g.gate), swiGLUChunk))
	return g.hidden
}

// backward, given the gradient of the result, replaces gate and up by theirs.
func (g *swiGLU) backward(pool *Pool, projected [][]float32, dHidden []float32) {
	g.tier, g.gate, g.up, g.dHidden = pool.tier, projected[0], projected[1], dHidden
	pool.run(g, ceilDiv(len(g.gate), swiGLUChunk))
}

func (g *swiGLU) run(chunk, _ int) {
	first, end := chunk*swiGLUChunk, min((chunk+1)*swiGLUChunk, len(g.gate))
	gate, up := g.gate[first:end], g.up[first:end]
	if g.dHidden != nil {
		g.tier.SwiGLUBackward(gate, up, g.dHidden[first:end])
		return
	}
	copy(g.hidden[first:end], gate)
	g.tier.SwiGLU(g.hidden[first:end], up)
}
