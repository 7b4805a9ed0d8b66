package backprop

import "github.com/gimbal/gimbal/internal/compute/optimise"

var adam = optimise.AdamW{Beta1: 0.9, Beta2: 0.99}

// An Adam trains some values in place (Kingma and Ba, 2015).
type Adam struct {
	// Gradient is for the caller to add to.
	Values, Gradient []float32

	momentum, variance []float32
	steps              float64
}

// NewAdam will change the values.
func NewAdam(values []float32) *Adam {
	n := len(values)
	return &Adam{Values: values, Gradient: make([]float32, n), momentum: make([]float32, n), variance: make([]float32, n)}
}

// Step moves each value by about the rate, and clears Gradient.
func (a *Adam) Step(rate float64) {
	a.steps++
	adam.Apply(optimise.Step{Number: a.steps, Rate: rate, Scale: 1}, a.Values, a.Gradient, a.momentum, a.variance)
	clear(a.Gradient)
}
