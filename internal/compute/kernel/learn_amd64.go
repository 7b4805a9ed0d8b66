package kernel

const hasLearnAssembly = true

// These are AVX2, whatever the tier. Each n is a positive multiple of Lanes.

//go:noescape
func addVector(dst, src *float32, n int)

//go:noescape
func dotVector(a, b *float32, n int) float32

//go:noescape
func pullVector(dst, src *float32, n int, pull, scale float32)

//go:noescape
func softmaxBackwardVector(gradient, weights *float32, n int, mean, scale float32)

//go:noescape
func transposeVector(dst *float32, dstStride int, src *float32, srcStride, n int)

//go:noescape
func adamVector(f *AdamFactors, values, gradient, mean, square *float32, n int, least float32)

//go:noescape
func peakVector(values *float32, n int) uint32

//go:noescape
func encodeHalvesVector(dst *byte, src *float32, n int, scale float32)

//go:noescape
func decodeHalvesVector(dst *float32, src *byte, n int, scale float32)

//go:noescape
func rotateHalvesVector(a, b, cos, sin *float32, n int, direction float32)

//go:noescape
func rotateNeighboursVector(pairs, cos, sin *float32, n int, direction float32)

// skipVector returns the start of the first vector with a value above the ceiling, or n.
//
//go:noescape
func skipVector(values *float32, n int, ceiling float32) int
