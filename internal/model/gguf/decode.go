package gguf

import (
	"encoding/binary"
	"math"

	"github.com/x448/float16"
)

func half(b []byte) float32 { return float16.Frombits(binary.LittleEndian.Uint16(b)).Float32() }

// affine rounds the product, so that no CPU fuses it with the sum and gives a shard another CID.
func affine(scale float32, level int, offset float32) float32 {
	return float32(scale*float32(level)) + offset
}

// field returns the i-th number of so many bits. Each run of stride bytes holds
// stride numbers in its lowest bits, the next stride above them, and so on.
func field(packed []byte, i, bits, stride int) int {
	plane, planes := i/stride, 8/bits
	return int(packed[plane/planes*stride+i%stride]) >> (plane % planes * bits) & (1<<bits - 1)
}

func decodeF32(dst []float32, data []byte) {
	for i := range dst {
		dst[i] = math.Float32frombits(binary.LittleEndian.Uint32(data[4*i:]))
	}
}

func decodeF16(dst []float32, data []byte) {
	for i := range dst {
		dst[i] = half(data[2*i:])
	}
}

func decodeBF16(dst []float32, data []byte) {
	for i := range dst {
		dst[i] = math.Float32frombits(uint32(binary.LittleEndian.Uint16(data[2*i:])) << 16)
	}
}

func decodeQ80(dst []float32, b []byte) {
	scale := half(b)
	for i := range dst {
		dst[i] = scale * float32(int8(b[2+i]))
	}
}

func decodeQ40(dst []float32, b []byte) {
	scale := half(b)
	for i := range dst {
		dst[i] = scale * float32(field(b[2:], i, 4, 16)-8)
	}
}

func decodeQ41(dst []float32, b []byte) {
	scale, offset := half(b), half(b[2:])
	for i := range dst {
		dst[i] = affine(scale, field(b[4:], i, 4, 16), offset)
	}
}

func decodeQ50(dst []float32, b []byte) {
	scale, high, low := half(b), b[2:], b[6:]
	for i := range dst {
		dst[i] = scale * float32(field(high, i, 1, 1)<<4+field(low, i, 4, 16)-16)
	}
}

func decodeQ51(dst []float32, b []byte) {
	scale, offset, high, low := half(b), half(b[2:]), b[4:], b[8:]
	for i := range dst {
		dst[i] = affine(scale, field(high, i, 1, 1)<<4+field(low, i, 4, 16), offset)
	}
}

// A K-quant's block is cut into groups, whose own scales are small multiples of the block's.

func decodeQ2K(dst []float32, b []byte) {
	groups, levels, scale, minimum := b[:16], b[16:], half(b[80:]), half(b[82:])
	for g, group := range groups {
		step, offset := scale*float32(group&15), -float32(minimum*float32(group>>4))
		for i := 16 * g; i < 16*(g+1); i++ {
			dst[i] = affine(step, field(levels, i, 2, 32), offset)
		}
	}
}

func decodeQ3K(dst []float32, b []byte) {
	high, low, groupLow, groupHigh, scale := b, b[32:], b[96:], b[104:], half(b[108:])
	for g := range 16 {
		step := scale * float32(field(groupHigh, g, 2, 4)<<4+field(groupLow, g, 4, 8)-32)
		for i := 16 * g; i < 16*(g+1); i++ {
			dst[i] = step * float32(field(high, i, 1, 32)<<2+field(low, i, 2, 32)-4)
		}
	}
}

// sixBitGroup reads the step and offset of a group of q4_K or q5_K. The last
// four groups keep their top bits in those that the first four leave spare.
func sixBitGroup(b []byte, g int) (step, offset float32) {
	packed := b[4:16]
	scale, minimum := packed[g]&63, packed[g+4]&63
	if g >= 4 {
		scale, minimum = packed[g-4]>>6<<4|packed[g+4]&15, packed[g]>>6<<4|packed[g+4]>>4
	}
	return half(b) * float32(scale), -float32(half(b[2:]) * float32(minimum))
}

func decodeQ4K(dst []float32, b []byte) {
	for g := range 8 {
		step, offset := sixBitGroup(b, g)
		for i := 32 * g; i < 32*(g+1); i++ {
			dst[i] = affine(step, field(b[16:], i, 4, 32), offset)
		}
	}
}

func decodeQ5K(dst []float32, b []byte) {
	high, low := b[16:], b[48:]
	for g := range 8 {
		step, offset := sixBitGroup(b, g)
		for i := 32 * g; i < 32*(g+1); i++ {
			dst[i] = affine(step, field(high, i, 1, 32)<<4+field(low, i, 4, 32), offset)
		}
	}
}

func decodeQ6K(dst []float32, b []byte) {
	low, high, groups, scale := b, b[128:], b[192:208], half(b[208:])
	for g, group := range groups {
		step := scale * float32(int8(group))
		for i := 16 * g; i < 16*(g+1); i++ {
			dst[i] = step * float32(field(high, i, 2, 32)<<4+field(low, i, 4, 64)-32)
		}
	}
}

// iq4Levels are the unevenly spaced values of a nibble in iq4_nl and iq4_xs.
var iq4Levels = [16]float32{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}

func decodeIQ4NL(dst []float32, b []byte) {
	scale := half(b)
	for i := range dst {
		dst[i] = scale * iq4Levels[field(b[2:], i, 4, 16)]
	}
}

func decodeIQ4XS(dst []float32, b []byte) {
	scale, groupHigh, groupLow, levels := half(b), b[2:], b[4:], b[8:]
	for g := range 8 {
		step := scale * float32(field(groupHigh, g, 2, 1)<<4+field(groupLow, g, 4, 1)-32)
		for i := 32 * g; i < 32*(g+1); i++ {
			dst[i] = step * iq4Levels[field(levels, i, 4, 16)]
		}
	}
}

// fp4Levels are the values of a float with a sign, two bits of exponent and one of fraction.
var fp4Levels = [16]float64{0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6}

func decodeMXFP4(dst []float32, b []byte) {
	scale := math.Ldexp(1, int(b[0])-127)
	for i, pair := range b[1:] {
		dst[i], dst[i+16] = float32(scale*fp4Levels[pair&15]), float32(scale*fp4Levels[pair>>4])
	}
}
