package model

// Llama is the model_type of Llama 2 and 3, and of SmolLM2.
const Llama = "llama"

func init() {
	families[Llama] = family{
		sublayers: []func(Config, int) Sublayer{attention, swiGLU},
		names:     llamaNames,
		defaults:  func(h *hfConfig) { h.Vocab, h.FFN, h.Context = 32000, 11008, 2048 },
		biases:    func(h hfConfig) (qkv, out, mlp bool) { return h.AttentionBias, h.AttentionBias, h.MLPBias },
	}
}

// llamaNames serves most other families too.
var llamaNames = naming{
	outer: map[string]string{Embedding: "model.embed_tokens.weight", FinalNorm: "model.norm.weight", Head: "lm_head.weight"},
	layer: "model.layers.%d.",
	parts: map[string]string{
		attentionNorm: "input_layernorm", queryNorm: "self_attn.q_norm", keyNorm: "self_attn.k_norm",
		Query: "self_attn.q_proj", Key: "self_attn.k_proj", Value: "self_attn.v_proj", Output: "self_attn.o_proj",
		Sinks:           "self_attn.sinks",
		feedForwardNorm: "post_attention_layernorm", Gate: "mlp.gate_proj", Up: "mlp.up_proj", Down: "mlp.down_proj",
	},
}
