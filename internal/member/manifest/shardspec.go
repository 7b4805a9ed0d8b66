package manifest

import "github.com/gimbal/gimbal/internal/model"

// ShardSpec describes the weights of a stage, which must exist.
func (d Description) ShardSpec(stage int) model.ShardSpec {
	s := d.Stages[stage]
	return model.ShardSpec{Stage: stage, Config: d.Config, Layers: s.Layers, Quant: d.Quant, Bytes: s.Shard.Bytes}
}
