package kernel

import "math"

// gateLimit is how far below zero the sigmoid of a gate is clamped, which keeps its gradients from being denormal.
const gateLimit = 32

// SwiGLUBackward replaces gate and up by their gradients, given that of SwiGLU's result.
func (t Tier) SwiGLUBackward(gate, up, gradient []float32) {
	up, gradient = up[:len(gate):len(up)], gradient[:len(gate):len(gradient)]
	n := t.vectorPart(len(gate))
	if n > 0 {
		swigluBackwardVector(&gate[0], &up[0], &gradient[0], n)
	}
	for i := n; i < len(gate); i++ {
		g, sigmoid := gate[i], 1/(1+exp(min(-gate[i], gateLimit)))
		scaled := gradient[i] * sigmoid
		gate[i], up[i] = scaled*up[i]*(1+g*(1-sigmoid)), scaled*g
	}
}

// NormaliseBackward replaces the gradient of Normalise's result by that of its src.
func NormaliseBackward(gradient, src []float32, epsilon float64) {
	var squares, along float32
	gradient = gradient[:len(src):len(gradient)]
	for i, v := range src {
		squares += v * v
		along += v * gradient[i]
	}
	meanSquare := float64(squares)/float64(len(src)) + epsilon
	scale, pull := float32(1/math.Sqrt(meanSquare)), along/float32(meanSquare*float64(len(src)))
	for i, v := range src {
		gradient[i] = (gradient[i] - pull*v) * scale
	}
}
