package model

import (
	"fmt"
	"slices"

	"github.com/gimbal/gimbal/internal/model/gguf"
)

// The model_types of Qwen's mixtures of experts. Qwen1.5's has Qwen2's.
const (
	Qwen2MoE = "qwen2_moe"
	Qwen3MoE = "qwen3_moe"
)

var qwenMoENames = llamaNames.withExperts("mlp", "gate")

func init() {
	families[Qwen2MoE] = family{
		sublayers:  []func(Config, int) Sublayer{attention, feedForward},
		experts:    true,
		ropeHalves: true,
		ggufAs:     "qwen2moe",
		names:      qwenMoENames,
		defaults: func(h *hfConfig) {
			h.Vocab, h.Width, h.FFN, h.Layers, h.Heads, h.KVHeads, h.Context = 151936, 2048, 5632, 24, 16, new(16), 32768
			h.LocalExperts, h.UsedExperts, h.ExpertFFN, h.SharedFFN, h.SparseStep, h.QKVBias = 60, 4, 1408, 5632, 1, true
		},
		biases: func(h hfConfig) (qkv, out, mlp bool) { return h.QKVBias, false, false },
		configure: func(h hfConfig, c *Config) error {
			if h.UseWindow { // transformers then picks its layers unlike any other Qwen's
				return fmt.Errorf("a %s model with use_sliding_window is not supported; choose another model", Qwen2MoE)
			}
			return configureQwenExperts(h, c)
		},
		configureGGUF: func(_ *gguf.Model, c *Config) error {
			c.Experts.Unnormalised = true
			return nil
		},
	}
	families[Qwen3MoE] = family{
		sublayers:  []func(Config, int) Sublayer{attention, feedForward},
		experts:    true,
		qkNorm:     true,
		ropeHalves: true,
		ggufAs:     "qwen3moe",
		names:      qwenMoENames,
		defaults: func(h *hfConfig) {
			h.Vocab, h.Width, h.FFN, h.Layers, h.KVHeads, h.Context, h.Window = 151936, 2048, 6144, 24, new(4), 32768, new(4096)
			h.LocalExperts, h.UsedExperts, h.ExpertFFN, h.SparseStep = 128, 8, 768, 1
		},
		biases: func(h hfConfig) (qkv, out, mlp bool) { return h.AttentionBias, h.AttentionBias, false },
		configure: func(h hfConfig, c *Config) error {
			h.SharedFFN = 0
			return configureQwenExperts(h, c)
		},
		slides: func(h hfConfig, _ int) bool { return h.UseWindow },
	}
}

func configureQwenExperts(h hfConfig, c *Config) error {
	if h.SparseStep < 1 {
		return fmt.Errorf("decoder_sparse_step is %d; it must be at least 1", h.SparseStep)
	}
	c.Experts = Experts{
		Count: h.expertCount(), Used: h.UsedExperts, FFN: h.ExpertFFN, Unnormalised: !h.NormaliseTop, Shared: h.SharedFFN, SharedGate: h.SharedFFN > 0,
		Dense: layersWhere(h.Layers, func(layer int) bool { return slices.Contains(h.DenseLayers, layer) || (layer+1)%h.SparseStep != 0 }),
	}
	return nil
}
