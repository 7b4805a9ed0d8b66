package kernel

import "math"

// learnPart is how many of n values the assembly of training, frames, RoPE and sampling takes. Only x86 has any.
func (t Tier) learnPart(n int) int {
	if !hasLearnAssembly {
		return 0
	}
	return t.vectorPart(n)
}

// Add adds src to dst. Every tier gives the same bits.
func (t Tier) Add(dst, src []float32) {
	dst = dst[:len(src):len(dst)]
	n := t.learnPart(len(src))
	if n > 0 {
		addVector(&dst[0], &src[0], n)
	}
	for i := n; i < len(src); i++ {
		dst[i] += src[i]
	}
}

// Dot returns the sum of the products of a and b.
func (t Tier) Dot(a, b []float32) (sum float32) {
	b = b[:len(a):len(b)]
	n := t.learnPart(len(a))
	if n > 0 {
		sum = dotVector(&a[0], &b[0], n)
	}
	for i := n; i < len(a); i++ {
		sum += a[i] * b[i]
	}
	return sum
}

// transposeRows is how many rows of the source the assembly takes, which fill a cache line of each row of the result.
const transposeRows = 16

// TransposeFloats writes so many rows of src, each of cols values, to the columns of dst. Strides are in values.
func (t Tier) TransposeFloats(dst []float32, dstStride int, src []float32, srcStride, rows, cols int) {
	if rows < 1 || cols < 1 {
		return
	}
	if dstStride < rows || srcStride < 0 {
		panic("kernel: impossible stride")
	}
	_, _ = dst[(cols-1)*dstStride+rows-1], src[(rows-1)*srcStride+cols-1]
	for first := 0; first < rows; first += transposeRows {
		band, done := min(transposeRows, rows-first), 0
		if band == transposeRows {
			if done = t.learnPart(cols); done > 0 {
				transposeVector(&dst[first], dstStride, &src[first*srcStride], srcStride, done)
			}
		}
		for c := done; c < cols; c++ {
			row, column := dst[c*dstStride+first:][:band], src[first*srcStride+c:]
			for r := range row {
				row[r] = column[r*srcStride]
			}
		}
	}
}

// AdamFactors are those of one step of AdamW.
type AdamFactors struct {
	// Scale multiplies the gradient. A running mean keeps Beta of itself, and takes Rest of the new value.
	Scale, Beta1, Rest1, Beta2, Rest2 float32
	// A value becomes Keep*value - Stride*mean/(Unbias*sqrt(square) + Epsilon).
	Keep, Stride, Unbias, Epsilon float32
}

// leastMean is where a running mean is taken as zero. That of a weight with no gradient would decay into slow denormal numbers.
const leastMean = 1e-30

// Adam moves the values, and updates the running means of their gradients and of the squares.
func (t Tier) Adam(f *AdamFactors, values, gradient, mean, square []float32) {
	size := len(gradient)
	values, mean, square = values[:size:len(values)], mean[:size:len(mean)], square[:size:len(square)]
	n := t.learnPart(size)
	if n > 0 {
		adamVector(f, &values[0], &gradient[0], &mean[0], &square[0], n, leastMean)
	}
	for i := n; i < size; i++ {
		g := f.Scale * gradient[i]
		m, s := f.Beta1*mean[i]+f.Rest1*g, f.Beta2*square[i]+f.Rest2*g*g
		if abs(m) < leastMean {
			m = 0
		}
		if s < leastMean {
			s = 0
		}
		mean[i], square[i] = m, s
		values[i] = f.Keep*values[i] - f.Stride*m/(f.Unbias*float32(math.Sqrt(float64(s)))+f.Epsilon)
	}
}
