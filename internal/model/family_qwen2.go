package model

// Qwen2 is the model_type of Qwen2 and Qwen2.5.
const Qwen2 = "qwen2"

func init() {
	families[Qwen2] = family{
		sublayers:  []func(Config, int) Sublayer{attention, swiGLU},
		ropeHalves: true,
		names:      llamaNames,
		defaults:   qwenDefaults,
		biases:     func(hfConfig) (qkv, out, mlp bool) { return true, false, false },
		slides:     qwenSlides,
	}
}

func qwenDefaults(h *hfConfig) {
	h.Vocab, h.FFN, h.Context = 151936, 22016, 32768
	h.KVHeads, h.Window, h.MaxWindowLayers = new(32), new(4096), 28
}

func qwenSlides(h hfConfig, layer int) bool {
	return h.UseWindow && h.layerIs(layer, slidingAttention, layer >= h.MaxWindowLayers)
}
