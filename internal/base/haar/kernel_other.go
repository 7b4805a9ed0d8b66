//go:build !amd64 && !arm64

package haar

func fastestKernel() kernel { return plainKernel }

func mulAddAssembly(c []float64, a operand, b []float64, bStride, depth int) {
	mulAddPlain(c, a, b, bStride, depth)
}
