package attacker

import (
	"fmt"
	"os"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/model/gguf"
	"github.com/gimbal/gimbal/simnet/attack/dense"
)

// A Shard is a stage's weights, in its secret basis. It has no port, so no number of them gives a bridge.
type Shard struct {
	Config Config
	Layers Layers
	// Engine runs the weights. The network owns that of a stolen shard.
	Engine *engine.Stage
	// Adapter, unless nil, changes the weights.
	Adapter *engine.Adapter

	path string // of the GGUF file, if it has one
}

// OpenShard loads a shard's file. The caller closes its Engine.
func OpenShard(path string, c Config, layers Layers, quant Quant, pool *engine.Pool) (*Shard, error) {
	opened, err := engine.Open(path, c, layers, quant, pool)
	return &Shard{Config: c, Layers: layers, Engine: opened, path: path}, err
}

func (s *Shard) newCache() engine.Cache {
	if s.Adapter != nil {
		return s.Adapter.NewCache()
	}
	return s.Engine.NewCache()
}

// Embed returns the tokens' embeddings. Only the entry's shard has them.
func (s *Shard) Embed(tokens []int32) (dense.Matrix, error) {
	x := dense.New(len(tokens), s.Config.Width)
	return x, s.Engine.Embed(tokens, x.Data)
}

// Forward runs the layers in place over one sequence, from its start.
func (s *Shard) Forward(x dense.Matrix) error {
	cache := s.newCache()
	defer cache.Free()
	return s.Engine.Forward([]engine.Span{{Cache: cache, Count: x.Rows}}, x.Data)
}

// Logits applies the entry's head to each row of x.
func (s *Shard) Logits(x dense.Matrix, each func(row int, logits []float32)) error {
	const rowsAtOnce = 64
	logits := dense.New(min(rowsAtOnce, x.Rows), s.Config.Vocab)
	for first := 0; first < x.Rows; first += rowsAtOnce {
		rows := x.Slice(first, min(first+rowsAtOnce, x.Rows))
		if err := s.Engine.Logits(rows.Data, logits.Slice(0, rows.Rows).Data); err != nil {
			return err
		}
		for i := range rows.Rows {
			each(first+i, logits.Row(i))
		}
	}
	return nil
}

// Weights is a shard's tensors, named as in GGUF, with its layers numbered from 0.
type Weights map[string]gguf.Tensor

// Weights reads a stolen or public shard into memory.
func (s *Shard) Weights() (Weights, error) {
	data, err := os.ReadFile(s.path)
	if err != nil {
		return nil, err
	}
	file, err := gguf.Parse(data)
	if err != nil {
		return nil, err
	}
	return file.Tensors, nil
}

// Layer returns a matrix of a layer, such as "ffn_up", in f32.
func (w Weights) Layer(layer int, name string) dense.Matrix {
	t := w[fmt.Sprintf("blk.%d.%s.weight", layer, name)]
	m := dense.New(t.Rows, t.Cols)
	t.Type.Decode(m.Data, t.Data)
	return m
}
