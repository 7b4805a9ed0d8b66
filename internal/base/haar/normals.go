package haar

import (
	"math"
	"math/rand/v2"
)

// normals draws standard normal numbers by Marsaglia's polar method. ChaCha8's output is
// fixed by its specification, whereas rand.NormFloat64 calls functions that differ between CPUs.
type normals struct{ bits *rand.ChaCha8 }

func newNormals(seed [32]byte) normals { return normals{rand.NewChaCha8(seed)} }

func (n normals) erase() { *n.bits = rand.ChaCha8{} }

// fill draws in pairs, and drops the spare when len(x) is odd.
func (n normals) fill(x []float64) {
	var batch [128]float64
	defer clear(batch[:])
	for len(x) > 0 {
		// Rejection comes first, so that no branch that the CPU cannot predict stands between the logarithms.
		pairs := batch[:min(len(x)+len(x)%2, len(batch))]
		n.inDisc(pairs)
		for i := 0; i < len(pairs); i += 2 {
			u, v := pairs[i], pairs[i+1]
			s := float64(u*u) + float64(v*v)
			scale := math.Sqrt(-2 * log(s) / s)
			pairs[i], pairs[i+1] = u*scale, v*scale
		}
		x = x[copy(x, pairs):]
	}
}

// inDisc draws points from the unit disc.
func (n normals) inDisc(pairs []float64) {
	for i := 0; i < len(pairs); {
		u, v := n.uniform(), n.uniform()
		pairs[i], pairs[i+1] = u, v
		s := float64(u*u) + float64(v*v)
		i += 2 * int(math.Float64bits(s-1)>>63) // if s < 1
	}
}

// uniform returns an odd multiple of 2^-53 in (-1, 1), so it is symmetric and never zero.
func (n normals) uniform() float64 {
	return float64(float64(int64(n.bits.Uint64())>>10|1) * 0x1p-53)
}

// log returns the natural logarithm of a positive normal number. With x = m 2^e and m near 1,
// it is e ln 2 + 2 atanh((m-1)/(m+1)), and eleven terms of the series reach full precision.
func log(x float64) float64 {
	const rootHalf = 0x3fe6a09e667f3bcd // the bits of the least m
	bits := math.Float64bits(x)
	e := int64(bits-rootHalf) >> 52
	m := math.Float64frombits(bits - uint64(e)<<52)
	t := (m - 1) / (m + 1)
	square := t * t
	var series float64
	for _, c := range [...]float64{2. / 21, 2. / 19, 2. / 17, 2. / 15, 2. / 13, 2. / 11, 2. / 9, 2. / 7, 2. / 5, 2. / 3, 2} {
		series = float64(series*square) + c
	}
	return float64(float64(e)*math.Ln2) + float64(t*series)
}
