package model

import (
	"fmt"

	"github.com/gimbal/gimbal/internal/model/gguf"
)

// SmolLM3 is the model_type of SmolLM3.
const SmolLM3 = "smollm3"

// Every so many layers, one has no RoPE. llama.cpp has this built in.
const smolLM3Interval = 4

func init() {
	families[SmolLM3] = family{
		sublayers: []func(Config, int) Sublayer{attention, swiGLU},
		names:     llamaNames,
		defaults: func(h *hfConfig) {
			h.Vocab, h.Width, h.FFN, h.Layers, h.Heads, h.KVHeads, h.Context = 128256, 2048, 11008, 36, 16, new(4), 32768
			h.RopeTheta, h.Tied, h.NoRopeInterval = 2e6, true, smolLM3Interval
		},
		biases: func(h hfConfig) (qkv, out, mlp bool) { return h.AttentionBias, h.AttentionBias, h.MLPBias },
		configure: func(h hfConfig, c *Config) error {
			if h.RopeLayers == nil && h.NoRopeInterval < 1 || h.RopeLayers != nil && len(h.RopeLayers) < h.Layers {
				return fmt.Errorf("no_rope_layers needs a 0 or a 1 for each of the %d layers, or else no_rope_layer_interval must be at least 1", h.Layers)
			}
			c.NoRope = layersWhere(h.Layers, h.hasNoRope)
			return nil
		},
		configureGGUF: func(_ *gguf.Model, c *Config) error {
			c.NoRope = layersWhere(c.Layers, hfConfig{NoRopeInterval: smolLM3Interval}.hasNoRope)
			return nil
		},
		slides: func(h hfConfig, layer int) bool {
			return h.layerIs(layer, slidingAttention, h.UseWindow && h.hasNoRope(layer))
		},
	}
}

func (h hfConfig) hasNoRope(layer int) bool {
	if h.RopeLayers != nil {
		return h.RopeLayers[layer] == 0
	}
	return (layer+1)%h.NoRopeInterval == 0
}
