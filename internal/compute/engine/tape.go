package engine

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/gimbal/gimbal/internal/base/xslices"
	"github.com/gimbal/gimbal/internal/model"
)

// Tape runs a stage for training: Forward keeps what Backward needs. It reuses its memory, and
// is for one goroutine at a time. A stage may have many tapes, and serve meanwhile.
//
// If a product fails, the states, gradients and sums that the call was given may hold anything.
//
// A method that takes grads adds to it the gradient of each weight that it names. Nil names none.
type Tape struct {
	stage    *Stage
	pass     pass
	records  []record // for each sublayer
	recorded bool
	adapter  *Adapter // or nil
	// adapterGrads has the sums of its gradients, site by site.
	adapterGrads []Factors

	attention attentionBackward
	expert    expertWork
	deltaNet  deltaNetBackward
	loss      crossEntropy
	// Gradients on their way back: of the normalised stream, and of the input of a site that writes it.
	dNormed, dMixed []float32
}

// record is what one sublayer keeps, a row for each token. Backward turns the projections into their gradients.
type record struct {
	stream    []float32   // as the sublayer found it
	projected [][]float32 // before any norm or RoPE
	attended  []float32   // the result of attention or a DeltaNet, which would be dear to compute again
	// Between the adapter's factors, at each site.
	reducedIn, reducedOut []float32
}

// NewTape returns an empty tape.
func (s *Stage) NewTape() *Tape {
	t := &Tape{stage: s, records: make([]record, len(s.config.Sites(s.layers))/2)}
	t.pass.init(s)
	return t
}

// NewTape returns an empty tape that runs the adapter's stage with it. Backward adds the gradient of its values to sums.
func (a *Adapter) NewTape(sums []float32) *Tape {
	t := a.stage.NewTape()
	t.adapter, t.adapterGrads = a, SplitAdapter(a.stage.config, a.stage.layers, a.rank, sums)
	return t
}

// TapeBytes is about what a token costs on a tape of some layers.
func TapeBytes(c model.Config, layers model.Range) int64 {
	var all, largest, routed int64
	for index := layers.First; index < layers.End; index++ {
		var values int64
		for _, s := range c.Layer(index) {
			values += int64(c.Width + s.In.Outputs())
			if s.Kind == model.Attention || s.Kind == model.DeltaNet {
				values += int64(s.Out.Inputs)
			}
			if s.Routed != nil { // buffers, which every layer shares
				routed = int64(c.Experts.Used*(2*c.Width+c.Experts.FFN) + 3*c.Width + 6*c.Experts.FFN)
			}
		}
		all, largest = all+values, max(largest, values)
	}
	return 4*(all+2*largest+routed) + int64(newPageLayout(c, layers, model.F32).kinds[recurrentPages].bytes/PageTokens)
}

// use runs a call's work while the weights cannot change, unless grads does not fit them.
func (t *Tape) use(grads Tensors, work func() error) error {
	s := t.stage
	s.life.RLock()
	defer s.life.RUnlock()
	if err := s.checkTensors(grads); err != nil {
		return err
	}
	s.pool.begin()
	defer s.pool.end()
	return work()
}

// Forward computes what Stage.Forward does, in place. The rows of x are sequences of the given lengths, each from position 0.
func (t *Tape) Forward(x []float32, lengths []int) error {
	return t.use(nil, func() error {
		batch := make([]Span, len(lengths))
		for i, n := range lengths {
			batch[i] = Span{Cache: t.stage.newCache(t.adapter), Count: n}
			defer batch[i].Cache.Free()
		}
		if err := t.stage.check(batch, x); err != nil {
			return err
		}
		if len(x) == 0 {
			return errors.New("a training batch needs at least one token")
		}
		if err := pinAll(batch); err != nil {
			return err
		}
		defer unpinAll(batch)
		t.pass.place(batch)
		t.pass.plan(t.pass.tokens)
		t.attention.plan(&t.pass.attention, lengths)
		t.recorded = false
		for i := range t.records {
			if err := t.forward(&t.stage.weights.sublayers[i], &t.records[i], x); err != nil {
				return err
			}
		}
		t.recorded = true
		return nil
	})
}

func (t *Tape) forward(s *sublayer, r *record, x []float32) error {
	t.stage.yieldToServing()
	p := &t.pass
	r.stream = append(r.stream[:0], x...)
	if err := p.begin(s, x, &r.projected); err != nil {
		return err
	}
	r.reducedIn = append(r.reducedIn[:0], p.lora.reduced...)
	if s.kind == model.Attention || s.kind == model.DeltaNet {
		p.projected = xslices.Resize(p.projected, len(r.projected))
		for i, values := range r.projected {
			p.projected[i] = append(p.projected[i][:0], values...)
		}
		r.attended = append(r.attended[:0], p.mix(s, p.projected)...)
	}
	err := p.write(s.out, t.mixed(s, r), x)
	r.reducedOut = append(r.reducedOut[:0], p.lora.reduced...)
	return err
}

