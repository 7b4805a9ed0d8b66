// Package optimise has the rules that move weights against their gradients. They follow PyTorch's, and the caller keeps their state.
package optimise

import (
	"math"

	"github.com/gimbal/gimbal/internal/compute/kernel"
)

const epsilon = 1e-8

// A Step says how to apply a gradient.
type Step struct {
	// Number counts from 1.
	Number float64
	// Scale multiplies the gradient.
	Rate, Scale float64
}

// AdamW is Adam with decoupled weight decay (Loshchilov and Hutter, 2019).
type AdamW struct{ Beta1, Beta2, Decay float64 }

// Apply moves the values, and updates the running means of their gradients and of the squares.
func (a AdamW) Apply(step Step, values, gradient, mean, square []float32) {
	tier, _ := kernel.Chosen() // Opening a stage reports the error.
	tier.Adam(&kernel.AdamFactors{
		Scale: float32(step.Scale), Beta1: float32(a.Beta1), Rest1: float32(1 - a.Beta1), Beta2: float32(a.Beta2), Rest2: float32(1 - a.Beta2),
		Keep: float32(1 - step.Rate*a.Decay), Stride: float32(step.Rate / (1 - math.Pow(a.Beta1, step.Number))),
		Unbias: float32(1 / math.Sqrt(1-math.Pow(a.Beta2, step.Number))), Epsilon: epsilon,
	}, values, gradient, mean, square)
}
