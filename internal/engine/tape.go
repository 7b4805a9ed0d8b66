package engine

import (
	"errors"
	"fmt"

	"github.com/gimbal/gimbal/internal/kernel"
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

	attention attentionBackward
	gating    gating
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
}

// NewTape returns an empty tape.
func (s *Stage) NewTape() *Tape {
	t := &Tape{stage: s, layers: make([]record, s.layout.layers)}
	t.pass.init(s)
	return t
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
			batch[i] = Span{Cache: t.stage.NewCache(), Count: n}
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
		t.pass.attention.plan(t.pass.tokens)
		t.attention.plan(&t.pass.attention, lengths)
		for index := range t.layers {
			t.forwardLayer(index, x)
		}
		t.recorded = true
		return nil
	})
}

func (t *Tape) forwardLayer(index int, x []float32) {
	pool, c, p := t.stage.pool, &t.stage.config, &t.pass
	l, r, a := &t.stage.weights.layers[index], &t.layers[index], &p.attention

	r.start = append(r.start[:0], x...)
	p.product.compute(pool, p.intake.normalised(pool, x, c.NormEps, &l.query),
		target{weights: &l.query, dst: a.queries}, target{weights: &l.key, dst: a.keys}, target{weights: &l.value, dst: a.values})
	r.queries, r.keys, r.values = append(r.queries[:0], a.queries...), append(r.keys[:0], a.keys...), append(r.values[:0], a.values...)
	r.attended = append(r.attended[:0], a.compute(index)...)
	p.product.compute(pool, p.intake.unchanged(pool, r.attended, &l.output), target{weights: &l.output, dst: x, add: true})

	r.middle = append(r.middle[:0], x...)
	r.gate, r.up = resized(r.gate, len(x)/c.Width*c.FFN), resized(r.up, len(x)/c.Width*c.FFN)
	p.product.compute(pool, p.intake.normalised(pool, x, c.NormEps, &l.gate),
		target{weights: &l.gate, dst: r.gate}, target{weights: &l.up, dst: r.up})
	p.product.compute(pool, p.intake.unchanged(pool, t.gating.forward(pool, r), &l.down), target{weights: &l.down, dst: x, add: true})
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
		t.dNormed = resized(t.dNormed, len(gradient))
		for index := len(t.layers) - 1; index >= 0; index-- {
			t.backwardLayer(index, gradient, grads)
		}
		return nil
	})
}

func (t *Tape) backwardLayer(index int, dx []float32, grads Tensors) {
	pool, l, r := t.stage.pool, &t.stage.weights.layers[index], &t.layers[index]

	t.learn(grads, func() []float32 { return t.gating.forward(pool, r) }, flow{&l.down, dx})
	t.carry(t.gating.hidden, flow{&l.down, dx})
	t.gating.backward(pool, r)
	t.throughNorm(r.middle, grads, flow{&l.gate, r.gate}, flow{&l.up, r.up})
	addTo(dx, t.dNormed)

	t.dAttended = resized(t.dAttended, len(r.attended))
	t.learn(grads, func() []float32 { return r.attended }, flow{&l.output, dx})
	t.carry(t.dAttended, flow{&l.output, dx})
	t.attention.compute(l, r, t.dAttended, grads)
	t.throughNorm(r.start, grads, flow{&l.query, r.queries}, flow{&l.key, r.keys}, flow{&l.value, r.values})
	addTo(dx, t.dNormed)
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
func (t *Tape) throughNorm(x []float32, grads Tensors, flows ...flow) {
	width, epsilon := t.stage.config.Width, t.stage.config.NormEps
	t.learn(grads, func() []float32 {
		t.input = resized(t.input, len(x))
		for at := 0; at < len(x); at += width {
			t.stage.pool.tier.Normalise(t.input[at:], x[at:at+width], epsilon)
		}
		return t.input
	}, flows...)
	t.carry(t.dNormed, flows...)
	for at := 0; at < len(x); at += width {
		kernel.NormaliseBackward(t.dNormed[at:], x[at:at+width], epsilon)
	}
}

// gating is the job of SwiGLU, in either direction, on a record.
type gating struct {
	tier    kernel.Tier
	record  *record
	hidden  []float32 // the result, or on the way back its gradient
	reverse bool
}

const gatingChunk = 1 << 14

func (g *gating) forward(pool *Pool, r *record) []float32 {
	g.tier, g.record, g.reverse, g.hidden = pool.tier, r, false, resized(g.hidden, len(r.gate))
	pool.run(g, ceilDiv(len(r.gate), gatingChunk))
	return g.hidden
}

func (g *gating) backward(pool *Pool, r *record) {
	g.record, g.reverse = r, true
	pool.run(g, ceilDiv(len(r.gate), gatingChunk))
}

func (g *gating) run(chunk, _ int) {
	first, end := chunk*gatingChunk, min((chunk+1)*gatingChunk, len(g.hidden))
	gate, up, hidden := g.record.gate[first:end], g.record.up[first:end], g.hidden[first:end]
	if g.reverse {
		g.tier.SwiGLUBackward(gate, up, hidden)
		return
	}
	copy(hidden, gate)
	g.tier.SwiGLU(hidden, up)
}
