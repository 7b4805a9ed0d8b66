package haar

import "golang.org/x/sys/cpu"

func fastestKernel() kernel {
	if cpu.X86.HasAVX2 && cpu.X86.HasFMA {
		return assemblyKernel
	}
	return plainKernel
}

func mulAddAssembly(c []float64, a operand, b []float64, bStride, depth int) {
	rows := len(c) / lanes
	// The assembly checks no bounds.
	_ = a.data[(rows-1)*a.rowStride+(depth-1)*a.colStride]
	_ = b[(depth-1)*bStride+lanes-1]
	mulAddAVX2(&c[0], &a.data[0], &b[0], rows/tileRows, depth, 8*a.rowStride, 8*a.colStride, 8*bStride)
}

// mulAddAVX2 takes its strides in bytes. Both tiles and depth must be positive.
//
//go:noescape
func mulAddAVX2(c, a, b *float64, tiles, depth, aRowStride, aColStride, bStride int)
