package backprop

import (
	"math"
	"strings"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/simnet/attack/dense"
)

const (
	momentumDecay = 0.9
	varianceDecay = 0.99
	// muonWidth is the widest matrix that Muon trains. Beyond it a step would cost more than its batch.
	muonWidth = 256
)

// An Optimiser trains every weight of one stage: the layers' matrices by Muon, as in the paper, and the rest by Adam.
type Optimiser struct {
	// Weights is the copy that is trained, in f32. Grads is for the backward pass to add to.
	Weights, Grads engine.Tensors

	stage              *engine.Stage
	momentum, variance engine.Tensors
	steps              float64
}

// NewOptimiser starts from the stage's weights, and will change them.
func NewOptimiser(stage *engine.Stage) (*Optimiser, error) {
	weights, err := stage.Tensors()
	return &Optimiser{Weights: weights, Grads: weights.Zeros(), stage: stage, momentum: weights.Zeros(), variance: weights.Zeros()}, err
}

// Step moves each tensor that Grads names, and clears Grads. The rate is about how far a matrix's output moves, for an input of size 1.
func (o *Optimiser) Step(rate float64) error {
	o.steps++
	changed := engine.Tensors{}
	for name, g := range o.Grads {
		w := o.Weights[name]
		switch {
		case strings.HasPrefix(name, "blk.") && w.Rows > 1 && min(w.Rows, w.Cols) <= muonWidth:
			direction := orthogonalStep(dense.Of(w.Cols, o.momentum[name].Values), dense.Of(w.Cols, g.Values))
			dense.Of(w.Cols, w.Values).Add(-rate*math.Sqrt(max(1, float64(w.Rows)/float64(w.Cols))), direction)
		case name == model.Embedding: // a token reads one row, where a matrix's input adds up a whole one
			o.adam(name, 4*rate)
		case name == model.Head:
			o.adam(name, 48*rate/float64(w.Cols))
		default:
			o.adam(name, 8*rate/float64(max(w.Cols, 64)))
		}
		clear(g.Values)
		changed[name] = w
	}
	return o.stage.SetTensors(changed)
}

func (o *Optimiser) adam(name string, rate float64) {
	adamStep(o.Weights[name].Values, o.Grads[name].Values, o.momentum[name].Values, o.variance[name].Values, rate, o.steps)
}

// orthogonalStep is Muon's direction (Jordan et al., 2024): the momentum, with every singular value
// brought near 1. It updates the momentum. Each gradient counts the same, however large.
func orthogonalStep(momentum, gradient dense.Matrix) dense.Matrix {
	x := unit(gradient.Clone())
	momentum.Scale(momentumDecay).Add(1, x)
	x = unit(x.Add(momentumDecay, momentum))
	tall := x.Rows > x.Cols
	if tall {
		x = x.T()
	}
	for range 5 {
		gram := dense.MulT(x, x)
		x = dense.Mul(dense.MulT(gram, gram).Scale(2.0315).Add(-4.775, gram), x).Add(3.4445, x)
	}
	if tall {
		return x.T()
	}
	return x
}

func unit(m dense.Matrix) dense.Matrix {
	dense.Of(len(m.Data), m.Data).UnitRows()
	return m
}

// Decay is the share of the rate to use when so much of a run is done: all of it at first, and none at the end.
func Decay(done float64) float64 { return min(1, 1.5*(1-done)) }
