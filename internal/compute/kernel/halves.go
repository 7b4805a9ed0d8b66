package kernel

import (
	"encoding/binary"
	"math"

	"github.com/x448/float16"
)

// Peak returns the largest magnitude, or a NaN if there is one.
func (t Tier) Peak(values []float32) float32 {
	var bits uint32 // Magnitudes are ordered as their bits are.
	n := t.learnPart(len(values))
	if n > 0 {
		bits = peakVector(&values[0], n)
	}
	for _, v := range values[n:] {
		bits = max(bits, math.Float32bits(v)&^(1<<31))
	}
	return math.Float32frombits(bits)
}

// EncodeHalves writes src times scale to dst, in little-endian f16.
func (t Tier) EncodeHalves(dst []byte, src []float32, scale float32) {
	dst = dst[: 2*len(src) : len(dst)]
	n := t.learnPart(len(src))
	if n > 0 {
		encodeHalvesVector(&dst[0], &src[0], n, scale)
	}
	for i := n; i < len(src); i++ {
		binary.LittleEndian.PutUint16(dst[2*i:], float16.Fromfloat32(src[i]*scale).Bits())
	}
}

// DecodeHalves fills dst with the little-endian f16 values of src, times scale.
func (t Tier) DecodeHalves(dst []float32, src []byte, scale float32) {
	src = src[: 2*len(dst) : len(src)]
	n := t.learnPart(len(dst))
	if n > 0 {
		decodeHalvesVector(&dst[0], &src[0], n, scale)
	}
	for i := n; i < len(dst); i++ {
		dst[i] = scale * float16.Frombits(binary.LittleEndian.Uint16(src[2*i:])).Float32()
	}
}
