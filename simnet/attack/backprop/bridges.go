package backprop

import (
	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/compute/optimise"
	"github.com/gimbal/gimbal/simnet/attack/attacker"
	"github.com/gimbal/gimbal/simnet/attack/dense"
)

// A BridgeOptimiser trains a ring's bridges, and keeps them orthogonal.
type BridgeOptimiser struct {
	ring     *Ring
	bases    bool
	momentum []dense.Matrix
	muon     optimise.Muon
}

// NewBridgeOptimiser trains so many of the first bridges. With bases, it turns the stage after each instead. That moves the
// bridges on both sides of the stage, so their product round the ring stays as it is.
func NewBridgeOptimiser(r *Ring, unknowns int, bases bool) *BridgeOptimiser {
	o, d := &BridgeOptimiser{ring: r, bases: bases, muon: newMuon()}, r.Bridges[0].Rows
	for range unknowns {
		o.momentum = append(o.momentum, dense.New(d, d))
	}
	return o
}

// Step follows the ring's last batch, turning every plane by about so many radians.
func (o *BridgeOptimiser) Step(angle float64) {
	r := o.ring
	for i, momentum := range o.momentum {
		gradient := rotationGradient(r.Arriving[i])
		if o.bases {
			gradient.Add(-1, rotationGradient(r.Leaving[i+1]))
		}
		small := engine.NewDense(gradient.Rows, gradient.Cols)
		o.muon.Apply(evenStep(angle, gradient.Data), 1, small, gradient.Data, momentum.Data)
		turn := rotation(dense.Of(small.Cols, small.Values))
		r.Bridges[i] = reorthogonalise(dense.Mul(r.Bridges[i], turn))
		if o.bases {
			r.Bridges[i+1] = dense.TMul(turn, r.Bridges[i+1])
		}
	}
	if last := len(o.momentum); o.bases {
		r.Bridges[last] = reorthogonalise(r.Bridges[last])
	}
}

// rotationGradient is the loss's gradient with respect to a small rotation of the states. It is antisymmetric.
func rotationGradient(f attacker.Flow) dense.Matrix {
	moment := dense.TMul(f.States, f.Gradient)
	return moment.Add(-1, moment.T())
}

// rotation is the exponential of a small antisymmetric matrix, to second order.
func rotation(a dense.Matrix) dense.Matrix {
	return dense.MulT(a, a).Scale(-0.5).Add(1, a).Add(1, dense.Identity(a.Rows))
}

// reorthogonalise is one Newton-Schulz step, which brings a nearly orthogonal matrix far nearer.
func reorthogonalise(m dense.Matrix) dense.Matrix {
	return dense.Mul(dense.MulT(m, m), m).Scale(-0.5).Add(1.5, m)
}
