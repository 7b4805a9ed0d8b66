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
	cut         cut
	src, hidden activations
	spare       []gateBuffers // for each worker
}

// gateRows is a multiple of every tile's height.
const gateRows = 18

const gateValues = gateRows * maxChunkPanels * kernel.PanelRows

type gateBuffers struct {
	gate, up [gateValues]float32
	blocks   [gateValues / kernel.BlockSize]kernel.Block
}

func (f *fusedSwiGLU) compute(pool *Pool, src activations, s *sublayer) activations {
	f.tier, f.gate, f.up, f.src = pool.tier, &s.in.projections[0], &s.in.projections[1], src
	f.hidden.resize(src.count, s.out.projections[0].matrix)
	f.cut = newCut(pool, f.gate.matrix, f.gate.matrix.panels(), src.count)
	pool.run(f, f.cut.chunks)
	return f.hidden
}

func (f *fusedSwiGLU) run(chunk, worker int) {
	step := gateValues / min(max(f.src.count, 1), gateRows) / kernel.PanelRows * kernel.PanelRows
	for column, end := f.cut.outputs(chunk); column < end; column += step {
		f.fill(&f.spare[worker], column, min(column+step, end, f.hidden.width)-column)
	}
}

// fill computes so many of the hidden columns.
func (f *fusedSwiGLU) fill(b *gateBuffers, column, width int) {
	stride := roundUp(width, kernel.Lanes) // so that no row's values are left over for Go, which rounds otherwise
	for first := 0; first < f.src.count; first += gateRows {
		src := f.src.slice(first, gateRows)
		gate, up := b.gate[:src.count*stride], b.up[:src.count*stride]
		f.gate.matrix.apply(f.tier, column, column+width, src, gate, stride, false)
		f.up.matrix.apply(f.tier, column, column+width, src, up, stride, false)
		for at := 0; at < len(gate) && f.gate.bias != nil; at += stride {
			addTo(gate[at:], f.gate.bias[column:][:width])
			addTo(up[at:], f.up.bias[column:][:width])
		}
		f.clamp.apply(gate, up)
		f.tier.SwiGLU(gate, up)
		if at := first*f.hidden.width + column; len(f.hidden.blocks) > 0 {
			const size = kernel.BlockSize
			f.tier.Quantise(b.blocks[:], gate)
			copyRows(f.hidden.blocks[at/size:], f.hidden.width/size, b.blocks[:len(gate)/size], stride/size, width/size)
		} else {
			copyRows(f.hidden.values[at:], f.hidden.width, gate, stride, width)
		}
	}
}

func copyRows[T any](dst []T, dstStride int, src []T, srcStride, width int) {
	for to, from := 0, 0; from < len(src); to, from = to+dstStride, from+srcStride {
		copy(dst[to:], src[from:][:width])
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
