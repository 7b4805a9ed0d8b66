package train

import (
	"github.com/gimbal/gimbal/simnet/internal/attack"
	"github.com/gimbal/gimbal/simnet/internal/dense"
)

// A Turner trains a ring's bridges, and keeps them orthogonal.
type Turner struct {
	ring     *Ring
	bases    bool
	momentum []dense.Matrix
}

// NewTurner trains so many of the first bridges. With bases, it turns the stage after each instead. That moves the
// bridges on both sides of the stage, so their product round the ring stays as it is.
func NewTurner(r *Ring, unknowns int, bases bool) *Turner {
	t, d := &Turner{ring: r, bases: bases}, r.Bridges[0].Rows
	for range unknowns {
		t.momentum = append(t.momentum, dense.New(d, d))
	}
	return t
}

// Step follows the ring's last batch, turning every plane by about so many radians.
func (t *Turner) Step(angle float64) {
	r := t.ring
	for i, momentum := range t.momentum {
		gradient := torque(r.Arriving[i])
		if t.bases {
			gradient.Add(-1, torque(r.Leaving[i+1]))
		}
		turn := rotation(orthogonalStep(momentum, gradient).Scale(-angle))
		r.Bridges[i] = straighten(dense.Mul(r.Bridges[i], turn))
		if t.bases {
			r.Bridges[i+1] = dense.TMul(turn, r.Bridges[i+1])
		}
	}
	if last := len(t.momentum); t.bases {
		r.Bridges[last] = straighten(r.Bridges[last])
	}
}

// torque is the loss's gradient with respect to a small rotation of the states. It is antisymmetric.
func torque(f attack.Flow) dense.Matrix {
	moment := dense.TMul(f.States, f.Gradient)
	return moment.Add(-1, moment.T())
}

// rotation is the exponential of a small antisymmetric matrix, to second order.
func rotation(a dense.Matrix) dense.Matrix {
	return dense.MulT(a, a).Scale(-0.5).Add(1, a).Add(1, dense.Identity(a.Rows))
}

// straighten squares the distance of a nearly orthogonal matrix from being so.
func straighten(m dense.Matrix) dense.Matrix {
	return dense.Mul(dense.MulT(m, m), m).Scale(-0.5).Add(1.5, m)
}
