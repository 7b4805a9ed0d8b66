package engine

import (
	"slices"

	"github.com/gimbal/gimbal/internal/base/xslices"
)

// expertWork is one expert's rows, a slot each. A tape keeps none of them, and computes them again on the way back.
type expertWork struct {
	input              []float32
	projected, clamped [2][]float32 // gate and up

	dOutput, dHidden, dInput []float32
	dWeights                 []float32 // of every slot
	dRouter                  [2][]float32
}

// gatherRows copies the slots' tokens from rows.
func gatherRows(dst, rows []float32, width int, slots []slot) []float32 {
	dst = dst[:0]
	for _, s := range slots {
		dst = append(dst, rows[s.token*width:][:width]...)
	}
	return dst
}

// activate takes the slots' tokens as far as an expert's second site.
func (t *Tape) activate(e *expert, normed []float32, slots []slot) []float32 {
	w, p := &t.expert, &t.pass
	w.input = gatherRows(w.input, normed, e.in.Inputs, slots)
	for i := range w.projected {
		w.projected[i] = xslices.Resize(w.projected[i], len(slots)*e.out.Inputs)
	}
	p.local.multiply(&e.in, w.input, false, w.projected[:]...)
	for i, values := range w.projected {
		p.bias.compute(t.stage.pool, values, e.in.projections[i].bias)
		w.clamped[i] = append(w.clamped[i][:0], values...)
	}
	clampOf(&t.stage.config.Experts).apply(w.clamped[0], w.clamped[1])
	return p.swiGLU.forward(t.stage.pool, w.clamped[:])
}

// Route chooses the experts of the stage's first mixture for rows of the normalised stream. The function that it returns gives the input of
// an expert's second site, and for each of its rows the token and the weight. They last until it, or the tape, is used again.
func (t *Tape) Route(normed []float32) func(expert int) (input Dense, tokens []int, weights []float32) {
	sublayers := t.stage.weights.sublayers
	routed := sublayers[slices.IndexFunc(sublayers, func(s sublayer) bool { return s.routed != nil })].routed
	t.pass.mixture.compute(t.stage, &routed.router, normed)
	return func(expert int) (input Dense, tokens []int, weights []float32) {
		e, slots := &routed.experts[expert], t.pass.mixture.slotsOf(expert)
		if len(slots) == 0 {
			return NewDense(0, e.out.Inputs), nil, nil
		}
		for _, s := range slots {
			tokens, weights = append(tokens, s.token), append(weights, s.weight)
		}
		return AsRows(t.activate(e, normed, slots), e.out.Inputs), tokens, weights
	}
}

// backwardMixture sets t.dNormed from dx, the gradient of the stream after a mixture.
func (t *Tape) backwardMixture(s *sublayer, r *record, dx []float32, grads Tensors) error {
	normed, routing := t.pass.norm.compute(t.stage, r.stream), &t.pass.mixture.routing
	routing.compute(t.stage, &s.routed.router, normed)
	clear(t.dNormed)
	if len(r.projected) > 0 {
		if err := t.backwardShared(s, r, normed, dx, grads); err != nil {
			return err
		}
	}
	t.expert.dWeights = xslices.Resize(t.expert.dWeights, len(routing.slots))
	for _, expert := range routing.active {
		t.stage.yieldToServing()
		t.backwardExpert(&s.routed.experts[expert], routing.slotsOf(expert), normed, dx, t.expert.dWeights[routing.starts[expert]:], grads)
	}
	t.backwardRouter(routing, normed, grads)
	return nil
}

// backwardShared also replaces the shared expert's weight, among each token's scores, by the gradient of its logit.
func (t *Tape) backwardShared(s *sublayer, r *record, normed, dx []float32, grads Tensors) error {
	routing, width := &t.pass.mixture.routing, s.out.Inputs
	mixed := t.pass.mixShared(s, r.projected)
	t.dMixed = xslices.Resize(t.dMixed, len(mixed))
	if err := t.backwardSite(s.out, func() []float32 { return mixed }, r.reducedOut, t.dMixed, [][]float32{dx}, grads); err != nil {
		return err
	}
	for token := 0; routing.shape.SharedGate && token < routing.tokens(); token++ {
		weight, dMixed := &routing.scoresOf(token)[routing.shape.Count], t.dMixed[token*width:][:width]
		along := innerProduct(dMixed, mixed[token*width:])
		routing.tier.Scale(dMixed, dMixed, *weight)
		*weight = along * (1 - *weight)
	}
	t.pass.swiGLU.backward(t.stage.pool, r.projected, t.dMixed)
	return t.backwardSite(s.in, func() []float32 { return normed }, r.reducedIn, t.dNormed, r.projected, grads)
}

// backwardExpert adds to t.dNormed, and sets the gradient of each slot's weight.
func (t *Tape) backwardExpert(e *expert, slots []slot, normed, dx, dWeights []float32, grads Tensors) {
	w, p, tier, width, inner := &t.expert, &t.pass, t.stage.pool.tier, e.in.Inputs, e.out.Inputs
	hidden := t.activate(e, normed, slots)
	w.dOutput = gatherRows(w.dOutput, dx, width, slots)
	w.dHidden, w.dInput = xslices.Resize(w.dHidden, len(hidden)), xslices.Resize(w.dInput, len(w.input))
	p.local.multiplyTransposed(&e.out, w.dHidden, [][]float32{w.dOutput})
	for i, s := range slots {
		dOutput, dHidden := w.dOutput[i*width:][:width], w.dHidden[i*inner:][:inner]
		dWeights[i] = innerProduct(dHidden, hidden[i*inner:]) + innerProduct(e.down().bias, dOutput)
		tier.Scale(dOutput, dOutput, s.weight)
		tier.Scale(dHidden, dHidden, s.weight)
	}
	t.addGradients(&e.out, func() []float32 { return hidden }, [][]float32{w.dOutput}, grads)
	p.swiGLU.backward(t.stage.pool, w.clamped[:], w.dHidden)
	clampOf(&t.stage.config.Experts).backward(w.projected[0], w.projected[1], w.clamped[0], w.clamped[1])
	p.local.multiplyTransposed(&e.in, w.dInput, w.clamped[:])
	t.addGradients(&e.in, func() []float32 { return w.input }, w.clamped[:], grads)
	for i, s := range slots {
		addTo(t.dNormed[s.token*width:], w.dInput[i*width:][:width])
	}
}

// backwardRouter adds to t.dNormed what flows through the experts' weights. The choice itself has no gradient.
func (t *Tape) backwardRouter(r *routing, normed []float32, grads Tensors) {
	w := &t.expert
	w.dRouter[0], w.dRouter[1] = w.dRouter[0][:0], w.dRouter[1][:0]
	for token := range r.tokens() {
		r.backward(token, w.dWeights)
		w.dRouter[0] = append(w.dRouter[0], r.scoresOf(token)[:r.shape.Count]...)
		w.dRouter[1] = append(w.dRouter[1], r.scoresOf(token)[r.shape.Count:]...)
	}
	gradients := w.dRouter[:len(r.router.projections)]
	w.dInput = xslices.Resize(w.dInput, len(normed))
	t.pass.local.multiplyTransposed(r.router, w.dInput, gradients)
	t.addGradients(r.router, func() []float32 { return normed }, gradients, grads)
	addTo(t.dNormed, w.dInput)
}

// innerProduct goes as far as a does.
func innerProduct(a, b []float32) (sum float32) {
	for i, v := range a {
		sum += v * b[i]
	}
	return sum
}
