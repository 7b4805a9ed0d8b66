package model

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/gimbal/gimbal/internal/model/gguf"
)

// hfMixture is what config.json says of experts, and Granite's multipliers.
type hfMixture struct {
	Experts          *int    `json:"num_experts"`
	LocalExperts     int     `json:"num_local_experts"`
	UsedExperts      int     `json:"num_experts_per_tok"`
	ExpertFFN        int     `json:"moe_intermediate_size"`
	SharedFFN        int     `json:"shared_expert_intermediate_size"`
	GraniteSharedFFN int     `json:"shared_intermediate_size"`
	NormaliseTop     bool    `json:"norm_topk_prob"`
	SparseStep       int     `json:"decoder_sparse_step"`
	DenseLayers      []int   `json:"mlp_only_layers"`
	SwiGLULimit      float64 `json:"swiglu_limit"`
	SwiGLUAlpha      float64 `json:"swiglu_alpha"`
	QKVBias          bool    `json:"qkv_bias"`

	EmbeddingMultiplier float64 `json:"embedding_multiplier"`
	AttentionMultiplier float64 `json:"attention_multiplier"`
	ResidualMultiplier  float64 `json:"residual_multiplier"`
	LogitsScaling       float64 `json:"logits_scaling"`
}

// expertCount takes either of the setting's names.
func (h hfMixture) expertCount() int { return *cmp.Or(h.Experts, &h.LocalExperts) }

// with adds parts, or renames them.
func (n naming) with(parts map[string]string) naming {
	n.parts = maps.Clone(n.parts)
	maps.Copy(n.parts, parts)
	return n
}

// withExperts takes the name of a mixture's module, and that of the router in it.
func (n naming) withExperts(module, router string) naming {
	module += "."
	return n.with(map[string]string{
		postAttentionNorm: n.parts[feedForwardNorm], Router: module + router, SharedRouter: module + "shared_expert_gate",
		ExpertGate: module + "experts.gate_proj", ExpertUp: module + "experts.up_proj", ExpertDown: module + "experts.down_proj",
		SharedGate: module + "shared_expert.gate_proj", SharedUp: module + "shared_expert.up_proj", SharedDown: module + "shared_expert.down_proj",
	})
}

// modernise gives tensors the names of transformers 5. One that is there under both keeps its older name, and so is refused later.
func (n naming) modernise(tensors map[string]stored) {
	replacer := strings.NewReplacer(n.older...)
	for _, name := range slices.Sorted(maps.Keys(tensors)) {
		if modern := replacer.Replace(name); tensors[modern].data == nil {
			tensors[modern] = tensors[name]
			delete(tensors, name)
		}
	}
}

// ggufExperts reads the settings that all families share.
func ggufExperts(file *gguf.Model, c Config) Experts {
	s, prefix := file.Settings, c.GGUFArchitecture()+".expert_"
	if gguf.Get(s, prefix+"count", 0) == 0 {
		return Experts{}
	}
	return Experts{
		Count: gguf.Get(s, prefix+"count", 0), Used: gguf.Need[int](s, prefix+"used_count"), FFN: gguf.Get(s, prefix+"feed_forward_length", c.FFN),
		Shared: file.Tensors[LayerTensor(0, SharedUp+".weight")].Rows, SharedGate: file.Tensors[LayerTensor(0, SharedRouter+".weight")].Data != nil,
	}
}

// ggufGateUp is the stack that llama.cpp's converter writes in place of two with --fuse-gate-up-exps.
const ggufGateUp = "ffn_gate_up_exps"

// fusedStack returns the stack that would hold a gate's or an up's, and which half it would be. For any other tensor it has no name.
func fusedStack(t Tensor) (whole Tensor, half int) {
	for half, part := range []string{ExpertGate, ExpertUp} {
		if t.Name == LayerTensor(t.Layer, part+".weight") {
			t.Name, t.Rows = LayerTensor(t.Layer, ggufGateUp+".weight"), 2*t.Rows
			return t, half
		}
	}
	return Tensor{}, 0
}
