package model

// Mistral is the model_type of Mistral's dense models.
const Mistral = "mistral"

func init() {
	families[Mistral] = family{
		sublayers: []func(Config, int) Sublayer{attention, swiGLU},
		ggufAs:    Llama,
		slides:    func(h hfConfig, layer int) bool { return h.layerIs(layer, slidingAttention, true) },
		names:     llamaNames,
		defaults: func(h *hfConfig) {
			h.Vocab, h.FFN, h.Context = 32000, 14336, 131072
			h.KVHeads, h.Window = new(8), new(4096)
		},
	}
}
