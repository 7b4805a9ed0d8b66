package model

// Qwen3 is the model_type of Qwen3's dense models.
const Qwen3 = "qwen3"

func init() {
	families[Qwen3] = family{
		sublayers:  []func(Config, int) Sublayer{attention, swiGLU},
		qkNorm:     true,
		ropeHalves: true,
		names:      llamaNames,
		defaults:   func(h *hfConfig) { qwenDefaults(h); h.HeadDim = new(128) },
		biases:     func(h hfConfig) (qkv, out, mlp bool) { return h.AttentionBias, h.AttentionBias, false },
		slides:     qwenSlides,
	}
}
