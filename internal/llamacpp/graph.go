//go:build llamacpp

package llamacpp

import (
	"math"

	"github.com/gimbal/gimbal/internal/gguf"
)

// The operations and their order are those that llama.cpp uses for these models, since its back ends look for them
// to fuse. The norms' scales are left out: in a shard they are 1.

func (p *part) buildLayers(g *program, x tensor) tensor {
	a, rows, epsilon := g.arena, g.shape.rows, float32(p.config.NormEps)
	p.positions, p.cells, p.mask = g.input(typeI32, rows, 1), g.input(typeI64, rows, 1), g.input(gguf.F16, g.shape.cells, rows)
	for _, l := range p.layers {
		x = ggml.Add(a, l.linear(a, "attn_output", p.attend(g, l, ggml.RMSNorm(a, x, epsilon))), x)
		normalised := ggml.RMSNorm(a, x, epsilon)
		x = ggml.Add(a, l.linear(a, "ffn_down", ggml.SwiGLU(a, l.linear(a, "ffn_gate", normalised), l.linear(a, "ffn_up", normalised))), x)
	}
	return x
}

func (p *part) attend(g *program, l layer, x tensor) tensor {
	a, c, rows := g.arena, p.config, g.shape.rows
	queries, keys, values := p.turned(g, l, "attn_q", c.Heads, x), p.turned(g, l, "attn_k", c.KVHeads, x), l.linear(a, "attn_v", x)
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

// turned gives the queries or the keys, a head at a time, after RoPE.
func (p *part) turned(g *program, l layer, name string, heads int, x tensor) tensor {
	a, c := g.arena, p.config
	x = ggml.Reshape3(a, l.linear(a, name, x), c.HeadDim, heads, g.shape.rows)
	if c.QKNorm {
		x = ggml.Mul(a, ggml.RMSNorm(a, x, float32(c.NormEps)), l.weights[name+"_norm.weight"])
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

func (l layer) linear(a arena, name string, x tensor) tensor {
	x = product(a, l.weights[name+".weight"], x)
	if bias := l.weights[name+".bias"]; bias != 0 {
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
