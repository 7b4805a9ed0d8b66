package drafter

import (
	"github.com/gimbal/gimbal/internal/base/xslices"
	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/compute/kernel"
)

var (
	maxInner   = int(knob("INNER", 384))
	blocks     = int(knob("BLOCKS", 1))
	tokensRead = int(knob("TOKENS", 1))
	expansion  = int(knob("EXP", 2))
)

const epsilon = 1e-6

// A shape is that of the network. Its input is a state, the last token's embedding, and a block that holds a constant and whether the
// state was guessed. That is narrowed to a stream, to which each block adds a SwiGLU. Its output is a state, and how much of the first to add.
type shape struct{ width, inner int }

func shapeOf(width int) shape {
	return shape{width, min(maxInner, (width+kernel.BlockSize-1)/kernel.BlockSize*kernel.BlockSize)}
}

func (s shape) inputs() int  { return (1+tokensRead)*s.width + kernel.BlockSize }
func (s shape) hidden() int  { return expansion * s.inner }
func (s shape) outputs() int { return s.width + 1 }

func (s shape) size() int { return s.inner * (s.inputs() + 3*blocks*s.hidden() + s.outputs()) }

// split views the values as the first matrix, each block's two, and the last.
func (s shape) split(values []float32) (matrices []engine.Dense) {
	take := func(rows, cols int) {
		matrices, values = append(matrices, engine.AsRows(values[:rows*cols], cols)), values[rows*cols:]
	}
	take(s.inner, s.inputs())
	for range blocks {
		take(2*s.hidden(), s.inner)
		take(s.inner, s.hidden())
	}
	take(s.outputs(), s.inner)
	return matrices
}

// scales bring what the model's head reads, and its embeddings, to a mean of 0 and a spread of 1. The network's states are of that kind.
type scales struct {
	state, embedding []float32 // means
	spread           float32   // of a state
}

func (s *scales) standardise(row []float32) {
	for i, mean := range s.state {
		row[i] = (row[i] - mean) / s.spread
	}
}

func (s *scales) restore(dst, row []float32) {
	for i, mean := range s.state {
		dst[i] = row[i]*s.spread + mean
	}
}

// A pass takes rows through the network, and keeps what backward needs.
type pass struct {
	shape
	tier kernel.Tier
	// multiply sets dst to src times the transpose of a matrix, or adds that.
	multiply func(matrix int, dst, src engine.Dense, add bool)

	input, output   engine.Dense
	streams, normed []engine.Dense // before each block, and after the last
	wide, hidden    []engine.Dense
	// states are the guesses.
	states engine.Dense
}

func resize(d *engine.Dense, rows, cols int) {
	*d = engine.AsRows(xslices.Resize(d.Values, rows*cols), cols)
}

func (p *pass) resize(rows int) {
	resize(&p.input, rows, p.inputs())
	resize(&p.output, rows, p.outputs())
	resize(&p.states, rows, p.width)
	p.streams, p.normed = xslices.Resize(p.streams, blocks+1), xslices.Resize(p.normed, blocks+1)
	p.wide, p.hidden = xslices.Resize(p.wide, blocks), xslices.Resize(p.hidden, blocks)
	for b := range blocks + 1 {
		resize(&p.streams[b], rows, p.inner)
		resize(&p.normed[b], rows, p.inner)
	}
	for b := range blocks {
		resize(&p.wide[b], rows, 2*p.shape.hidden())
		resize(&p.hidden[b], rows, p.shape.hidden())
	}
}

// setInput takes the state from which the last token of the text was drawn.
func (p *pass) setInput(r int, m Model, s *scales, state []float32, guessed bool, text []int32) error {
	row := p.input.Row(r)
	row = row[copy(row, state):]
	for back := range tokensRead {
		embedding := row[:p.width]
		if err := m.Ends.Embed(text[max(len(text)-1-back, 0):][:1], embedding); err != nil {
			return err
		}
		for i, mean := range s.embedding {
			embedding[i] -= mean
		}
		p.tier.Normalise(embedding, embedding, epsilon*epsilon)
		row = row[p.width:]
	}
	clear(row)
	row[0], row[1] = flagSize, flagSize*truth(guessed)
	return nil
}

// flagSize makes one value count among a whole state's.
const flagSize = 4

func (p *pass) forward() {
	p.multiply(0, p.streams[0], p.input, false)
	for b := 0; ; b++ {
		for r := range p.input.Rows {
			p.tier.Normalise(p.normed[b].Row(r), p.streams[b].Row(r), epsilon)
		}
		if b == blocks {
			break
		}
		p.multiply(1+2*b, p.wide[b], p.normed[b], false)
		for r := range p.input.Rows {
			hidden, wide := p.hidden[b].Row(r), p.wide[b].Row(r)
			p.tier.SwiGLU(hidden, wide[copy(hidden, wide):])
		}
		copy(p.streams[b+1].Values, p.streams[b].Values)
		p.multiply(2+2*b, p.streams[b+1], p.hidden[b], true)
	}
	p.multiply(1+2*blocks, p.output, p.normed[blocks], false)
	for r := range p.input.Rows {
		state, output := p.states.Row(r), p.output.Row(r)
		p.tier.Scale(state, p.input.Row(r)[:p.width], output[p.width])
		p.tier.Add(state, output[:p.width])
	}
}

// backward takes the gradient of the states, and uses the pass up. For each matrix it calls back with the gradient of its
// output, its input, and where to put the gradient of that, which the first does not need.
func (p *pass) backward(gradient engine.Dense, back func(matrix int, dOutput, input engine.Dense, dInput *engine.Dense)) {
	rows := p.input.Rows
	for r := range rows {
		p.output.Row(r)[copy(p.output.Row(r), gradient.Row(r))] = p.tier.Dot(gradient.Row(r), p.input.Row(r)[:p.width])
	}
	throughNorm := func(b int, dOutput engine.Dense) {
		back(1+2*b, dOutput, p.normed[b], &p.normed[b])
		for r := range rows {
			p.tier.NormaliseBackward(p.normed[b].Row(r), p.streams[b].Row(r), epsilon)
		}
	}
	throughNorm(blocks, p.output)
	dStream := p.normed[blocks]
	for b := blocks - 1; b >= 0; b-- {
		back(2+2*b, dStream, p.hidden[b], &p.hidden[b])
		for r := range rows {
			wide := p.wide[b].Row(r)
			p.tier.SwiGLUBackward(wide[:len(wide)/2], wide[len(wide)/2:], p.hidden[b].Row(r))
		}
		throughNorm(b, p.wide[b])
		p.tier.Add(dStream.Values, p.normed[b].Values)
	}
	back(0, dStream, p.input, nil)
}
