package testmodel

import (
	"math"
	"slices"
)

// A Comparison sums how far one model's predictions are from an exact one's.
type Comparison struct {
	Predictions               int
	divergence, exact, approx float64
}

// Add takes each model's logits for a window of tokens.
func (c *Comparison) Add(tokens []int32, exact, approx []float32) {
	vocab := len(exact) / len(tokens)
	for i, next := range tokens[1:] {
		p, q := logSoftmax(exact[i*vocab:][:vocab]), logSoftmax(approx[i*vocab:][:vocab])
		for j := range p {
			c.divergence += math.Exp(p[j]) * (p[j] - q[j])
		}
		c.exact -= p[next]
		c.approx -= q[next]
		c.Predictions++
	}
}

// Divergence is the mean KL divergence.
func (c *Comparison) Divergence() float64 { return c.divergence / float64(c.Predictions) }

// Perplexities returns each model's.
func (c *Comparison) Perplexities() (exact, approx float64) {
	return math.Exp(c.exact / float64(c.Predictions)), math.Exp(c.approx / float64(c.Predictions))
}

func logSoftmax(logits []float32) []float64 {
	peak, sum := float64(slices.Max(logits)), 0.0
	for _, v := range logits {
		sum += math.Exp(float64(v) - peak)
	}
	result, shift := make([]float64, len(logits)), peak+math.Log(sum)
	for i, v := range logits {
		result[i] = float64(v) - shift
	}
	return result
}
