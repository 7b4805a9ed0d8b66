//go:build llamacpp

package llamacpp

import (
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/gguf"
)

const statesInput = "states"

// A builder adds layers to a graph. The operations and their order are those that llama.cpp uses for these models,
// since its back ends look for them to fuse.
type builder struct {
	*program
	part     *part
	rows     int
	shape    shape // of a pass for sessions
	adapters []appliedAdapter
	// attend takes [head size, heads, rows], and gives the heads' results side by side.
	attend func(s model.Sublayer, queries, keys, values tensor) tensor

	layer int // the one being built
	// used has each weight and factor that the graph reads, by name.
	used map[string]tensor
}

type appliedAdapter struct {
	factors *tensors
	// rows is 1 for each row that has the adapter and 0 for the others, or nil for all.
	rows tensor
}

func (p *part) build(g *program, rows int) *builder {
	g.begin()
	return &builder{program: g, part: p, rows: rows, used: map[string]tensor{}}
}

func (b *builder) states() tensor { return b.input(statesInput, gguf.F32, b.part.config.Width, b.rows) }

// from returns nil if the store has no such tensor.
func (b *builder) from(store *tensors, name string) tensor {
	t := store.named[name]
	if t != nil {
		b.used[name] = t
	}
	return t
}

func (b *builder) weight(name string) tensor {
	return b.from(b.part.stores[0], model.LayerTensor(b.layer, name))
}

func (b *builder) norm(x tensor) tensor {
	return ggml.RMSNorm(b.arena, x, float32(b.part.config.NormEps))
}

func (b *builder) addLayer(layer int, x tensor) tensor {
	b.layer = layer
	for _, s := range b.part.describe(layer) {
		x = ggml.Add(b.arena, b.sublayer(s, b.norm(x)), x)
	}
	return x
}

func (b *builder) sublayer(s model.Sublayer, x tensor) tensor {
	switch s.Kind {
	case model.Attention:
		x = b.attention(s, x)
	case model.SwiGLU:
		x = b.swiGLU(s, x)
	case model.DeltaNet:
		x = b.deltaNet(s, x)
	case model.Mixture:
		return b.mixture(s, x)
	}
	return b.linear(s.Out.Projections[0], x)
}

func (b *builder) swiGLU(s model.Sublayer, x tensor) tensor {
	return ggml.SwiGLU(b.arena, b.linear(s.In.Projections[0], x), b.linear(s.In.Projections[1], x))
}

func (b *builder) attention(s model.Sublayer, x tensor) tensor {
	a, c, in := b.arena, b.part.config, s.In.Projections
	queries := ggml.Reshape3(a, b.linear(in[0], x), in[0].Outputs/c.Heads, c.Heads, b.rows)
	keys := b.rotated(s, in[1], ggml.Reshape3(a, b.linear(in[1], x), c.HeadDim, c.KVHeads, b.rows))
	values := ggml.Reshape3(a, b.linear(in[2], x), c.HeadDim, c.KVHeads, b.rows)
	if !c.GatedAttention {
		return b.attend(s, b.rotated(s, in[0], queries), keys, values)
	}
	half := func(i int) tensor {
		return ggml.Copy(a, ggml.View3(a, queries, c.HeadDim, c.Heads, b.rows, queries.Strides[1], queries.Strides[2], i*queries.Strides[1]/2))
	}
	gates := ggml.Sigmoid(a, ggml.Reshape2(a, half(1), c.Heads*c.HeadDim, b.rows))
	return ggml.Mul(a, b.attend(s, b.rotated(s, in[0], half(0)), keys, values), gates)
}

// rotated gives the queries or the keys after their norm and RoPE.
func (b *builder) rotated(s model.Sublayer, projection model.Projection, x tensor) tensor {
	if projection.HeadNorm != "" {
		x = ggml.Mul(b.arena, b.norm(x), b.weight(projection.HeadNorm+".weight"))
	}
	if s.NoRope {
		return x
	}
	return b.rope(x)
}

func (b *builder) head(x tensor) tensor {
	x = b.norm(x)
	for _, name := range b.part.config.HeadMatrices() {
		x = product(b.arena, b.from(b.part.stores[0], name), x)
	}
	return x
}

func (b *builder) affine(p model.Projection, x tensor) tensor {
	x = product(b.arena, b.weight(p.Name+".weight"), x)
	if p.Bias {
		x = ggml.Add(b.arena, x, b.weight(p.Name+".bias"))
	}
	return x
}

// linear is affine for a matrix that adapters change.
func (b *builder) linear(p model.Projection, x tensor) tensor {
	a, y := b.arena, b.affine(p, x)
	for _, adapter := range b.adapters {
		down, up := factorNames(b.layer, p)
		reduced := product(a, b.from(adapter.factors, down), x)
		if adapter.rows != nil {
			reduced = ggml.Mul(a, reduced, adapter.rows)
		}
		y = ggml.Add(a, y, product(a, b.from(adapter.factors, up), reduced))
	}
	return y
}

// product sums in f32. GPUs would sum in f16, which a first token can overflow, and whose error an audit would notice.
func product(a arena, weights, x tensor) tensor {
	x = ggml.MulMat(a, weights, x)
	ggml.MulMatPrecision(x, precisionF32)
	return x
}
