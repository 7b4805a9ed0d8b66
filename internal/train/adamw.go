package train

import (
	"errors"

	"github.com/gimbal/gimbal/internal/compute/optimise"
)

// tuningAdamW has PyTorch's defaults.
var tuningAdamW = optimise.AdamW{Beta1: 0.9, Beta2: 0.999, Decay: 0.01}

// A Step tells every stage how to apply a minibatch.
type Step struct {
	Rate float64 `json:"rate"`
	// Scale turns the summed gradient into the mean over the targets, clipped as a whole.
	Scale float64 `json:"scale"`
}

// Validate says what is out of range.
func (s Step) Validate() error {
	if !(s.Rate > 0 && s.Rate <= 1 && s.Scale >= 0 && s.Scale <= 1) {
		return errors.New("a step's rate or scale is out of range")
	}
	return nil
}

// state is an adapter's values, and AdamW's running means of their gradients and of the squares.
type state struct {
	steps                uint64
	values, mean, square []float32
}

func newState(size int) state {
	return state{values: make([]float32, size), mean: make([]float32, size), square: make([]float32, size)}
}

func (s *state) adamW(sums []float32, step Step) {
	s.steps++
	tuningAdamW.Apply(optimise.Step{Number: float64(s.steps), Rate: step.Rate, Scale: step.Scale}, s.values, sums, s.mean, s.square)
}
