package shard

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/x448/float16"

	"github.com/gimbal/gimbal/internal/gguf"
)

const signBit = 1 << 31

func encodeRow(t gguf.Type, dst []byte, row []float32) error {
	switch t {
	case gguf.F16:
		return encodeF16(dst, row)
	case gguf.Q8_0:
		return encodeQ8(dst, row)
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
