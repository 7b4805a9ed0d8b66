package backprop

import (
	"math"
	"strings"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/compute/optimise"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/train"
	"github.com/gimbal/gimbal/simnet/attack/dense"
)

// muonWidth is the widest matrix that Muon trains. Beyond it a step would cost more than its batch.
const muonWidth = 256

// An Optimiser trains every weight of one stage: the layers' matrices by Muon, as in the paper, and the rest by Adam.
type Optimiser struct {
	// Weights is the copy that is trained, in f32. Grads is for the backward pass to add to.
	Weights, Grads engine.Tensors

	stage              *engine.Stage
	momentum, variance engine.Tensors
	steps              float64
	muon               optimise.Muon
}

// NewOptimiser starts from the stage's weights, and will change them.
func NewOptimiser(stage *engine.Stage) (*Optimiser, error) {
	weights, err := stage.Tensors()
	return &Optimiser{Weights: weights, Grads: weights.Zeros(), stage: stage, momentum: weights.Zeros(), variance: weights.Zeros(), muon: newMuon()}, err
}

// Step moves each tensor that Grads names, and clears Grads. The rate is about how far a matrix's output moves, for an input of size 1.
func (o *Optimiser) Step(rate float64) error {
	o.steps++
	changed := engine.Tensors{}
	for name, g := range o.Grads {
		w := o.Weights[name]
		switch {
		case strings.HasPrefix(name, "blk.") && w.Rows > 1 && min(w.Rows, w.Cols) <= muonWidth:
			o.muon.Apply(evenStep(rate, g.Values), math.Sqrt(max(1, float64(w.Rows)/float64(w.Cols))), w, g.Values, o.momentum[name].Values)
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
	adam.Apply(optimise.Step{Number: o.steps, Rate: rate, Scale: 1}, o.Weights[name].Values, o.Grads[name].Values, o.momentum[name].Values, o.variance[name].Values)
}

func newMuon() optimise.Muon { return optimise.Muon{Momentum: 0.9, Pool: dense.Pool()} }

// evenStep makes each gradient count the same, however large.
func evenStep(rate float64, gradient []float32) optimise.Step {
	return optimise.Step{Rate: rate, Scale: 1 / max(math.Sqrt(train.Squares(gradient)), 1e-20)}
}

// Decay is the share of the rate to use when so much of a run is done: all of it at first, and none at the end.
func Decay(done float64) float64 { return min(1, 1.5*(1-done)) }
