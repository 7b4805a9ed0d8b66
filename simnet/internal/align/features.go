package align

import (
	"math"

	"github.com/gimbal/gimbal/simnet/internal/attack"
	"github.com/gimbal/gimbal/simnet/internal/dense"
)

// reach is how many layers on each side of a cut are looked at.
const reach = 6

// A portrait is what one layer's weights say about the residual stream. It turns with the stage's basis, and
// does not depend on the order of the layer's neurons or heads.
type portrait struct {
	// forms are symmetric: the second moments of the directions that each matrix reads or writes,
	// and of each neuron's output against its input.
	forms []dense.Matrix
	// gate is the mean direction that the gates read. Unlike the forms, it tells a bridge from its negative.
	gate dense.Matrix
}

func portray(weights attack.Weights, layer int) portrait {
	var p portrait
	reads := func(name string) dense.Matrix { return weights.Layer(layer, name).UnitRows() }
	writes := func(name string) dense.Matrix { return weights.Layer(layer, name).T().UnitRows() }
	gate, up, down := reads("ffn_gate"), reads("ffn_up"), writes("ffn_down")
	for _, rows := range []dense.Matrix{reads("attn_q"), reads("attn_k"), reads("attn_v"), writes("attn_output"), gate, up, down} {
		p.forms = append(p.forms, dense.TMul(rows, rows))
	}
	through := dense.TMul(down, up)
	p.forms, p.gate = append(p.forms, through.Add(1, through.T())), dense.New(1, gate.Cols)
	for i := range gate.Rows {
		p.gate.Add(1, gate.Slice(i, i+1))
	}
	return p
}

// features describes one side of a cut, given its layers from the nearest on. Each row of the result is a
// flattened symmetric matrix: a blend of the near layers' forms, or the far ones'. The rows are orthonormal.
func features(layers []portrait) (dense.Matrix, error) {
	var rows []dense.Matrix
	for _, blend := range [][reach]float64{{1, 0.6, 0.3, 0.15, 0, 0}, {0, 0, 0.5, 1, 1, 1}} {
		for kind, form := range layers[0].forms {
			sum := dense.New(form.Rows, form.Cols)
			for i, layer := range layers[:min(len(layers), reach)] {
				sum.Add(blend[i], layer.forms[kind])
			}
			// A few huge eigenvalues would otherwise be all that gets matched.
			tamed := dense.Saturate(centre(sum), 1.7*typicalValue(sum))
			rows = append(rows, dense.Of(len(tamed.Data), centre(tamed).Data).UnitRows())
		}
	}
	all := dense.Stack(rows...)
	whitener, err := dense.InverseRoot(inner(all, all), 1e-3)
	if err != nil {
		return dense.Matrix{}, err
	}
	return blend(whitener, all), nil
}

// centre subtracts the mean eigenvalue in place.
func centre(m dense.Matrix) dense.Matrix {
	identity := dense.Identity(m.Rows)
	return m.Add(-dense.Dot(m.Data, identity.Data)/float64(m.Rows), identity)
}

// typicalValue is the root mean square of a square matrix's singular values.
func typicalValue(m dense.Matrix) float64 { return dense.Norm(m.Data) / math.Sqrt(float64(m.Rows)) }

// inner is a b', for a few very long rows.
func inner(a, b dense.Matrix) dense.Matrix {
	product := dense.New(a.Rows, b.Rows)
	for i := range product.Data {
		product.Data[i] = float32(dense.Dot(a.Row(i/b.Rows), b.Row(i%b.Rows)))
	}
	return product
}

// blend is weights times rows, for a few very long rows.
func blend(weights, rows dense.Matrix) dense.Matrix {
	blends := dense.New(weights.Rows, rows.Cols)
	for i, weight := range weights.Data {
		to, from := i/rows.Rows, i%rows.Rows
		blends.Slice(to, to+1).Add(float64(weight), rows.Slice(from, from+1))
	}
	return blends
}
