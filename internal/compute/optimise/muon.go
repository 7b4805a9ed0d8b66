package optimise

import (
	"math"

	"github.com/gimbal/gimbal/internal/base/xslices"
	"github.com/gimbal/gimbal/internal/compute/engine"
)

// The Newton-Schulz iteration takes each singular value s to linear*s + cubic*s^3 + quintic*s^5.
const (
	linear, cubic, quintic = 3.4445, -4.775, 2.0315
	iterations             = 5
	leastNorm              = 1e-7
)

// Muon moves a matrix along its Nesterov momentum, with every singular value brought near 1 (Jordan et al., 2024).
// It has buffers, so one goroutine uses it.
type Muon struct {
	Momentum, Decay float64
	Pool            *engine.Pool

	direction, next, gram, factor []float32
}

// MatchAdamW is the gain with which a rate moves a matrix's values as far as it does in AdamW (Liu et al., 2025).
func MatchAdamW(w engine.Dense) float64 { return 0.2 * math.Sqrt(float64(max(w.Rows, w.Cols))) }

// Apply moves w by the rate times the gain, and updates the running mean of its gradient.
func (m *Muon) Apply(step Step, gain float64, w engine.Dense, gradient, mean []float32) {
	m.direction = xslices.Resize(m.direction, len(gradient))
	momentum, rest := float32(m.Momentum), float32((1-m.Momentum)*step.Scale)
	var squares float64
	for i, g := range gradient {
		mean[i] = momentum*mean[i] + rest*g
		d := momentum*mean[i] + rest*g
		m.direction[i] = d
		squares += float64(d) * float64(d)
	}
	m.Pool.Tier().Scale(m.direction, m.direction, float32(1/max(math.Sqrt(squares), leastNorm)))
	m.orthogonalise(w.Rows, w.Cols)
	keep, stride := float32(1-step.Rate*m.Decay), float32(step.Rate*gain)
	for i, d := range m.direction {
		w.Values[i] = keep*w.Values[i] - stride*d
	}
}

// orthogonalise works through the smaller of the direction's two Gram matrices.
func (m *Muon) orthogonalise(rows, cols int) {
	side := min(rows, cols)
	m.next, m.gram, m.factor = xslices.Resize(m.next, rows*cols), xslices.Resize(m.gram, side*side), xslices.Resize(m.factor, side*side)
	gram, factor := engine.AsRows(m.gram, side), engine.AsRows(m.factor, side)
	for range iterations {
		x, next := engine.AsRows(m.direction, cols), engine.AsRows(m.next, cols)
		if rows > cols {
			m.Pool.Multiply(gram, x.T(), x)
		} else {
			m.Pool.Multiply(gram, x, x.T())
		}
		m.Pool.Multiply(factor, gram, gram)
		for i, g := range m.gram {
			m.factor[i] = quintic*m.factor[i] + cubic*g
		}
		for i := range side {
			factor.Row(i)[i] += linear
		}
		if rows > cols {
			m.Pool.Multiply(next, x, factor)
		} else {
			m.Pool.Multiply(next, factor, x)
		}
		m.direction, m.next = m.next, m.direction
	}
}
