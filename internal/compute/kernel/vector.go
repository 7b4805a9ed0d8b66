package kernel

import (
	"math"

	"github.com/x448/float16"
)

// Lanes is how many values the element-wise assembly takes at a time. Go takes what is left over.
const Lanes = 8

const (
	largestHalf = 65504
	// expFloor is where e^x is taken as zero, which keeps slow denormal numbers out of later products.
	expFloor = -64
	// expCeiling keeps e^x finite.
	expCeiling = 87
)

// vectorPart is how many of n values the tier's assembly takes.
func (t Tier) vectorPart(n int) int {
	if t == Generic {
		return 0
	}
	return n &^ (Lanes - 1)
}

// Normalise sets dst to src divided by its root mean square. They may be the same slice.
func (t Tier) Normalise(dst, src []float32, epsilon float64) {
	var squares float64
	n := t.vectorPart(len(src))
	if n > 0 {
		squares = float64(sumSquaresVector(&src[0], n))
	}
	for _, v := range src[n:] {
		squares += float64(v) * float64(v)
	}
	t.Scale(dst, src, float32(1/math.Sqrt(squares/float64(len(src))+epsilon)))
}

// Scale sets dst to src times factor. They may be the same slice.
func (t Tier) Scale(dst, src []float32, factor float32) {
	dst = dst[:len(src):len(dst)]
	n := t.vectorPart(len(src))
	if n > 0 {
		scaleVector(&dst[0], &src[0], n, factor)
	}
	for i := n; i < len(src); i++ {
		dst[i] = src[i] * factor
	}
}

// SwiGLU replaces each gate by SiLU(gate) times up.
func (t Tier) SwiGLU(gate, up []float32) {
	up = up[:len(gate):len(up)]
	n := t.vectorPart(len(gate))
	if n > 0 {
		swigluVector(&gate[0], &up[0], n)
	}
	for i := n; i < len(gate); i++ {
		gate[i] = gate[i] * up[i] / (1 + exp(-gate[i]))
	}
}

// Softmax replaces the first n scores by weights in proportion to their exponentials, and the
// others by zero. It returns the sum, by which the caller divides later, when there are fewer values.
// The length of scores is a multiple of Lanes.
func (t Tier) Softmax(scores []float32, n int) float32 {
	_, sum := t.SoftmaxPeak(scores, n)
	return sum
}

// SoftmaxPeak is Softmax, and also returns the largest score, whose weight is 1.
func (t Tier) SoftmaxPeak(scores []float32, n int) (peak, sum float32) {
	if t == Generic {
		clear(scores[n:])
		return softmaxGeneric(scores[:n])
	}
	padded := (n + Lanes - 1) &^ (Lanes - 1)
	clear(scores[padded:])
	for i := n; i < padded; i++ {
		scores[i] = float32(math.Inf(-1))
	}
	return softmaxVector(&scores[:padded][0], padded)
}

// NextAbove returns the index of the first value, from a given one on, that is above floor. If there is none it returns the length.
func (t Tier) NextAbove(values []float32, from int, floor float32) int {
	if n := t.learnPart(len(values[from:])); n > 0 && values[from] <= floor {
		from += skipVector(&values[from], n, floor)
	}
	for from < len(values) && !(values[from] > floor) {
		from++
	}
	return from
}

func softmaxGeneric(scores []float32) (float32, float32) {
	peak, sum := scores[0], 0.0
	for _, v := range scores {
		peak = max(peak, v)
	}
	for i, v := range scores {
		scores[i] = exp(v - peak)
		sum += float64(scores[i])
	}
	return peak, float32(sum)
}

func exp(x float32) float32 {
	if x < expFloor {
		return 0
	}
	return float32(math.Exp(float64(min(x, expCeiling))))
}

// halve converts src to f16, saturating.
func (t Tier) halve(dst []float16.Float16, src []float32) {
	dst = dst[:len(src):len(dst)]
	n := t.vectorPart(len(src))
	if n > 0 {
		halveVector(&dst[0], &src[0], n)
	}
	for i := n; i < len(src); i++ {
		dst[i] = float16.Fromfloat32(max(-largestHalf, min(largestHalf, src[i])))
	}
}
