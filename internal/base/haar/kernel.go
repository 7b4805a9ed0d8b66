package haar

import "math"

// A tile of tileRows x lanes sums fills three quarters of AVX2's registers, and of NEON's.
const (
	tileRows = 4
	lanes    = 12
)

// operand is a matrix whose element (i, j) is data[i*rowStride+j*colStride].
type operand struct {
	data                 []float64
	rowStride, colStride int
}

// kernel selects an implementation of mulAdd. All give the same bits.
type kernel int

const (
	plainKernel kernel = iota
	assemblyKernel
)

// mulAdd adds a b to c. The rows of c have lanes numbers each and make whole tiles;
// b has depth such rows, bStride apart. Each sum is a chain of fused multiply-adds in order of depth.
func (k kernel) mulAdd(c []float64, a operand, b []float64, bStride, depth int) {
	if k == assemblyKernel {
		mulAddAssembly(c, a, b, bStride, depth)
		return
	}
	mulAddPlain(c, a, b, bStride, depth)
}

func mulAddPlain(c []float64, a operand, b []float64, bStride, depth int) {
	const half = lanes / 2 // few enough sums to stay in registers
	for i := range len(c) / lanes {
		for lane := 0; lane < lanes; lane += half {
			out := (*[half]float64)(c[i*lanes+lane:])
			s0, s1, s2, s3, s4, s5 := out[0], out[1], out[2], out[3], out[4], out[5]
			for j := range depth {
				x, y := a.data[i*a.rowStride+j*a.colStride], (*[half]float64)(b[j*bStride+lane:])
				s0, s1, s2 = math.FMA(x, y[0], s0), math.FMA(x, y[1], s1), math.FMA(x, y[2], s2)
				s3, s4, s5 = math.FMA(x, y[3], s3), math.FMA(x, y[4], s4), math.FMA(x, y[5], s5)
			}
			*out = [half]float64{s0, s1, s2, s3, s4, s5}
		}
	}
}
