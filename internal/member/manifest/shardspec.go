package manifest

import "github.com/gimbal/gimbal/internal/model"

// ShardSpec describes the weights of a stage, which must be in the ring.
func (d Description) ShardSpec(stage int) model.ShardSpec {
	s := d.Stages[stage]
	spec := model.ShardSpec{Stage: stage, Config: d.Config, Layers: s.Layers, Quant: d.Quant, Bytes: s.Shard.Bytes}
	if stage == 0 {
		spec.Blind = d.BlindLayers()
	}
	return spec
}
