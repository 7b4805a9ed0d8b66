package model

import (
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/gimbal/gimbal/internal/model/gguf"
)

const readChunk = 1 << 14 // elements, and a multiple of every block's length

// stored is a tensor in a file.
type stored struct {
	name        string // in the file
	shape       []int
	format      gguf.Type
	unsupported string // the name of its type, if format cannot stand for it
	data        *io.SectionReader
	// interleaved is the size of a head, if the file alternates the rows of each head's two halves.
	interleaved int
	// gather, if set, reads a view of other tensors, and there is no data.
	gather gatherer
}

func (t stored) check(want Weight) error {
	switch {
	case t.unsupported != "":
		return fmt.Errorf("tensor %s is stored as %s; use an unquantised checkpoint in f32, f16 or bf16", want.Name, t.unsupported)
	case !slices.Equal(t.shape, want.Shape):
		return fmt.Errorf("tensor %s has shape %.100s, but config.json implies %v; use the config.json that came with these weights",
			want.Name, fmt.Sprint(t.shape), want.Shape)
	case t.data.Size() != t.bytesBefore(want.Len()):
		return fmt.Errorf("tensor %s has %d bytes, which does not fit its shape; download the model again", want.Name, t.data.Size())
	}
	return nil
}

// rows returns count of the tensor's rows, from first on.
func (t stored) rows(first, count int) stored {
	cols := Weight{Shape: t.shape[1:]}.Len()
	t.data = io.NewSectionReader(t.data, t.bytesBefore(int64(first)*cols), t.bytesBefore(int64(count)*cols))
	t.shape = []int{count, int(cols)}
	return t
}

// bytesBefore locates the block that holds an element.
func (t stored) bytesBefore(element int64) int64 {
	block := t.format.BlockLen()
	return element / int64(block) * int64(t.format.RowBytes(block))
}

func (t stored) read(offset int64, dst []float32) error {
	if t.gather != nil {
		return t.gather(offset, dst)
	}
	if t.interleaved == 0 {
		return t.readRun(offset, dst)
	}
	cols := Weight{Shape: t.shape[1:]}.Len()
	for len(dst) > 0 {
		row, col := int64(Tensor{Interleaved: t.interleaved}.GGUFRow(int(offset/cols))), offset%cols
		n := min(cols-col, int64(len(dst)))
		if err := t.readRun(row*cols+col, dst[:n]); err != nil {
			return err
		}
		offset, dst = offset+n, dst[n:]
	}
	return nil
}

// readRun reads elements in the file's order. They need not start or end with a block.
func (t stored) readRun(offset int64, dst []float32) error {
	block := t.format.BlockLen()
	skip := int(offset % int64(block))
	wholeBlocks := func() int { return min((skip+len(dst)+block-1)/block*block, readChunk) }
	raw, values := make([]byte, t.format.RowBytes(wholeBlocks())), make([]float32, wholeBlocks())
	for ; len(dst) > 0; skip = 0 {
		n := wholeBlocks()
		if _, err := t.data.ReadAt(raw[:t.format.RowBytes(n)], t.bytesBefore(offset)); errors.Is(err, io.EOF) {
			return errTruncated
		} else if err != nil {
			return err
		}
		t.format.Decode(values[:n], raw)
		n = copy(dst, values[skip:n])
		for i, v := range dst[:n] {
			if !(v >= -math.MaxFloat32 && v <= math.MaxFloat32) {
				return fmt.Errorf("element %d is %v; the checkpoint is damaged, so download or export it again", offset+int64(i), v)
			}
		}
		offset, dst = offset+int64(n), dst[n:]
	}
	return nil
}
