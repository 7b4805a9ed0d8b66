package methods

import (
	"math"

	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/simnet/attack/attacker"
	"github.com/gimbal/gimbal/simnet/attack/dense"
)

// nearbyLayers is how many layers on each side of a cut are looked at.
const nearbyLayers = 6

// The forms in layerStatistics. The first seven are the second moments of the directions that one matrix reads or writes.
// The others multiply directions that work together, and count twice: a symmetric part, and an antisymmetric one.
// Those are faint, but without them the match sticks at a false answer.
const (
	queries = iota
	keys
	values
	outputs
	gates
	ups
	downs
	downByUp
	outputByValue
	outputByValueSkew
	slowQueryByKey
	slowQueryByKeySkew
	fastQueryByKey
	fastQueryByKeySkew
	forms
)

// layerStatistics is what one layer's weights say about the residual stream. It turns with the stage's basis, and
// does not depend on the order of the layer's neurons or heads.
type layerStatistics struct {
	forms [forms]dense.Matrix
	// gate is the mean direction that the gates read. Unlike the forms, it tells a bridge from its negative.
	gate dense.Matrix
}

func measureLayer(c model.Config, weights attacker.Weights, layer int) layerStatistics {
	var p layerStatistics
	reads := func(name string) dense.Matrix { return weights.Layer(layer, name).UnitRows() }
	writes := func(name string) dense.Matrix { return weights.Layer(layer, name).T().UnitRows() }
	rows := [...]dense.Matrix{
		queries: reads(model.Query), keys: reads(model.Key), values: reads(model.Value), outputs: writes(model.Output),
		gates: reads(model.Gate), ups: reads(model.Up), downs: writes(model.Down),
	}
	for form, m := range rows {
		p.forms[form] = dense.TMul(m, m)
	}
	slow, fast := splitByFrequency(c, rows[queries])
	p.forms[downByUp], _ = symmetricParts(rows[downs], rows[ups])
	p.forms[outputByValue], p.forms[outputByValueSkew] = symmetricParts(rows[outputs], perQuery(c, rows[values]))
	p.forms[slowQueryByKey], p.forms[slowQueryByKeySkew] = symmetricParts(slow, perQuery(c, rows[keys]))
	p.forms[fastQueryByKey], p.forms[fastQueryByKeySkew] = symmetricParts(fast, perQuery(c, rows[keys]))
	p.gate = dense.New(1, c.Width)
	for i := range c.FFN {
		p.gate.Add(1, rows[gates].Slice(i, i+1))
	}
	return p
}

// symmetricParts splits a' b.
func symmetricParts(a, b dense.Matrix) (symmetric, skew dense.Matrix) {
	product := dense.TMul(a, b)
	return product.T().Add(1, product), product.T().Add(-1, product)
}

// perQuery repeats each head of keys or values for the query heads that share it.
func perQuery(c model.Config, m dense.Matrix) dense.Matrix {
	heads := make([]dense.Matrix, c.Heads)
	for head := range heads {
		first := head / (c.Heads / c.KVHeads) * c.HeadDim
		heads[head] = m.Slice(first, first+c.HeadDim)
	}
	return dense.Stack(heads...)
}

// splitByFrequency returns the rows that RoPE turns slowly, which match content, and those that it turns fast,
// which match positions. Each has zeros for the other's.
func splitByFrequency(c model.Config, m dense.Matrix) (slow, fast dense.Matrix) {
	slow, fast = m.Clone(), m.Clone()
	for row := range m.Rows {
		pair := row % (c.HeadDim / 2)
		if !c.RopeHalves() {
			pair = row % c.HeadDim / 2
		}
		if pair < c.HeadDim/4 {
			clear(slow.Row(row))
		} else {
			clear(fast.Row(row))
		}
	}
	return slow, fast
}

// expectedCorrelation is the correlation that the attacker expects between the features on the two sides of a boundary.
// The figures are rounded from neighbouring layers of SmolLM2, as anyone can measure within one stage.
func expectedCorrelation() dense.Matrix {
	const anyTwoMoments, gateWithUp = 0.04, 0.24
	own := [forms]float32{
		queries: 0.28, keys: 0.18, values: 0.16, outputs: 0.25, gates: 0.06, ups: 0.06, downs: 0.38, downByUp: 0.1,
		outputByValue: 0.12, outputByValueSkew: 0.1, slowQueryByKey: 0.14, slowQueryByKeySkew: 0.14,
		fastQueryByKey: 0.1, fastQueryByKeySkew: 0.1,
	}
	byDistance := [2][2]float32{{1, 0.48}, {0.48, 0.32}}
	m := dense.New(2*forms, 2*forms)
	for i := range m.Data {
		row, col := i/m.Cols, i%m.Cols
		a, b := row%forms, col%forms
		if a == b {
			m.Data[i] += own[a]
		}
		if max(a, b) <= downs {
			m.Data[i] += anyTwoMoments
		}
		if min(a, b) >= gates && max(a, b) <= ups {
			m.Data[i] += gateWithUp
		}
		m.Data[i] *= byDistance[row/forms][col/forms]
	}
	return m
}

// featureRows describes one side of a cut, given up to nearbyLayers layers from the nearest on. Each row of the result is a
// flattened matrix: a blend of the near layers' forms, or the far ones'. The rows are orthonormal.
func featureRows(layers []layerStatistics) (dense.Matrix, error) {
	var rows []dense.Matrix
	for _, weights := range [][nearbyLayers]float64{{1, 0.6, 0.3, 0.15, 0, 0}, {0, 0, 0.5, 1, 1, 1}} {
		for kind, form := range layers[0].forms {
			sum := dense.New(form.Rows, form.Cols)
			for i, layer := range layers {
				sum.Add(weights[i], layer.forms[kind])
			}
			// A few huge eigenvalues would otherwise be all that gets matched.
			tamed := dense.Saturate(subtractMeanEigenvalue(sum), 1.7*typicalValue(sum))
			rows = append(rows, dense.Of(len(tamed.Data), subtractMeanEigenvalue(tamed).Data).UnitRows())
		}
	}
	all := dense.Stack(rows...)
	whitener, err := dense.InverseRoot(gram(all), 1e-3)
	if err != nil {
		return dense.Matrix{}, err
	}
	return blend(whitener, all), nil
}

// subtractMeanEigenvalue subtracts the mean eigenvalue in place.
func subtractMeanEigenvalue(m dense.Matrix) dense.Matrix {
	identity := dense.Identity(m.Rows)
	return m.Add(-dense.Dot(m.Data, identity.Data)/float64(m.Rows), identity)
}

// typicalValue is the root mean square of a square matrix's singular values.
func typicalValue(m dense.Matrix) float64 { return dense.Norm(m.Data) / math.Sqrt(float64(m.Rows)) }

// gram is m m', for a few very long rows.
func gram(m dense.Matrix) dense.Matrix {
	product := dense.New(m.Rows, m.Rows)
	for i := range m.Rows {
		for j := range i + 1 {
			product.Row(i)[j] = float32(dense.Dot(m.Row(i), m.Row(j)))
			product.Row(j)[i] = product.Row(i)[j]
		}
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
