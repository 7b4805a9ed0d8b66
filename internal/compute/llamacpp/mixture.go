//go:build llamacpp

package llamacpp

import "github.com/gimbal/gimbal/internal/model"

// mixture gives the weighted sum of each token's experts, and the shared expert's result.
func (b *builder) mixture(s model.Sublayer, x tensor) (sum tensor) {
	a, e, r := b.arena, b.part.config.Experts, s.Routed
	logits := b.affine(r.Router.Projections[0], x)
	chosen := ggml.Largest(a, logits, int32(e.Used))
	ofChosen := func(scores tensor) tensor {
		return ggml.GetRows(a, ggml.Reshape3(a, scores, 1, e.Count, b.rows), chosen)
	}
	var weights tensor
	if e.Unnormalised {
		weights = ofChosen(ggml.Softmax(a, logits, nil, 1, 0))
	} else {
		weights = ggml.Reshape3(a, ggml.Softmax(a, ggml.Reshape2(a, ofChosen(logits), e.Used, b.rows), nil, 1, 0), 1, e.Used, b.rows)
	}
	ggml.Expand(b.graph, weights)
	stacked := func(p model.Projection, x tensor) tensor {
		x = ggml.MulMatChosen(a, b.weight(p.Name+".weight"), x, chosen)
		if p.Bias {
			x = ggml.AddChosen(a, x, b.weight(p.Name+".bias"), chosen)
		}
		return x
	}
	input := ggml.Reshape3(a, x, x.Size[0], 1, b.rows)
	hidden, up := stacked(r.In.Projections[0], input), stacked(r.In.Projections[1], input)
	if e.Limit > 0 {
		hidden = ggml.ClampedSwiGLU(a, hidden, up, float32(e.Alpha), float32(e.Limit))
	} else {
		hidden = ggml.SwiGLU(a, hidden, up)
	}
	results := ggml.Mul(a, stacked(r.Out.Projections[0], hidden), weights)
	nth := func(i int) tensor {
		return ggml.View2(a, results, x.Size[0], b.rows, results.Strides[2], i*results.Strides[1])
	}
	sum = nth(0)
	for i := 1; i < e.Used; i++ {
		sum = ggml.Add(a, sum, nth(i))
	}
	if e.Shared == 0 {
		return sum
	}
	shared := b.swiGLU(s, x)
	if e.SharedGate {
		shared = ggml.Mul(a, shared, ggml.Sigmoid(a, b.affine(r.Router.Projections[1], x)))
	}
	return ggml.Add(a, sum, b.linear(s.Out.Projections[0], shared))
}
