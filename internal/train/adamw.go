package train

import (
	"errors"
	"math"
)

// PyTorch's defaults.
const (
	beta1, beta2 = 0.9, 0.999
	epsilon      = 1e-8
	weightDecay  = 0.01
)

// A Step tells every stage how to apply a minibatch.
type Step struct {
	Rate float64 `json:"rate"`
	// Scale turns the summed gradient into the mean over the targets, clipped as a whole.
	Scale float64 `json:"scale"`
}

func (s Step) validate() error {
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
	size, rootBias := step.Rate/(1-math.Pow(beta1, float64(s.steps))), math.Sqrt(1-math.Pow(beta2, float64(s.steps)))
	scale, keep, stride, unbias := float32(step.Scale), float32(1-step.Rate*weightDecay), float32(size), float32(1/rootBias)
	for i, summed := range sums {
		gradient := scale * summed
		mean, square := beta1*s.mean[i]+(1-beta1)*gradient, beta2*s.square[i]+(1-beta2)*gradient*gradient
		s.mean[i], s.square[i] = mean, square
		s.values[i] = keep*s.values[i] - stride*mean/(unbias*float32(math.Sqrt(float64(square)))+epsilon)
	}
}
