//go:build amd64 || arm64

package haar

func mulAddAssembly(c []float64, a operand, b []float64, bStride, depth int) {
	rows := len(c) / lanes
	// The assembly checks no bounds.
	_ = a.data[(rows-1)*a.rowStride+(depth-1)*a.colStride]
	_ = b[(depth-1)*bStride+lanes-1]
	mulAddTiles(&c[0], &a.data[0], &b[0], rows/tileRows, depth, 8*a.rowStride, 8*a.colStride, 8*bStride)
}

// mulAddTiles uses AVX2 or NEON. It takes its strides in bytes. Both tiles and depth must be positive.
//
//go:noescape
func mulAddTiles(c, a, b *float64, tiles, depth, aRowStride, aColStride, bStride int)
