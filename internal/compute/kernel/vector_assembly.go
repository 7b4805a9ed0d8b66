//go:build amd64 || arm64

package kernel

import "github.com/x448/float16"

// The element-wise routines are AVX2 or NEON, whatever the tier. Each n is a positive multiple of Lanes.

//go:noescape
func quantiseVector(dst *Block, src *float32, blocks int)

//go:noescape
func sumSquaresVector(src *float32, n int) float32

//go:noescape
func scaleVector(dst, src *float32, n int, factor float32)

//go:noescape
func swigluVector(gate, up *float32, n int)

//go:noescape
func swigluBackwardVector(gate, up, gradient *float32, n int)

//go:noescape
func softmaxVector(scores *float32, n int) (peak, sum float32)

//go:noescape
func halveVector(dst *float16.Float16, src *float32, n int)

// For those of residues, n is a multiple of residueLanes.

//go:noescape
func reduceVector(dst *byte, values *int32, n int, prime int32)

//go:noescape
func addResiduesVector(dst, a, b *byte, n int, prime int32)

//go:noescape
func topVector(values *byte, n int, half byte) byte

//go:noescape
func siftVector(dst, src *byte, n int, prime int32, table *sieve) int

//go:noescape
func combineVector(dst *int32, n int, terms *Term, count int, modulus, inverse float64)

//go:noescape
func wideSquaresVector(lanes *[squareLanes]float64, values *float32, n int)

//go:noescape
func roundVector(dst *int32, values *float32, n int, scale float64) int64

//go:noescape
func addScaledVector(dst *float32, values *int32, steps *float32, n int, step float64)
