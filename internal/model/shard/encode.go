package shard

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/x448/float16"

	"github.com/gimbal/gimbal/internal/model/gguf"
)

const signBit = 1 << 31

func encodeRow(t gguf.Type, dst []byte, row []float32) error {
	switch t {
	case gguf.F16:
		return encodeF16(dst, row)
	case gguf.Q8_0:
		return encodeQ8(dst, row)
	case gguf.Q4_0:
		return encodeQ4(dst, row)
	default:
		return encodeF32(dst, row)
	}
}

func encodeF32(dst []byte, row []float32) error {
	if largest(row) > math.MaxFloat32 {
		return errors.New("a weight is too large even for f32; the checkpoint is damaged, so download or export it again")
	}
	for i, v := range row {
		binary.LittleEndian.PutUint32(dst[4*i:], math.Float32bits(v))
	}
	return nil
}

func encodeF16(dst []byte, row []float32) error {
	if top := largest(row); !float16.Fromfloat32(top).IsFinite() {
		return overflow(top, gguf.F16)
	}
	for i, v := range row {
		binary.LittleEndian.PutUint16(dst[2*i:], float16.Fromfloat32(v).Bits())
	}
	return nil
}

// encodeQ8 rounds as ggml's reference does. It never writes -128, which SIMD kernels cannot negate.
func encodeQ8(dst []byte, row []float32) error {
	for ; len(row) > 0; row, dst = row[gguf.Q8BlockLen:], dst[gguf.Q8BlockBytes:] {
		block, out := (*[gguf.Q8BlockLen]float32)(row), (*[gguf.Q8BlockLen]byte)(dst[2:])
		top := largest(block[:])
		scale := float16.Fromfloat32(top / 127)
		if !scale.IsFinite() {
			return overflow(top, gguf.Q8_0)
		}
		binary.LittleEndian.PutUint16(dst, scale.Bits())
		var inverse float32
		if scale != 0 {
			inverse = 1 / (top / 127)
		}
		for i, v := range block {
			// Doubling is exact, and lets integers round halves away from zero.
			doubled := int32(float32(v*inverse) * 2)
			out[i] = byte(doubled - doubled/2)
		}
	}
	return nil
}

// encodeQ4 rounds as ggml's reference does. In a secret basis that is poor: package calibrate does better.
func encodeQ4(dst []byte, row []float32) error {
	for ; len(row) > 0; row, dst = row[gguf.Q4BlockLen:], dst[gguf.Q4BlockBytes:] {
		block := (*[gguf.Q4BlockLen]float32)(row)
		scale := Peak(block) / -8
		var inverse float32
		if scale != 0 {
			inverse = 1 / scale
		}
		var levels [gguf.Q4BlockLen]int8
		for i, v := range block {
			levels[i] = min(int8(float32(v*inverse)+8.5), 15) - 8
		}
		if err := packQ4(dst, scale, &levels); err != nil {
			return err
		}
	}
	return nil
}

// packQ4 writes a block: its first half goes in the low four bits of each byte, and its second in the high.
func packQ4(dst []byte, scale float32, levels *[gguf.Q4BlockLen]int8) error {
	half := float16.Fromfloat32(scale)
	if !half.IsFinite() {
		return errors.New("a weight does not fit in q4_0; publish with --quant f32")
	}
	binary.LittleEndian.PutUint16(dst, half.Bits())
	out := (*[gguf.Q4BlockLen / 2]byte)(dst[2:])
	for i := range out {
		out[i] = byte(levels[i]+8) | byte(levels[i+len(out)]+8)<<4
	}
	return nil
}

// Peak returns the first value of the greatest magnitude, with its sign.
func Peak(block *[gguf.Q4BlockLen]float32) float32 {
	top := math.Float32bits(largest(block[:]))
	return block[slices.IndexFunc(block[:], func(v float32) bool { return math.Float32bits(v)&^signBit == top })]
}

// largest returns the greatest magnitude. Magnitudes are ordered as their bits are, and comparing those is faster.
func largest(row []float32) float32 {
	var top uint32
	for _, v := range row {
		top = max(top, math.Float32bits(v)&^signBit)
	}
	return math.Float32frombits(top)
}

func overflow(weight float32, t gguf.Type) error {
	return fmt.Errorf("a weight of size %g does not fit in %v; publish with --quant f32", weight, t)
}
