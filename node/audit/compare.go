package audit

import (
	"math"
	"slices"

	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/model"
)

// A Trace is the states that came back round the ring, in the entry's basis. It is nil if they were not finite.
type Trace = [][]float32

// A Tolerance is how far honest routes can differ, as a relative error. docs/measurements.md has the measurements behind it.
type Tolerance struct {
	// Typical bounds the median over several tokens, and Worst any one token.
	Typical, Worst float64
}

// ToleranceFor returns the tolerance of a dense model in a shard format. Quantised shards round their activations, which amplifies the last bits.
func ToleranceFor(quant model.Quant) Tolerance {
	if quant == model.F32 || quant == model.F16 {
		return Tolerance{Typical: 0.01, Worst: 0.1}
	}
	return Tolerance{Typical: 0.09, Worst: 0.5}
}

// ToleranceOf returns any model's. In a mixture of experts, rounding may change a token's experts, and so move that one token far.
// Its publisher has measured how far the median token moves. The limits stay under what noise gives, which is 1.4.
func ToleranceOf(d manifest.Description) Tolerance {
	t := ToleranceFor(d.Quant)
	if d.Config.IsMixture() {
		t = Tolerance{Typical: min(max(t.Typical, driftMargin*d.Canary.Drift), 0.7), Worst: 1.2}
	}
	return t
}

const driftMargin = 2

// Distance is the length of the difference of two states, over that of the shorter.
func Distance(a, b []float32) float64 {
	var difference, lengthA, lengthB float64
	for i := range a {
		x, y := float64(a[i]), float64(b[i])
		difference, lengthA, lengthB = difference+(x-y)*(x-y), lengthA+x*x, lengthB+y*y
	}
	// The bound keeps a state of zeros, or an overflow, a number that JSON can carry.
	const farthest = 1e6
	if distance := math.Sqrt(difference / min(lengthA, lengthB)); distance < farthest {
		return distance
	}
	return farthest
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// distances returns nil if the traces cannot be compared.
func distances(a, b Trace) []float64 {
	if len(a) == 0 || len(a) != len(b) {
		return nil
	}
	each := make([]float64, len(a))
	for i := range a {
		each[i] = Distance(a[i], b[i])
	}
	return each
}

func (t Tolerance) agree(a, b Trace) bool {
	each := distances(a, b)
	return each != nil && median(each) <= t.Typical
}

// Check returns the largest distance between two traces, and whether they are within both bounds.
// The traces must have the same length, which must not be zero.
func (t Tolerance) Check(a, b Trace) (worst float64, ok bool) {
	each := distances(a, b)
	worst = slices.Max(each)
	return worst, median(each) <= t.Typical && worst <= t.Worst
}

// A Comparison follows two routes through an answer, a token at a time.
type Comparison struct {
	Tolerance
	recent []float64
}

// Agree reports whether the routes still agree. A gross fault shows at once, and a slight one within a few tokens.
func (c *Comparison) Agree(a, b []float32) bool {
	const window = 15
	distance := Distance(a, b)
	c.recent = append(c.recent[max(len(c.recent)-window+1, 0):], distance)
	// Until the window is full, the tokens not yet seen count as agreeing.
	over := 0
	for _, d := range c.recent {
		if d > c.Typical {
			over++
		}
	}
	return distance <= c.Worst && over <= window*3/4
}
