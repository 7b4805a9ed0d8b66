package backprop

import "math"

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
	adamStep(a.Values, a.Gradient, a.momentum, a.variance, rate, a.steps)
	clear(a.Gradient)
}

func adamStep(w, gradient, m, v []float32, rate, steps float64) {
	step := float32(rate * math.Sqrt(1-math.Pow(varianceDecay, steps)) / (1 - math.Pow(momentumDecay, steps)))
	for i, g := range gradient {
		m[i] = momentumDecay*m[i] + (1-momentumDecay)*g
		v[i] = varianceDecay*v[i] + (1-varianceDecay)*g*g
		w[i] -= step * m[i] / (float32(math.Sqrt(float64(v[i]))) + 1e-8)
	}
}
