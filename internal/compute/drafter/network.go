package drafter

import (
	"github.com/gimbal/gimbal/internal/base/xslices"
	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/compute/kernel"
)

const (
	maxInner = 512
	epsilon  = 1e-6
)

// The network's matrices, in order.
const (
	inMatrix = iota
	upMatrix
	downMatrix
	outMatrix
)

// A shape is that of the network. Its input is a state, the last token's embedding, and a block that holds a constant and whether the
// state was guessed. That is narrowed to a stream, to which a SwiGLU is added. Its output is a state, and how much of the first to add.
type shape struct{ width, inner int }

func shapeOf(width int) shape {
	return shape{width, min(maxInner, (width+kernel.BlockSize-1)/kernel.BlockSize*kernel.BlockSize)}
}

func (s shape) inputs() int  { return 2*s.width + kernel.BlockSize }
func (s shape) hidden() int  { return 2 * s.inner }
func (s shape) outputs() int { return s.width + 1 }

func (s shape) size() int { return s.inner * (s.inputs() + 3*s.hidden() + s.outputs()) }

// split views the values as the matrices.
func (s shape) split(values []float32) (matrices []engine.Dense) {
	take := func(rows, cols int) {
		matrices, values = append(matrices, engine.AsRows(values[:rows*cols], cols)), values[rows*cols:]
	}
	take(s.inner, s.inputs())
	take(2*s.hidden(), s.inner)
	take(s.inner, s.hidden())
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

	input, wide, gated, output engine.Dense
	streams, normed            [2]engine.Dense // before the SwiGLU, and after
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
	resize(&p.wide, rows, 2*p.hidden())
	resize(&p.gated, rows, p.hidden())
	for i := range p.streams {
		resize(&p.streams[i], rows, p.inner)
		resize(&p.normed[i], rows, p.inner)
	}
}

// setInput takes a token, and the state from which it was drawn.
func (p *pass) setInput(r int, m Model, s *scales, state []float32, guessed bool, token int32) error {
	row := p.input.Row(r)
	embedding, flags := row[copy(row, state):][:p.width], row[2*p.width:]
	if err := m.Ends.Embed([]int32{token}, embedding); err != nil {
		return err
	}
	for i, mean := range s.embedding {
		embedding[i] -= mean
	}
	p.tier.Normalise(embedding, embedding, epsilon*epsilon)
	clear(flags)
	flags[0], flags[1] = flagSize, flagSize*truth(guessed)
	return nil
}

// flagSize makes one value count among a whole state's.
const flagSize = 4

func (p *pass) forward() {
	rows := p.input.Rows
	normalise := func(i int) engine.Dense {
		for r := range rows {
			p.tier.Normalise(p.normed[i].Row(r), p.streams[i].Row(r), epsilon)
		}
		return p.normed[i]
	}
	p.multiply(inMatrix, p.streams[0], p.input, false)
	p.multiply(upMatrix, p.wide, normalise(0), false)
	for r := range rows {
		gated, wide := p.gated.Row(r), p.wide.Row(r)
		p.tier.SwiGLU(gated, wide[copy(gated, wide):])
	}
	copy(p.streams[1].Values, p.streams[0].Values)
	p.multiply(downMatrix, p.streams[1], p.gated, true)
	p.multiply(outMatrix, p.output, normalise(1), false)
	for r := range rows {
		state, output := p.states.Row(r), p.output.Row(r)
		p.tier.Scale(state, p.input.Row(r)[:p.width], output[p.width])
		p.tier.Add(state, output[:p.width])
	}
}

// backward takes the gradient of the states, and uses the pass up. For each matrix it calls back with the gradient of its
// output, and with its input. That is to be replaced by its own gradient, but for inMatrix.
func (p *pass) backward(gradient engine.Dense, back func(matrix int, dOutput, input engine.Dense)) {
	rows := p.input.Rows
	throughNorm := func(i int) engine.Dense {
		for r := range rows {
			p.tier.NormaliseBackward(p.normed[i].Row(r), p.streams[i].Row(r), epsilon)
		}
		return p.normed[i]
	}
	for r := range rows {
		output := p.output.Row(r)
		output[copy(output, gradient.Row(r))] = p.tier.Dot(gradient.Row(r), p.input.Row(r)[:p.width])
	}
	back(outMatrix, p.output, p.normed[1])
	dStream := throughNorm(1)
	back(downMatrix, dStream, p.gated)
	for r := range rows {
		wide := p.wide.Row(r)
		p.tier.SwiGLUBackward(wide[:p.hidden()], wide[p.hidden():], p.gated.Row(r))
	}
	back(upMatrix, p.wide, p.normed[0])
	p.tier.Add(dStream.Values, throughNorm(0).Values)
	back(inMatrix, dStream, p.input)
}
