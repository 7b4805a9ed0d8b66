package engine

import "github.com/gimbal/gimbal/internal/base/xslices"

// gating is the job of gated attention, in either direction. Each head of its queries is followed by its gates.
type gating struct {
	dim              int
	queries          []float32
	gated, gradients []float32 // gradients is nil on the way forward
}

// forward takes queries that attention has replaced by its results.
func (g *gating) forward(s *Stage, queries []float32) []float32 {
	g.dim, g.queries, g.gated, g.gradients = s.config.HeadDim, queries, xslices.Resize(g.gated, len(queries)/2), nil
	s.pool.run(g, ceilDiv(len(g.gated)/g.dim, rowsPerChunk))
	return g.gated
}

// backward replaces the gates by their gradients, and those of the gated results by those of attention's.
func (g *gating) backward(s *Stage, queries, gated, gradients []float32) {
	g.dim, g.queries, g.gated, g.gradients = s.config.HeadDim, queries, gated, gradients
	s.pool.run(g, ceilDiv(len(g.gated)/g.dim, rowsPerChunk))
}

func (g *gating) run(chunk, _ int) {
	for head, end := chunkRange(chunk, len(g.gated)/g.dim); head < end; head++ {
		results, gates, at := g.queries[2*head*g.dim:], g.queries[(2*head+1)*g.dim:][:g.dim], head*g.dim
		for i, gate := range gates {
			if open := sigmoid(gate); g.gradients == nil {
				g.gated[at+i] = results[i] * open
			} else {
				gates[i] = g.gradients[at+i] * g.gated[at+i] * (1 - open)
				g.gradients[at+i] *= open
			}
		}
	}
}
