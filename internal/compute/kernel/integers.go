package kernel

import "math"

// These routines take floats to integers and back, for a product in residues. Every tier gives the same bits.

// squareLanes is how many sums SumSquares keeps side by side.
const squareLanes = 16

// SumSquares adds the squares of values, each of which is exact.
func (t Tier) SumSquares(values []float32) (sum float64) {
	var lanes [squareLanes]float64
	n := t.whole(len(values), squareLanes)
	if n > 0 {
		wideSquaresVector(&lanes, &values[0], n)
	}
	for i, v := range values[n:] {
		lanes[i%squareLanes] += float64(v) * float64(v)
	}
	for _, lane := range lanes {
		sum += lane
	}
	return sum
}

// Round sets dst to the integers nearest to values times scale, which must fit, and returns the sum of their squares.
func (t Tier) Round(dst []int32, values []float32, scale float64) (squares int64) {
	n := t.whole(len(values), Lanes)
	if n > 0 {
		_ = dst[n-1]
		squares = roundVector(&dst[0], &values[0], n, scale)
	}
	for i := n; i < len(values); i++ {
		dst[i] = int32(math.RoundToEven(float64(values[i]) * scale))
		squares += int64(dst[i]) * int64(dst[i])
	}
	return squares
}

// A Term is signed bytes, and an integer to multiply them by.
type Term struct {
	Residues []byte
	Weight   float64
}

// Combine sets dst to the sum of some terms, centred modulo an odd number under 2^32. The weights' sizes add up to less than 2^42,
// so that floats hold every sum exactly, and tell its nearest multiple of the modulus from the next.
func (t Tier) Combine(dst []int32, terms []Term, modulus int64) {
	n, m := t.whole(len(dst), residueLanes), float64(modulus)
	inverse := 1 / m
	if n > 0 {
		for _, term := range terms {
			_ = term.Residues[n-1]
		}
		combineVector(&dst[0], n, &terms[0], len(terms), m, inverse)
	}
	for i := n; i < len(dst); i++ {
		var sum float64
		for _, term := range terms {
			sum += term.Weight * float64(int8(term.Residues[i]))
		}
		dst[i] = int32(sum - m*math.RoundToEven(sum*inverse))
	}
}

// AddScaled adds to dst each of values times step and its own one of steps.
func (t Tier) AddScaled(dst []float32, values []int32, step float64, steps []float32) {
	n := t.whole(len(dst), Lanes)
	if n > 0 {
		_, _ = values[n-1], steps[n-1]
		addScaledVector(&dst[0], &values[0], &steps[0], n, step)
	}
	for i := n; i < len(dst); i++ {
		dst[i] += float32(float64(values[i]) * step * float64(steps[i]))
	}
}
