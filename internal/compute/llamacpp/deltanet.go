//go:build llamacpp

package llamacpp

import (
	"math"
	"slices"

	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/gguf"
)

// unitEpsilon is added to the squared length of a query or key.
const unitEpsilon = 1e-6

// squareStatesVersion is the first ggml whose delta rule takes a state as matrices, and not as one row.
var squareStatesVersion = []int{0, 15}

// deltaNet takes each session from one snapshot to another.
func (b *builder) deltaNet(s model.Sublayer, x tensor) (mixed tensor) {
	a, d, in := b.arena, b.part.config.DeltaNet, s.In.Projections
	inputs, betas := b.linear(in[0], x), ggml.Sigmoid(a, b.linear(in[2], x))
	decays := ggml.Mul(a, ggml.Softplus(a, ggml.Add(a, b.linear(in[3], x), b.weight(model.DeltaBias))), b.weight(model.DeltaRate))
	first := 0
	for i, g := range b.shape.groups {
		if g.spans == 0 {
			break
		}
		r := recurrence{b, g, b.input(numbered(fromInput, i), typeI32, g.spans, 1), b.input(numbered(toInput, i), typeI32, g.spans, 1)}
		rows := func(t tensor) tensor {
			return ggml.View3(a, t, t.Size[0], g.count, g.spans, t.Strides[1], g.count*t.Strides[1], first*t.Strides[1])
		}
		results := r.recur(r.convolve(rows(inputs)), rows(decays), rows(betas))
		if mixed != nil {
			results = ggml.Concat(a, mixed, results, 2)
		}
		mixed, first = results, first+g.spans*g.count
	}
	mixed = ggml.Mul(a, b.norm(mixed), b.weight(model.DeltaNorm))
	return ggml.SwiGLU(a, b.linear(in[1], x), ggml.Reshape2(a, mixed, d.ValueHeads*d.ValueDim, b.rows))
}

// A recurrence is a layer's work for one group of spans, whose snapshots are in two inputs.
type recurrence struct {
	*builder
	group
	from, to tensor
}

func (r recurrence) restore(name string) tensor { return ggml.GetRows(r.arena, r.cache(name), r.from) }

func (r recurrence) save(name string, rows tensor) {
	ggml.Expand(r.graph, ggml.SetRows(r.arena, r.cache(name), rows, r.to))
}

// convolve takes and gives [channels, tokens, spans].
func (r recurrence) convolve(inputs tensor) tensor {
	a, channels, earlier := r.arena, inputs.Size[0], r.part.config.DeltaNet.Taps-1
	all := ggml.Concat(a, ggml.Reshape3(a, r.restore(tapsCache), earlier, channels, r.spans), ggml.Transpose(a, inputs), 0)
	last := ggml.View3(a, all, earlier, channels, r.spans, all.Strides[1], all.Strides[2], r.count*all.Strides[0])
	r.save(tapsCache, ggml.Reshape2(a, ggml.Copy(a, last), earlier*channels, r.spans))
	return ggml.SiLU(a, ggml.Convolve(a, all, r.weight(model.DeltaConvolution)))
}

// recur gives [size of a value, heads, rows].
func (r recurrence) recur(convolved, decays, betas tensor) tensor {
	a, d, rows, bytes := r.arena, r.part.config.DeltaNet, r.spans*r.count, gguf.F32.RowBytes
	dim := stateDim(d)
	heads := func(size, count, offset int) tensor {
		return ggml.Copy(a, ggml.View3(a, convolved, size, count, rows, bytes(size), convolved.Strides[1], bytes(offset)))
	}
	operand := func(t tensor) tensor {
		if t.Size[0] < dim {
			t = ggml.Pad(a, t, int32(dim-t.Size[0]), 0, 0, 0)
		}
		return ggml.Reshape4(a, t, dim, d.ValueHeads, r.count, r.spans)
	}
	// ggml would deal a key head out to value heads in turn, and a shard keeps them together.
	probes := func(offset int, length float64) tensor {
		t := ggml.RMSNorm(a, heads(d.KeyDim, d.KeyHeads, offset), unitEpsilon/float32(d.KeyDim))
		t = ggml.Reshape4(a, ggml.Scale(a, t, float32(length/math.Sqrt(float64(d.KeyDim))), 0), d.KeyDim, 1, d.KeyHeads, rows)
		return operand(ggml.Repeat(a, t, d.KeyDim, d.ValueHeads/d.KeyHeads, d.KeyHeads, rows))
	}
	scalars := func(t tensor) tensor { return ggml.Reshape4(a, ggml.Copy(a, t), 1, d.ValueHeads, r.count, r.spans) }
	// ggml divides by the root of the padded size.
	queries, keys := probes(0, math.Sqrt(float64(dim)/float64(d.KeyDim))), probes(d.KeyHeads*d.KeyDim, 1)
	values := operand(heads(d.ValueDim, d.ValueHeads, 2*d.KeyHeads*d.KeyDim))
	state, size := r.restore(statesCache), dim*dim*d.ValueHeads
	if slices.Compare(loadedVersion, squareStatesVersion) < 0 {
		state = ggml.Reshape3(a, state, size, 1, r.spans)
	} else {
		state = ggml.Reshape4(a, state, dim, dim, d.ValueHeads, r.spans)
	}
	// It gives each token's results, and then each span's last state.
	both := ggml.DeltaRule(a, queries, keys, values, scalars(decays), scalars(betas), state, 1)
	r.save(statesCache, ggml.View2(a, both, size, r.spans, bytes(size), bytes(rows*d.ValueHeads*dim)))
	return ggml.Copy(a, ggml.View3(a, both, d.ValueDim, d.ValueHeads, rows, bytes(dim), bytes(d.ValueHeads*dim), 0))
}
