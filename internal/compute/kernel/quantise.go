package kernel

import "math"

// Block is BlockSize activations in 8 bits.
//
// Its scale is a little coarser than the largest value demands, so that two more bounds hold:
//
//   - quants 2i and 2i+1 add up to at most 128 in size, so VPMADDUBSW cannot saturate against
//     unsigned weights, and needs no sign shuffle;
//   - in each run of eight, the sizes of quants {0,1,4,5} add up to at most 255, and so do those
//     of {2,3,6,7}, so two results of VPMADDUBSW can be added in 16 bits.
//
// AVX2 then takes three multiplications for 64 products, where it would take four and two shuffles.
type Block struct {
	quants  [BlockSize]int8
	excess  [8]int16 // what weightBias adds to each of the sets of four above, modulo 2^16
	scale   float32  // f32, since a first token's activations can overflow f16
	counter int32    // cancels what weightBias adds to the whole block
}

const (
	// quadWeight keeps a set of four under 253.5 before rounding, which adds at most 2.
	quadWeight = 0.501
	// leastPeak keeps the inverse of a scale finite.
	leastPeak = 1e-30
)

// Quantise rounds src, which is whole blocks, into dst.
func (t Tier) Quantise(dst []Block, src []float32) {
	dst = dst[: len(src)/BlockSize : len(dst)]
	if t != Generic && len(dst) > 0 {
		quantiseVector(&dst[0], &src[0], len(dst))
		return
	}
	for i := range dst {
		dst[i].set((*[BlockSize]float32)(src[i*BlockSize:]))
	}
}

func (b *Block) set(x *[BlockSize]float32) {
	peak := float32(leastPeak)
	for i := 0; i < BlockSize; i += 2 {
		pair := abs(x[i]) + abs(x[i+1])
		partner := abs(x[i^4]) + abs(x[i^4+1])
		peak = max(peak, abs(x[i]), abs(x[i+1]), abs(x[i]+x[i+1]), (pair+partner)*quadWeight)
	}
	*b = Block{scale: peak / 127}
	inverse := 127 / peak
	for i, v := range x {
		q := int8(math.RoundToEven(float64(v * inverse)))
		b.quants[i] = q
		b.excess[i/8*2+i/2%2] += int16(q) * weightBias
		b.counter -= int32(q) * weightBias
	}
}

func abs(x float32) float32 {
	return math.Float32frombits(math.Float32bits(x) &^ (1 << 31))
}
