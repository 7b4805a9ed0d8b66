package engine

import (
	"errors"
	"fmt"
	"slices"

	"github.com/gimbal/gimbal/internal/kernel"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/xslices"
)

// Tape runs a stage for training: Forward keeps what Backward needs. It reuses its memory, and
// is for one goroutine at a time. A stage may have many tapes, and serve meanwhile.
//
// A method that takes grads adds to it the gradient of each weight that it names. Nil names none.
type Tape struct {
	stage    *Stage
	pass     pass
	layers   []record
	recorded bool
	adapter  *Adapter // or nil
	// adapterGrads has the sums of its gradients, site by site.
	adapterGrads []Factors

	attention attentionBackward
	loss      crossEntropy
	// input is a matrix's input, made again for its gradient. The others are gradients on their way back.
	input, dNormed, dAttended, dMixed []float32
}

// record is what one layer keeps, a row for each token. Backward turns the projections into their gradients.
type record struct {
	start, middle         []float32 // the stream before attention, and before the feed-forward network
	queries, keys, values []float32 // before their norms and RoPE
	attended              []float32
	gate, up              []float32
	narrow                [sitesPerLayer][]float32 // inside the adapter
}

// NewTape returns an empty tape.
func (s *Stage) NewTape() *Tape {
	t := &Tape{stage: s, layers: make([]record, s.layout.layers)}
	t.pass.init(s)
	return t
}

// NewTape returns an empty tape that runs the adapter's stage with it. Backward adds the gradient of its values to sums.
func (a *Adapter) NewTape(sums []float32) *Tape {
	t := a.stage.NewTape()
	t.adapter, t.adapterGrads = a, SplitAdapter(a.stage.config, a.rank, sums)
	return t
}

// TapeBytes is about what a token costs on a tape of so many layers.
func TapeBytes(c model.Config, layers int) int64 {
	return int64(4 * (layers + 2) * (2*c.Width + 2*c.FFN + 2*(c.Heads+c.KVHeads)*c.HeadDim))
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
		for index := range t.layers {
			t.forwardLayer(index, x)
		}
		t.recorded = true
		return nil
	})
}

func (t *Tape) forwardLayer(index int, x []float32) {
	t.stage.letServe()
	p, r, a := &t.pass, &t.layers[index], &t.pass.attention
	keepNarrow := func(at int) { r.narrow[at] = append(r.narrow[at][:0], p.detour.narrow...) }

	r.start = append(r.start[:0], x...)
	p.project(index, x)
	keepNarrow(atQueries)
	r.queries, r.keys, r.values = append(r.queries[:0], a.queries...), append(r.keys[:0], a.keys...), append(r.values[:0], a.values...)
	r.attended = append(r.attended[:0], a.compute(index)...)
	p.write(index, atOutput, r.attended, x)
	keepNarrow(atOutput)

	r.middle = append(r.middle[:0], x...)
	hidden := p.widen(index, x, r)
	keepNarrow(atGate)
	p.write(index, atDown, hidden, x)
	keepNarrow(atDown)
}

// Inputs returns what a layer's matrices read in the last Forward: query, key and value; then output; then gate
// and up; then down. They have a row for each token, and last until the tape is used again.
func (t *Tape) Inputs(index int) [4]Dense {
	c, pool, r := &t.stage.config, t.stage.pool, &t.layers[index]
	t.input = append(append(t.input[:0], r.start...), r.middle...)
	for row := range slices.Chunk(t.input, c.Width) {
		pool.tier.Normalise(row, row, c.NormEps)
	}
	return [...]Dense{
		AsRows(t.input[:len(r.start)], c.Width), AsRows(r.attended, c.Heads*c.HeadDim),
		AsRows(t.input[len(r.start):], c.Width), AsRows(t.pass.gating.forward(pool, r), c.FFN),
	}
}

// letServe waits for a serving pass in progress, whose many small jobs would each wait behind one of a tape's large ones.
func (s *Stage) letServe() {
	s.passMu.Lock()
	defer s.passMu.Unlock()
}

