package replica

import (
	"cmp"
	"io"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/gguf"
	"github.com/gimbal/gimbal/internal/model/shard"
	"github.com/gimbal/gimbal/internal/train"
)

// ReadShard returns the values of a stage's shard, which has no blind layers.
func ReadShard(path string, p train.Place, quant model.Quant) (values []float32, err error) {
	if err := Supports(p.Config); err != nil {
		return nil, err
	}
	stored := engine.Shard{Path: path, ShardSpec: model.ShardSpec{Config: p.Config, Layers: p.Layers, Quant: quant}}
	err = stored.Read(func(file map[string]gguf.Tensor) error {
		values = make([]float32, Size(p))
		for _, t := range Tensors(p) {
			file[t.Name].Type.Decode(t.Of(values), file[t.Name].Data)
		}
		return nil
	})
	return values, err
}

// WriteShard writes a stage's values as a shard. The bytes are the same on every CPU.
func WriteShard(w io.Writer, p train.Place, values []float32, quant model.Quant) error {
	quant, err := model.ParseQuant(string(quant))
	if err := cmp.Or(err, checkValues(values, Size(p), "the checkpoint")); err != nil {
		return err
	}
	named := Named(p, values)
	return shard.WriteValues(w, p.Config, p.Layers, quant, func(name string) []float32 { return named[name].Values })
}
