package methods

import (
	"errors"
	"math"

	"github.com/gimbal/gimbal/simnet/attack/dense"
)

const (
	// matchedPairs is how many of the best correlated blends of features are matched.
	matchedPairs = 14
	// Without inertia, the iteration flips between two answers.
	inertia  = 1.5
	momentum = 0.7
	// The guess starts soft, so that doubtful directions stay short and do not lock in, and hardens.
	firstKnee, lastKnee = 1.0, 0.6
)

// A featureMatch looks for the B that maximises the sum over pairs of weight * <B' before B, after>, by power iteration.
// It works in the eigenvectors of the best pair. That pair is so alike that B can only join
// eigenvectors of similar eigenvalue, which mask imposes; the other pairs choose among those.
type featureMatch struct {
	before, after []dense.Matrix
	weights       []float64
	// from and to hold those eigenvectors in rows.
	from, to    dense.Matrix
	mask        dense.Matrix
	guess, last dense.Matrix
}

func newFeatureMatch(before, after sideFeatures) (*featureMatch, error) {
	m, width := &featureMatch{}, before.gate.Cols
	correlations, blends, err := dense.Eigen(expectedCorrelation())
	if err != nil {
		return nil, err
	}
	size := math.Sqrt(float64(width)) // for eigenvalues of about 1
	for i := len(correlations) - 1; len(m.weights) < matchedPairs; i-- {
		m.before = append(m.before, dense.Of(width, blend(blends.Slice(i, i+1), before.features).Data).Scale(size))
		m.after = append(m.after, dense.Of(width, blend(blends.Slice(i, i+1), after.features).Data).Scale(size))
		m.weights = append(m.weights, correlations[i]/(1-correlations[i]*correlations[i]))
	}
	if err := m.turnToBestPair(width); err != nil {
		return nil, err
	}
	m.guess = dense.TMul(dense.MulT(before.gate, m.from), dense.MulT(after.gate, m.to))
	return m, nil
}

func (m *featureMatch) turnToBestPair(width int) error {
	valuesBefore, from, errBefore := dense.Eigen(m.before[0])
	valuesAfter, to, errAfter := dense.Eigen(m.after[0])
	if err := errors.Join(errBefore, errAfter); err != nil {
		return err
	}
	m.from, m.to, m.mask = from, to, dense.New(width, width)
	for i := range m.mask.Data {
		gap := valuesBefore[i/width] - valuesAfter[i%width]
		m.mask.Data[i] = float32(1 / (1 + m.weights[0]/2*gap*gap))
	}
	m.before, m.after, m.weights = m.before[1:], m.after[1:], m.weights[1:]
	for i := range m.weights {
		m.before[i] = dense.MulT(dense.MulT(from, m.before[i]), from)
		m.after[i] = dense.MulT(dense.MulT(to, m.after[i]), to)
	}
	return nil
}

// refine takes one step, given the share of all steps that is done.
func (m *featureMatch) refine(done float64) {
	pull, transposed := m.guess.Clone().Scale(inertia), m.guess.T()
	for i, weight := range m.weights {
		pull.Add(weight, dense.MulT(dense.MulT(m.before[i], transposed), m.after[i]))
	}
	for i, allowed := range m.mask.Data {
		pull.Data[i] *= allowed
	}
	next := dense.Saturate(pull, typicalValue(pull)*(firstKnee+(lastKnee-firstKnee)*done*done))
	m.guess = next.Clone()
	if m.last.Rows > 0 {
		m.guess.Add(momentum, next).Add(-momentum, m.last)
	}
	m.last = next
}

func (m *featureMatch) bridge() dense.Matrix {
	return dense.TMul(m.from, dense.Mul(dense.Polar(m.last), m.to))
}
