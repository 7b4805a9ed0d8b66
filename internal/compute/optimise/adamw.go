// Package optimise has the rules that move weights against their gradients. They follow PyTorch's, and the caller keeps their state.
package optimise

import "math"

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
	var (
		beta1, beta2 = float32(a.Beta1), float32(a.Beta2)
		rest1, rest2 = float32(1 - a.Beta1), float32(1 - a.Beta2)
		scale, keep  = float32(step.Scale), float32(1 - step.Rate*a.Decay)
		stride       = float32(step.Rate / (1 - math.Pow(a.Beta1, step.Number)))
		unbias       = float32(1 / math.Sqrt(1-math.Pow(a.Beta2, step.Number)))
	)
	values, mean, square = values[:len(gradient)], mean[:len(gradient)], square[:len(gradient)]
	for i, g := range gradient {
		g *= scale
		m, s := beta1*mean[i]+rest1*g, beta2*square[i]+rest2*g*g
		mean[i], square[i] = m, s
		values[i] = keep*values[i] - stride*m/(unbias*float32(math.Sqrt(float64(s)))+epsilon)
	}
}
