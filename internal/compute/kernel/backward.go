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
func (t Tier) NormaliseBackward(gradient, src []float32, epsilon float64) {
	gradient = gradient[:len(src):len(gradient)]
	meanSquare := float64(t.Dot(src, src))/float64(len(src)) + epsilon
	scale, pull := float32(1/math.Sqrt(meanSquare)), t.Dot(src, gradient)/float32(meanSquare*float64(len(src)))
	n := t.learnPart(len(src))
	if n > 0 {
		pullVector(&gradient[0], &src[0], n, pull, scale)
	}
	for i := n; i < len(src); i++ {
		gradient[i] = (gradient[i] - pull*src[i]) * scale
	}
}

// SoftmaxBackward replaces the gradient of a softmax's weights by that of its scores, times scale.
func (t Tier) SoftmaxBackward(gradient, weights []float32, scale float32) {
	gradient = gradient[:len(weights):len(gradient)]
	mean, n := t.Dot(weights, gradient), t.learnPart(len(weights))
	if n > 0 {
		softmaxBackwardVector(&gradient[0], &weights[0], n, mean, scale)
	}
	for i := n; i < len(weights); i++ {
		gradient[i] = weights[i] * (gradient[i] - mean) * scale
	}
}
