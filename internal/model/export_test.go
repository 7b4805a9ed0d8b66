package model

import "testing"

// AddFusedFamily describes, for one test, a family unlike any that Gimbal has. It computes what Llama does, but has other
// names, fuses its projections as Phi-3 does, and keeps RoPE's halves apart in a shard.
func AddFusedFamily(t *testing.T) {
	families["fused"] = family{
		sublayers:  []func(Config, int) Sublayer{attention, swiGLU},
		ropeHalves: true,
		names: naming{
			outer: map[string]string{Embedding: "wte.weight", FinalNorm: "ln_f.weight", Head: "head.weight"},
			layer: "h.%d.",
			parts: map[string]string{
				attentionNorm: "ln_1", Query: "qkv", Key: "qkv", Value: "qkv", Output: "out",
				feedForwardNorm: "ln_2", Gate: "gate_up", Up: "gate_up", Down: "down",
			},
		},
		defaults: func(*hfConfig) {},
		biases:   families[Llama].biases,
	}
	t.Cleanup(func() { delete(families, "fused") })
}

// AddHalfLayerFamilies describes two families whose layers are each one half of a Llama's.
func AddHalfLayerFamilies(t *testing.T) {
	for name, describe := range map[string]func(Config, int) Sublayer{"attention": attention, "swiglu": swiGLU} {
		families[name] = family{sublayers: []func(Config, int) Sublayer{describe}}
		t.Cleanup(func() { delete(families, name) })
	}
}