// mixed returns the input of a recorded sublayer's second site.
func (t *Tape) mixed(s *sublayer, r *record) []float32 {
	if s.kind == model.Attention || s.kind == model.DeltaNet {
		return r.attended
	}
	return t.pass.mix(s, r.projected)
}

// Input returns what a site's matrices read in the last Forward. It has a row for each token, and lasts until the tape is used again.
func (t *Tape) Input(id SiteID) Dense {
	w := t.stage.weights
	i := slices.IndexFunc(w.sublayers, func(s sublayer) bool { return s.in.id == id || s.out.id == id })
	s, r := &w.sublayers[i], &t.records[i]
	if s.in.id == id {
		return AsRows(t.pass.norm.compute(t.stage, r.stream), s.in.Inputs)
	}
	if s.routed != nil {
		t.pass.mixture.compute(t.stage, &s.routed.router, t.pass.norm.compute(t.stage, r.stream))
	}
	return AsRows(t.mixed(s, r), s.out.Inputs)
}

// yieldToServing waits for a serving pass in progress, whose many small jobs would each wait behind one of a tape's large ones.
func (s *Stage) yieldToServing() {
	s.passMu.Lock()
	defer s.passMu.Unlock()
}

// Backward replaces the gradient of the last Forward's output by that of its input. It uses the recording up.
func (t *Tape) Backward(gradient []float32, grads Tensors) error {
	return t.use(grads, func() error {
		if !t.recorded {
			return errors.New("the tape holds nothing: each Backward needs a Forward before it")
		}
		if want := len(t.records[0].stream); len(gradient) != want {
			return fmt.Errorf("the gradient has %d values, but the forward pass had %d", len(gradient), want)
		}
		t.recorded = false
		t.dNormed = xslices.Resize(t.dNormed, len(gradient))
		for i := range slices.Backward(t.records) {
			if err := t.backward(&t.stage.weights.sublayers[i], &t.records[i], gradient, grads); err != nil {
				return err
			}
		}
		return nil
	})
}

// backward adds to dx, the gradient of the stream after a sublayer, what flows back through the sublayer.
func (t *Tape) backward(s *sublayer, r *record, dx []float32, grads Tensors) error {
	t.stage.yieldToServing()
	through := t.backwardDense
	if s.routed != nil {
		through = t.backwardMixture
	}
	if err := through(s, r, dx, grads); err != nil {
		return err
	}
	t.backwardNorm(r.stream)
	addTo(dx, t.dNormed)
	return nil
}

// backwardDense sets t.dNormed from dx.
func (t *Tape) backwardDense(s *sublayer, r *record, dx []float32, grads Tensors) error {
	t.dMixed = xslices.Resize(t.dMixed, len(dx)/s.in.Inputs*s.out.Inputs)
	mixed := func() []float32 { return t.mixed(s, r) }
	if err := t.backwardSite(s.out, mixed, r.reducedOut, t.dMixed, [][]float32{dx}, grads); err != nil {
		return err
	}
	switch s.kind {
	case model.Attention:
		t.attention.compute(s, r.projected, r.attended, t.dMixed, grads)
	case model.DeltaNet:
		t.deltaNet.compute(&t.pass.deltaNet, s, r.projected, t.dMixed, grads)
	case model.SwiGLU:
		t.pass.swiGLU.backward(t.stage.pool, r.projected, t.dMixed)
	}
	normed := func() []float32 { return t.pass.norm.compute(t.stage, r.stream) }
	return t.backwardSite(s.in, normed, r.reducedIn, t.dNormed, r.projected, grads)
}

// backwardSite sets dInput from the gradients of a site's outputs. It makes the input again only if some gradient needs it.
func (t *Tape) backwardSite(s *site, makeInput func() []float32, reduced, dInput []float32, gradients [][]float32, grads Tensors) error {
	if err := t.pass.multiplyTransposed(s, dInput, gradients); err != nil {
		return err
	}
	input := sync.OnceValue(makeInput)
	t.addGradients(s, input, gradients, grads)
	if a := t.adapter; a != nil {
		t.pass.lora.backward(a, s.id, t.adapterGrads[a.index(s.id)], input(), reduced, dInput, gradients)
	}
	return nil
}

// addGradients adds those of a site's matrices and biases to grads.
func (t *Tape) addGradients(s *site, input func() []float32, gradients [][]float32, grads Tensors) {
	for i, p := range s.projections {
		dOutput := AsRows(gradients[i], p.outputs)
		if sum, wanted := grads[p.matrixName]; wanted {
			t.stage.pool.MultiplyAdd(sum, dOutput.T(), AsRows(input(), sum.Cols))
		}
		if sum, wanted := grads[p.biasName]; wanted {
			for row := range dOutput.Rows {
				addTo(sum.Values, dOutput.Row(row))
			}
		}
	}
}

// backwardNorm turns t.dNormed from the gradient of the normalised x into that of x.
func (t *Tape) backwardNorm(x []float32) {
	c := &t.stage.config
	for at := 0; at < len(x); at += c.Width {
		t.stage.pool.tier.NormaliseBackward(t.dNormed[at:], x[at:at+c.Width], c.NormEps)
	}
}
