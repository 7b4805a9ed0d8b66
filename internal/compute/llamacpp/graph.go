//go:build llamacpp

package llamacpp

import (
	"math"

	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/gguf"
)

// The operations and their order are those that llama.cpp uses for these models, since its back ends look for them
// to fuse. The norms' scales are left out: in a shard they are 1.

func (p *part) buildLayers(g *program, x tensor) tensor {
	a, rows, epsilon := g.arena, g.shape.rows, float32(p.config.NormEps)
	p.positions, p.cells, p.mask = g.input(typeI32, rows, 1), g.input(typeI64, rows, 1), g.input(gguf.F16, g.shape.cells, rows)
	for _, l := range p.layers {
		for _, s := range l.sublayers {
			normalised, in := ggml.RMSNorm(a, x, epsilon), s.In.Projections
			var mixed tensor
			switch s.Kind {
			case model.Attention:
				mixed = p.attend(g, l, in, normalised)
			case model.SwiGLU:
				mixed = ggml.SwiGLU(a, l.linear(a, in[0], normalised), l.linear(a, in[1], normalised))
			}
			x = ggml.Add(a, l.linear(a, s.Out.Projections[0], mixed), x)
		}
	}
	return x
}

func (p *part) attend(g *program, l layer, in []model.Projection, x tensor) tensor {
	a, c, rows := g.arena, p.config, g.shape.rows
	queries, keys, values := p.rotated(g, l, in[0], x), p.rotated(g, l, in[1], x), l.linear(a, in[2], x)
	width := c.KVHeads * c.HeadDim
	// Attention reads the cache, and not these results. Only the graph's order makes it wait for them.
	for _, t := range []tensor{
		queries, values, keys,
		ggml.SetRows(a, l.keys, ggml.View2(a, keys, width, rows, gguf.F32.RowBytes(width), 0), p.cells),
		ggml.SetRows(a, l.values, values, p.cells),
	} {
		ggml.Expand(g.graph, t)
	}
	window := func(cache tensor) tensor {
		cell := p.cacheType.RowBytes(width)
		return ggml.View3(a, cache, c.HeadDim, g.shape.cells, c.KVHeads, cell, p.cacheType.RowBytes(c.HeadDim), g.shape.first*cell)
	}
	scale := float32(1 / math.Sqrt(float64(c.HeadDim)))
	attended := ggml.Attention(a, ggml.Permute(a, queries, 0, 2, 1, 3), window(l.keys), window(l.values), p.mask, scale, 0, 0)
	ggml.AttentionPrecision(attended, precisionF32)
	return ggml.Reshape2(a, attended, c.Heads*c.HeadDim, rows)
}

// rotated gives the queries or the keys, a head at a time, after RoPE.
func (p *part) rotated(g *program, l layer, projection model.Projection, x tensor) tensor {
	a, c := g.arena, p.config
	x = ggml.Reshape3(a, l.linear(a, projection, x), c.HeadDim, projection.Outputs/c.HeadDim, g.shape.rows)
	if projection.HeadNorm != "" {
		x = ggml.Mul(a, ggml.RMSNorm(a, x, float32(c.NormEps)), l.weights[projection.HeadNorm+".weight"])
	}
	mode := int32(ropeAdjacent)
	if c.RopeHalves() {
		mode = ropeHalves
	}
	// The last five turn YaRN off.
	return ggml.Rope(a, x, p.positions, p.divisors, int32(c.HeadDim), mode, int32(c.Context), float32(c.RopeTheta), 1, 0, 1, 32, 1)
}

func (p *part) buildHead(g *program, x tensor) tensor {
	x = ggml.RMSNorm(g.arena, x, float32(p.config.NormEps))
	for _, weights := range p.head {
		x = product(g.arena, weights, x)
	}
	return x
}

func (l layer) linear(a arena, p model.Projection, x tensor) tensor {
	x = product(a, l.weights[p.Name+".weight"], x)
	if bias := l.weights[p.Name+".bias"]; bias != 0 {
		x = ggml.Add(a, x, bias)
	}
	return x
}

// product sums in f32. GPUs would sum in f16, which a first token can overflow, and whose error an audit would notice.
func product(a arena, weights, x tensor) tensor {
	x = ggml.MulMat(a, weights, x)
	ggml.MulMatPrecision(x, precisionF32)
	return x
}