// Backward replaces the gradient of the last Forward's output by that of its input. It uses the recording up.
func (t *Tape) Backward(gradient []float32, grads Tensors) error {
	return t.use(grads, func() error {
		if !t.recorded {
			return errors.New("the tape holds nothing: each Backward needs a Forward before it")
		}
		if want := len(t.layers[0].start); len(gradient) != want {
			return fmt.Errorf("the gradient has %d values, but the forward pass had %d", len(gradient), want)
		}
		t.recorded = false
		t.dNormed = xslices.Resize(t.dNormed, len(gradient))
		for index := len(t.layers) - 1; index >= 0; index-- {
			t.backwardLayer(index, gradient, grads)
		}
		return nil
	})
}

func (t *Tape) backwardLayer(index int, dx []float32, grads Tensors) {
	t.stage.letServe()
	pool, l, r, gating := t.stage.pool, &t.stage.weights.layers[index], &t.layers[index], &t.pass.gating
	first := index * sitesPerLayer

	t.through(first+atDown, gating.hidden, grads, func() []float32 { return gating.forward(pool, r) }, flow{&l.down, dx})
	gating.backward(pool, r)
	t.throughNorm(first+atGate, r.middle, grads, flow{&l.gate, r.gate}, flow{&l.up, r.up})
	addTo(dx, t.dNormed)

	t.dAttended = xslices.Resize(t.dAttended, len(r.attended))
	t.through(first+atOutput, t.dAttended, grads, func() []float32 { return r.attended }, flow{&l.output, dx})
	t.attention.compute(l, r, t.dAttended, grads)
	t.throughNorm(first+atQueries, r.start, grads, flow{&l.query, r.queries}, flow{&l.key, r.keys}, flow{&l.value, r.values})
	addTo(dx, t.dNormed)
}

// inHead stands for the site of a matrix that no adapter changes.
const inHead = -1

// through goes back through a site's matrices, and sets dst to the gradient of their input, which may be in the same memory.
func (t *Tape) through(site int, dst []float32, grads Tensors, makeInput func() []float32, flows ...flow) {
	t.learn(grads, makeInput, flows...)
	if t.adapter == nil || site == inHead {
		t.carry(dst, flows...)
		return
	}
	packed, narrow := &t.adapter.sites[site], t.layers[site/sitesPerLayer].narrow[site%sitesPerLayer]
	t.pass.detour.learn(t.adapter, packed, t.adapterGrads[site], makeInput(), narrow, flows)
	t.carry(dst, flows...)
	t.pass.detour.carry(t.stage.pool, packed, dst)
}

// flow is a matrix and the gradient of its output.
type flow struct {
	weights  *linear
	gradient []float32
}

// carry sets dst to the gradient of the input that the flows' matrices share.
func (t *Tape) carry(dst []float32, flows ...flow) {
	pool := t.stage.pool
	for i, f := range flows {
		transpose := t.stage.transposeOf(f.weights)
		t.pass.product.compute(pool, t.pass.intake.unchanged(pool, f.gradient, transpose), target{weights: transpose, dst: dst, add: i > 0})
	}
}

// learn adds the gradients of the flows' weights to grads. It makes their input only if one is wanted.
func (t *Tape) learn(grads Tensors, makeInput func() []float32, flows ...flow) {
	var input []float32
	for _, f := range flows {
		output := AsRows(f.gradient, f.weights.Rows())
		if sum, wanted := grads[f.weights.name+".weight"]; wanted {
			if input == nil {
				input = makeInput()
			}
			t.stage.pool.MultiplyAdd(sum, output.T(), AsRows(input, f.weights.Cols()))
		}
		if sum, wanted := grads[f.weights.name+".bias"]; wanted {
			for row := range output.Rows {
				addTo(sum.Values, output.Row(row))
			}
		}
	}
}

// throughNorm goes back through matrices that read the normalised x, and leaves the gradient of x in t.dNormed.
func (t *Tape) throughNorm(site int, x []float32, grads Tensors, flows ...flow) {
	width, epsilon := t.stage.config.Width, t.stage.config.NormEps
	t.through(site, t.dNormed, grads, func() []float32 {
		t.input = t.stage.normalised(t.input, x)
		return t.input
	}, flows...)
	for at := 0; at < len(x); at += width {
		kernel.NormaliseBackward(t.dNormed[at:], x[at:at+width], epsilon)
	}
}
