// Package backprop is what the training attacks share: a ring of stages that runs backwards, batches of text, and optimisers.
package backprop

import (
	"errors"
	"math"
	"slices"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/simnet/attack/attacker"
	"github.com/gimbal/gimbal/simnet/attack/dense"
)

// A Ring is a pipeline that can be trained. Its bridges may be changed between steps.
type Ring struct {
	attacker.Pipeline
	// Leaving[i] and Arriving[i] are the last batch on either side of bridge i.
	Leaving, Arriving []attacker.Flow

	tapes      []*engine.Tape
	grads      []engine.Tensors // nil for a frozen stage
	optimisers []*Optimiser
}

// NewRing returns a ring with every stage frozen.
func NewRing(p attacker.Pipeline) *Ring {
	n := len(p.Shards)
	r := &Ring{Pipeline: p, grads: make([]engine.Tensors, n), Leaving: make([]attacker.Flow, n), Arriving: make([]attacker.Flow, n)}
	for _, c := range p.Shards {
		r.tapes = append(r.tapes, c.Engine.NewTape())
	}
	return r
}

// ForwardBackward takes a batch round the ring and back, and returns its mean loss. The gradients are of the sum.
func (r *Ring) ForwardBackward(b Batch) (float64, error) {
	x, err := r.Shards[0].Embed(b.Tokens)
	if err != nil {
		return 0, err
	}
	for i, tape := range r.tapes {
		if err := tape.Forward(x.Data, b.Lengths); err != nil {
			return 0, err
		}
		r.Leaving[i].States, r.Arriving[i].States = x, dense.Mul(x, r.Bridges[i])
		x = r.Arriving[i].States.Clone()
	}
	loss, err := r.tapes[0].Loss(x.Data, b.Targets, x.Data, r.grads[0])
	if err != nil {
		return 0, err
	}
	if math.IsNaN(loss) || math.IsInf(loss, 0) {
		return 0, errors.New("training diverged: the loss is not finite; try a lower --rate")
	}
	return loss / float64(len(b.Tokens)), r.backward(b, x)
}

func (r *Ring) backward(b Batch, gradient dense.Matrix) error {
	for i, tape := range slices.Backward(r.tapes) {
		r.Arriving[i].Gradient, r.Leaving[i].Gradient = gradient, dense.MulT(gradient, r.Bridges[i])
		if i == 0 && r.grads[0] == nil {
			return nil
		}
		gradient = r.Leaving[i].Gradient.Clone()
		if err := tape.Backward(gradient.Data, r.grads[i]); err != nil {
			return err
		}
	}
	return r.tapes[0].EmbedBackward(b.Tokens, gradient.Data, r.grads[0])
}

// Unfreeze makes Step train every weight of a stage.
func (r *Ring) Unfreeze(stage int) error {
	o, err := NewOptimiser(r.Shards[stage].Engine)
	r.grads[stage], r.optimisers = o.Grads, append(r.optimisers, o)
	return err
}

// Step learns from a batch, and moves the weights that are not frozen.
func (r *Ring) Step(b Batch, rate float64) error {
	_, err := r.ForwardBackward(b)
	for i := 0; i < len(r.optimisers) && err == nil; i++ {
		err = r.optimisers[i].Step(rate)
	}
	return err
}
