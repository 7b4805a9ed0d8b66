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
