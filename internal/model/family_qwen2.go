package model

import "slices"

// Qwen2 is the model_type of Qwen2 and Qwen2.5.
const Qwen2 = "qwen2"

func init() {
	families[Qwen2] = family{
		sublayers:  []func(Config, int) Sublayer{attention, swiGLU},
		ropeHalves: true,
		names:      llamaNames,
		defaults:   qwenDefaults,
		biases:     func(hfConfig) (qkv, out, mlp bool) { return true, false, false },
		usesWindow: qwenUsesWindow,
	}
}

func qwenDefaults(h *hfConfig) {
	h.Vocab, h.FFN, h.Context = 151936, 22016, 32768
	h.KVHeads, h.Window, h.MaxWindowLayers = new(32), new(4096), 28
}

func qwenUsesWindow(h hfConfig) bool {
	return h.UseWindow && (slices.Contains(h.LayerTypes, "sliding_attention") || h.LayerTypes == nil && h.MaxWindowLayers < h.Layers)
}
