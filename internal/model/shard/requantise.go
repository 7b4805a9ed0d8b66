package shard

import (
	"fmt"
	"io"
	"os"

	"github.com/edsrzf/mmap-go"

	"github.com/gimbal/gimbal/internal/base/xslices"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/gguf"
)

// A Q4Matrix is a layer's matrix on its way from q8_0 to q4_0. Its rows may be worked on at the same time.
type Q4Matrix struct {
	model.Tensor
	// Expert says which matrix of a stack this is. Rows is that matrix's.
	Expert int

	format   gguf.Type // of wide
	wide, q4 []byte
}

// Read fills dst with a row's weights in the q8_0 shard.
func (m *Q4Matrix) Read(row int, dst []float32) {
	m.format.Decode(dst[:m.Cols], m.wide[row*m.format.RowBytes(m.Cols):])
}

// Store sets one block of a row to scale times the levels, which are from -8 to 7.
func (m *Q4Matrix) Store(row, block int, scale float32, levels *[gguf.Q4BlockLen]int8) error {
	return packQ4(m.q4[row*gguf.Q4_0.RowBytes(m.Cols)+block*gguf.Q4BlockBytes:], scale, levels)
}

// Requantise streams to w the q4_0 form of the q8_0 shard at path. It calls round, in the order of the layers,
// to store every block of each matrix that changes format, and copies the other tensors.
func Requantise(w io.Writer, path string, spec model.ShardSpec, round func(*Q4Matrix) error) error {
	source, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }()
	var q4 []byte
	return layout{spec.Config, spec.Layers, model.Q4_0, spec.Blind}.write(w, func(r recipe, file io.Writer) error {
		want := r.Info(model.Q8_0)
		return withTensor(source, want, func(data []byte) error {
			if r.info.Type != gguf.Q4_0 {
				_, err := file.Write(data)
				return err
			}
			count := max(r.Experts, 1)
			r.Rows, q4 = r.Rows/count, xslices.Resize(q4, int(r.info.Size())/count)
			for expert := range count {
				if err := round(&Q4Matrix{r.Tensor, expert, want.Type, data[expert*(len(data)/count):], q4}); err != nil {
					return err
				}
				if _, err := file.Write(q4); err != nil {
					return err
				}
			}
			return nil
		})
	})
}

// withTensor maps the file afresh, so that no more than one tensor of it is ever resident.
func withTensor(file *os.File, want gguf.Info, use func([]byte) error) error {
	data, err := mmap.Map(file, mmap.RDONLY, 0)
	if err != nil {
		return err
	}
	defer func() { _ = data.Unmap() }()
	parsed, err := gguf.Parse(data)
	if err != nil {
		return err
	}
	if parsed.Tensors[want.Name].Info != want {
		return fmt.Errorf("%s is not this stage's shard in q8_0", file.Name())
	}
	return use(parsed.Tensors[want.Name].Data)
}
