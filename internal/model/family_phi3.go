package model

// Phi3 is the model_type of Phi-3, Phi-3.5-mini, Phi-4 and Phi-4-mini.
const Phi3 = "phi3"

func init() {
	families[Phi3] = family{
		sublayers:   []func(Config, int) Sublayer{attention, swiGLU},
		ropeHalves:  true,
		partialRope: true,
		names: llamaNames.with(map[string]string{
			Query: "self_attn.qkv_proj", Key: "self_attn.qkv_proj", Value: "self_attn.qkv_proj", Gate: "mlp.gate_up_proj", Up: "mlp.gate_up_proj",
		}),
		defaults: func(h *hfConfig) {
			h.Vocab, h.Width, h.FFN, h.Context, h.OriginalContext, h.NormEps = 32064, 3072, 8192, 4096, 4096, 1e-5
		},
		slides:       everyLayerSlides,
		slidesInGGUF: true,
	}
}
