package model

// Mixtral is the model_type of Mistral's mixtures of experts.
const Mixtral = "mixtral"

func init() {
	names := llamaNames.withExperts("mlp", "gate")
	names.older = []string{"block_sparse_moe", "mlp", ".w1.", ".gate_proj.", ".w2.", ".down_proj.", ".w3.", ".up_proj."}
	families[Mixtral] = family{
		sublayers: []func(Config, int) Sublayer{attention, feedForward},
		experts:   true,
		ggufAs:    Llama,
		slides:    everyLayerSlides,
		names:     names,
		defaults: func(h *hfConfig) {
			h.Vocab, h.FFN, h.Context, h.KVHeads = 32000, 14336, 131072, new(8)
			h.NormEps, h.RopeTheta, h.LocalExperts, h.UsedExperts = 1e-5, 1e6, 8, 2
		},
		configure: func(h hfConfig, c *Config) error {
			c.Experts = Experts{Count: h.expertCount(), Used: h.UsedExperts, FFN: h.FFN}
			return nil
		},
	}
}
