package model

import (
	"cmp"

	"github.com/gimbal/gimbal/internal/model/gguf"
)

// The model_types of Granite 3: dense, with experts, and with a shared expert too.
const (
	Granite          = "granite"
	GraniteMoE       = "granitemoe"
	GraniteMoEShared = "granitemoeshared"
)

func init() {
	dense := family{
		sublayers: []func(Config, int) Sublayer{attention, feedForward},
		names:     llamaNames,
		defaults: func(h *hfConfig) {
			h.Vocab, h.FFN, h.Context, h.LocalExperts, h.UsedExperts = 32000, 11008, 2048, 8, 2
			h.EmbeddingMultiplier, h.AttentionMultiplier, h.ResidualMultiplier, h.LogitsScaling = 1, 1, 1, 1
		},
		biases:        func(h hfConfig) (qkv, out, mlp bool) { return h.AttentionBias, h.AttentionBias, h.MLPBias },
		configure:     configureGranite,
		configureGGUF: configureGraniteGGUF,
	}
	sparse := dense
	sparse.experts = true
	sparse.biases = func(h hfConfig) (qkv, out, mlp bool) { return h.AttentionBias, h.AttentionBias, false }
	sparse.names = llamaNames.withExperts("block_sparse_moe", "router").with(map[string]string{
		SharedGate: "shared_mlp.input_linear", SharedUp: "shared_mlp.input_linear", SharedDown: "shared_mlp.output_linear",
	})
	sparse.names.older = []string{
		"moe.input_linear.weight", "moe.experts.gate_up_proj", "moe.output_linear.weight", "moe.experts.down_proj", "router.layer.", "router.",
	}
	shared := sparse
	shared.ggufAs = GraniteMoE
	families[Granite], families[GraniteMoE], families[GraniteMoEShared] = dense, sparse, shared
}

func configureGranite(h hfConfig, c *Config) error {
	c.Multipliers = Multipliers{h.EmbeddingMultiplier, h.AttentionMultiplier, h.ResidualMultiplier, h.LogitsScaling}
	if c.family().experts {
		c.Experts = Experts{Count: h.LocalExperts, Used: h.UsedExperts, FFN: h.FFN}
	}
	if c.Architecture == GraniteMoEShared {
		c.Experts.Shared = h.GraniteSharedFFN
	}
	return c.Multipliers.validateSet()
}

func configureGraniteGGUF(file *gguf.Model, c *Config) error {
	s, prefix := file.Settings, c.GGUFArchitecture()+"."
	c.Multipliers = Multipliers{
		Embedding: cmp.Or(gguf.Get(s, prefix+"embedding_scale", 0.0), 1),
		Attention: cmp.Or(gguf.Get(s, prefix+"attention.scale", 0.0), float64(c.AttentionScale())),
		Residual:  cmp.Or(gguf.Get(s, prefix+"residual_scale", 0.0), 1),
		Logits:    gguf.Need[float64](s, prefix+"logit_scale"),
	}
	if c.Experts.Shared > 0 {
		c.Architecture = GraniteMoEShared
	}
	return nil
}
