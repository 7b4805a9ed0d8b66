package model

import "github.com/gimbal/gimbal/internal/model/gguf"

// GPTOSS is the model_type of OpenAI's gpt-oss.
const GPTOSS = "gpt_oss"

// llama.cpp has these built in.
const gptOSSLimit, gptOSSAlpha = 7, 1.702

func init() {
	families[GPTOSS] = family{
		sublayers:         []func(Config, int) Sublayer{attention, feedForwardAfter(postAttentionNorm)},
		experts:           true,
		alternatesExperts: true,
		ropeHalves:        true,
		ggufAs:            "gpt-oss",
		slides:            func(h hfConfig, layer int) bool { return h.layerIs(layer, slidingAttention, layer%2 == 0) },
		slidesInGGUF:      true,
		defaultRope:       `{"rope_type":"yarn","factor":32,"truncate":false,"original_max_position_embeddings":4096}`,
		names:             llamaNames.withExperts("mlp", "router"),
		defaults: func(h *hfConfig) {
			h.Vocab, h.Width, h.FFN, h.Layers, h.Context = 201088, 2880, 2880, 36, 131072
			h.Heads, h.KVHeads, h.HeadDim, h.Window, h.AttentionBias = 64, new(8), new(64), new(128), true
			h.NormEps, h.RopeTheta, h.LocalExperts, h.UsedExperts = 1e-5, 150000, 128, 4
			h.SwiGLULimit, h.SwiGLUAlpha = gptOSSLimit, gptOSSAlpha
		},
		biases: func(h hfConfig) (qkv, out, mlp bool) { return h.AttentionBias, h.AttentionBias, true },
		configure: func(h hfConfig, c *Config) error {
			c.Sinks, c.Experts = true, Experts{Count: h.expertCount(), Used: h.UsedExperts, FFN: h.FFN, Limit: h.SwiGLULimit, Alpha: h.SwiGLUAlpha}
			return nil
		},
		configureGGUF: func(_ *gguf.Model, c *Config) error {
			c.Sinks, c.MLPBias, c.Experts.Limit, c.Experts.Alpha = true, true, gptOSSLimit, gptOSSAlpha
			return nil
		},
	}
}
