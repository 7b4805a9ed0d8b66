package model

import (
	"fmt"
	"io"
	"slices"

	"github.com/gimbal/gimbal/internal/model/gguf"
)

// An MXFP4 block is 32 four-bit floats that share a power of two.
const (
	mxfp4Len     = 32
	mxfp4Nibbles = mxfp4Len / 2 // in bytes
	mxfp4Bytes   = 1 + mxfp4Nibbles
)

// isMXFP4 takes config.json's quantization_config.
func isMXFP4(quantisation any) bool {
	settings, _ := quantisation.(map[string]any)
	return settings["quant_method"] == "mxfp4"
}

// mxfp4 joins the two tensors of bytes in which safetensors keeps a stack.
func (f stackFiles) mxfp4(name string, experts, rows, cols int) (stored, error) {
	blocks := int64(experts) * int64(rows) * int64(cols/mxfp4Len)
	get := func(name string, size int64, shape ...int) (io.ReaderAt, error) {
		t := f.all[name]
		delete(f.unexpected, name)
		switch {
		case !f.has(name):
			return nil, missingTensor(name)
		case t.unsupported != `"U8"` || !slices.Equal(t.shape, shape) || t.data.Size() != size || cols%mxfp4Len != 0:
			return nil, fmt.Errorf("tensor %s is not the bytes of shape %v that config.json implies; use the config.json that came with these weights", name, shape)
		}
		return t.data, nil
	}
	nibbles, err := get(name+"_blocks", blocks*mxfp4Nibbles, experts, rows, cols/mxfp4Len, mxfp4Nibbles)
	if err != nil {
		return stored{}, err
	}
	scales, err := get(name+"_scales", blocks, experts, rows, cols/mxfp4Len)
	return stored{name: name, format: gguf.MXFP4, data: io.NewSectionReader(mxfp4Blocks{nibbles, scales}, 0, blocks*mxfp4Bytes)}, err
}

// mxfp4Blocks gives whole blocks as GGUF has them. There a byte holds values i and i+16, and in safetensors it holds neighbours.
type mxfp4Blocks struct{ nibbles, scales io.ReaderAt }

func (m mxfp4Blocks) ReadAt(dst []byte, offset int64) (int, error) {
	first, count := offset/mxfp4Bytes, len(dst)/mxfp4Bytes
	nibbles, scales := make([]byte, count*mxfp4Nibbles), make([]byte, count)
	if _, err := m.nibbles.ReadAt(nibbles, first*mxfp4Nibbles); err != nil {
		return 0, err
	}
	if _, err := m.scales.ReadAt(scales, first); err != nil {
		return 0, err
	}
	for b, scale := range scales {
		block, from := dst[b*mxfp4Bytes:], nibbles[b*mxfp4Nibbles:]
		block[0] = scale
		for i := range mxfp4Nibbles / 2 {
			low, high := from[i], from[i+mxfp4Nibbles/2]
			block[1+2*i], block[2+2*i] = low&15|high<<4, low>>4|high&0xf0
		}
	}
	return len(dst), nil
}
