package methods

import (
	"context"
	"errors"
	"math"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/simnet/attack/attacker"
	"github.com/gimbal/gimbal/simnet/attack/backprop"
	"github.com/gimbal/gimbal/simnet/attack/dense"
)

// imitationPasses is how many times imitation goes over the examples.
const imitationPasses = 4

// imitate fits the stand-in's embedding and layers to what the entry sent, and its head to the tokens that
// followed what came back. No gradient passes through the held stages, so this is far cheaper than training through them.
func (s *standIn) imitate(ctx context.Context, lab *attacker.Lab, examples []recordedSession, rate float64) error {
	o, err := backprop.NewOptimiser(s.entry().Engine)
	if err != nil {
		return err
	}
	s.averageEmbedding(o.Weights[model.Embedding], examples)
	if err := errors.Join(s.prepareHead(o.Weights[model.Head], examples), s.entry().Engine.SetTensors(o.Weights)); err != nil {
		return err
	}
	tape, steps := s.entry().Engine.NewTape(), imitationPasses*len(examples)
	for step, i := range lab.Rand.Perm(steps) {
		if err := errors.Join(ctx.Err(), s.addGradients(tape, examples[i/imitationPasses], o.Grads)); err != nil {
			return err
		}
		if err := o.Step(rate * backprop.Decay(float64(step)/float64(steps))); err != nil {
			return err
		}
		lab.Progress("imitating the entry", int64(step+1), int64(steps))
	}
	return nil
}

// addGradients adds up the gradients for one example.
func (s *standIn) addGradients(tape *engine.Tape, e recordedSession, grads engine.Tensors) error {
	rows := s.inputs(e.tokens)
	x, err := s.entry().Embed(rows)
	if err != nil {
		return err
	}
	if err := tape.Forward(x.Data, []int{len(rows)}); err != nil {
		return err
	}
	for i := range x.Rows { // the gradient of the squared error, relative to each state's length
		want := e.sent.Slice(i, i+1)
		x.Slice(i, i+1).Add(-1, want).Scale(1 / (1e-12 + dense.Dot(want.Data, want.Data)))
	}
	if err := errors.Join(tape.Backward(x.Data, grads), tape.EmbedBackward(rows, x.Data, grads)); err != nil {
		return err
	}
	back := dense.Mul(e.returned, s.Bridges[len(s.Bridges)-1])
	_, err = tape.Loss(back.Data, s.words.number(e.next), back.Data, grads)
	return err
}

// averageEmbedding starts each token at the mean of its states, and unseen tokens at that of the tokens seen once.
func (s *standIn) averageEmbedding(table engine.Dense, examples []recordedSession) {
	sums, counts := dense.Of(table.Cols, table.Values), make([]float64, table.Rows)
	clear(sums.Data)
	add := func(row int, state dense.Matrix) {
		sums.Slice(row, row+1).Add(1, state)
		counts[row]++
	}
	for _, e := range examples {
		for i, row := range s.inputs(e.tokens) {
			if add(int(row), e.sent.Slice(i, i+1)); s.words.counts[row] == 1 {
				add(unseen, e.sent.Slice(i, i+1))
			}
		}
	}
	for row, n := range counts {
		sums.Slice(row, row+1).Scale(1 / max(n, 1))
	}
}

// prepareHead makes the bridge to the head damp the few directions that dominate the returned
// states, and starts the head at each token's frequency.
func (s *standIn) prepareHead(head engine.Dense, examples []recordedSession) error {
	d, seen := head.Cols, 0
	moment, mean := dense.New(d, d), dense.New(1, d)
	for _, e := range examples {
		x := e.returned.Clone().UnitRows()
		moment.Add(1, dense.TMul(x, x))
		seen += x.Rows
	}
	whitener, err := dense.InverseRoot(moment.Scale(float64(d)/float64(seen)), 1)
	if err != nil {
		return err
	}
	s.Bridges[len(s.Bridges)-1] = whitener
	for _, e := range examples {
		x := dense.Mul(e.returned, whitener).UnitRows()
		for i := range x.Rows {
			mean.Add(math.Sqrt(float64(d))/float64(seen), x.Slice(i, i+1))
		}
	}
	mean.Scale(1 / (1 + dense.Dot(mean.Data, mean.Data)))
	for row, n := range s.words.counts {
		dense.Of(d, head.Row(row)).Add(math.Log(float64(max(n, 1))), mean)
	}
	return nil
}
