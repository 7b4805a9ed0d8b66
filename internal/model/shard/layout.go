package shard

import (
	"slices"

	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/gguf"
)

// formatVersion is the value of the gimbal.format key.
const formatVersion = 1

// layout is what a stage's shard holds. The model lists its tensors.
type layout struct {
	model.Config
	layers model.Range
	quant  model.Quant
	blind  model.Range
}

func (l layout) spec() model.ShardSpec {
	return model.ShardSpec{Config: l.Config, Layers: l.layers, Blind: l.blind, Quant: l.quant}
}

func (l layout) metadata() gguf.Metadata {
	vocab := 1
	if l.layers.Entry() {
		vocab = l.Vocab
	}
	arch := l.GGUFArchitecture()
	metadata := gguf.Metadata{
		"general.architecture":         arch,
		"general.file_type":            map[model.Quant]uint32{model.F32: 0, model.F16: 1, model.Q4_0: 2, model.Q8_0: 7}[l.quant],
		"general.quantization_version": uint32(2),
		"tokenizer.ggml.model":         "none",
		"gimbal.format":                uint32(formatVersion),
		"gimbal.first_layer":           uint32(l.layers.First),

		arch + ".vocab_size":                       uint32(vocab),
		arch + ".block_count":                      uint32(l.layers.Len()),
		arch + ".context_length":                   uint32(l.Context),
		arch + ".embedding_length":                 uint32(l.Width),
		arch + ".feed_forward_length":              uint32(l.FFN),
		arch + ".attention.head_count":             uint32(l.Heads),
		arch + ".attention.head_count_kv":          uint32(l.KVHeads),
		arch + ".attention.key_length":             uint32(l.HeadDim),
		arch + ".attention.value_length":           uint32(l.HeadDim),
		arch + ".attention.layer_norm_rms_epsilon": float32(l.NormEps),
		arch + ".rope.dimension_count":             uint32(l.RopeDims()),
		arch + ".rope.freq_base":                   float32(l.RopeTheta),
	}
	if l.Multipliers != (model.Multipliers{}) {
		metadata[arch+".logit_scale"] = float32(1) // llama.cpp needs it, though the weights have absorbed it.
	}
	if l.IsMixture() {
		for key, value := range map[string]int{
			"count": l.Experts.Count, "used_count": l.Experts.Used, "feed_forward_length": l.Experts.FFN, "shared_feed_forward_length": l.Experts.Shared,
		} {
			metadata[arch+".expert_"+key] = uint32(value)
		}
	}
	return metadata
}

// recipe says how to make one tensor of a shard.
type recipe struct {
	model.Tensor
	info     gguf.Info
	constant []float32 // its values, if they do not come from the checkpoint
}

func (l layout) recipes() (recipes []recipe) {
	for _, t := range l.spec().Tensors() {
		r := recipe{Tensor: t, info: t.Info(l.quant)}
		switch {
		case t.Role == model.FoldedNorm:
			r.constant = slices.Repeat([]float32{1}, t.Rows)
		case t.Name == model.RopeDivisors:
			r.constant = l.ropeDivisors()
		case t.Role == model.Unused:
			r.constant = make([]float32, t.Rows)
		}
		recipes = append(recipes, r)
	}
	return recipes
}

// dealt returns the matrices that a key stands for, in f32.
func (l layout) dealt(key model.Tensor) (recipes []recipe) {
	for _, t := range l.ShardTensors(l.layers) {
		if t.Role == model.Matrix && t.Layer == key.Layer && t.Site == key.Site {
			recipes = append(recipes, recipe{Tensor: t, info: t.Info(model.F32)})
		}
	}
	return recipes
}

// ropeDivisors returns what llama.cpp must divide each unscaled frequency by.
func (l layout) ropeDivisors() []float32 {
	unscaled := l.Config
	unscaled.RopeScaling = nil
	divisors := unscaled.RopeFrequencies()
	for i, scaled := range l.RopeFrequencies() {
		divisors[i] = min(divisors[i]/scaled, 1e30) // a frequency may be 0
	}
	return divisors
}
