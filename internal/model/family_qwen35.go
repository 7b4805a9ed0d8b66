package model

import (
	"cmp"
	"fmt"
	"math"
	"strings"

	"github.com/gimbal/gimbal/internal/model/gguf"
)

// The model_types of Qwen3.5, whose layers are mostly DeltaNets.
const (
	Qwen35    = "qwen3_5"
	Qwen35MoE = "qwen3_5_moe"
)

// By default, every so many layers, one has attention.
const qwen35Interval = 4

// hfDeltaNet is what config.json says of recurrent layers.
type hfDeltaNet struct {
	AttentionInterval int `json:"full_attention_interval"`
	KeyHeads          int `json:"linear_num_key_heads"`
	ValueHeads        int `json:"linear_num_value_heads"`
	KeyDim            int `json:"linear_key_head_dim"`
	ValueDim          int `json:"linear_value_head_dim"`
	Taps              int `json:"linear_conv_kernel_dim"`
}

func init() {
	dense := family{
		sublayers:    []func(Config, int) Sublayer{mixer, feedForwardAfter(postAttentionNorm)},
		qkNorm:       true,
		ropeHalves:   true,
		partialRope:  true,
		centredNorms: true,
		ggufAs:       "qwen35",
		names: llamaNames.withExperts("mlp", "gate").with(map[string]string{
			DeltaQKV: "linear_attn.in_proj_qkv", DeltaGate: "linear_attn.in_proj_z", DeltaBeta: "linear_attn.in_proj_b", DeltaAlpha: "linear_attn.in_proj_a",
			DeltaOutput: "linear_attn.out_proj", DeltaConvolution: "linear_attn.conv1d.weight", DeltaBias: "linear_attn.dt_bias",
			DeltaRate: "linear_attn.A_log", DeltaNorm: "linear_attn.norm.weight",
		}),
		defaults:      qwen35Defaults,
		biases:        func(h hfConfig) (qkv, out, mlp bool) { return h.AttentionBias, h.AttentionBias, false },
		configure:     configureQwen35,
		configureGGUF: configureQwen35GGUF,
	}
	mixture := dense
	mixture.experts, mixture.ggufAs = true, "qwen35moe"
	mixture.defaults = func(h *hfConfig) {
		qwen35Defaults(h)
		h.Width, h.Layers, h.KVHeads, h.LocalExperts, h.UsedExperts, h.ExpertFFN, h.SharedFFN = 2048, 40, new(2), 256, 8, 512, 512
	}
	mixture.configure = func(h hfConfig, c *Config) error {
		h.NormaliseTop, h.SparseStep, h.DenseLayers, c.FFN = true, 1, nil, h.ExpertFFN
		return cmp.Or(configureQwen35(h, c), configureQwenExperts(h, c))
	}
	families[Qwen35], families[Qwen35MoE] = dense, mixture
}

func qwen35Defaults(h *hfConfig) {
	h.Vocab, h.FFN, h.Heads, h.KVHeads, h.HeadDim, h.Context, h.PartialRotary = 248320, 12288, 16, new(4), new(256), 32768, 0.25
	h.hfDeltaNet = hfDeltaNet{AttentionInterval: qwen35Interval, KeyHeads: 16, ValueHeads: 32, KeyDim: 128, ValueDim: 128, Taps: 4}
}

func configureQwen35(h hfConfig, c *Config) error {
	if h.AttentionInterval < 1 {
		return fmt.Errorf("full_attention_interval is %d; it must be at least 1", h.AttentionInterval)
	}
	c.GatedAttention = true
	c.Recurrent = layersWhere(c.Layers, func(layer int) bool { return h.layerIs(layer, linearAttention, (layer+1)%h.AttentionInterval != 0) })
	if c.Recurrent != "" {
		c.DeltaNet = DeltaNetShape{KeyHeads: h.KeyHeads, ValueHeads: h.ValueHeads, KeyDim: h.KeyDim, ValueDim: h.ValueDim, Taps: h.Taps}
	}
	return nil
}

func configureQwen35GGUF(file *gguf.Model, c *Config) error {
	s, prefix := file.Settings, c.GGUFArchitecture()+"."
	h := hfConfig{hfDeltaNet: hfDeltaNet{
		AttentionInterval: gguf.Get(s, prefix+"full_attention_interval", qwen35Interval),
		KeyHeads:          gguf.Need[int](s, prefix+"ssm.group_count"),
		ValueHeads:        gguf.Need[int](s, prefix+"ssm.time_step_rank"),
		KeyDim:            gguf.Need[int](s, prefix+"ssm.state_size"),
		Taps:              gguf.Need[int](s, prefix+"ssm.conv_kernel"),
	}}
	h.ValueDim = gguf.Need[int](s, prefix+"ssm.inner_size") / max(h.ValueHeads, 1)
	for _, recurrent := range gguf.Get[[]bool](s, prefix+"attention.recurrent_layers", nil) {
		h.LayerTypes = append(h.LayerTypes, map[bool]string{true: linearAttention}[recurrent])
	}
	err := configureQwen35(h, c)
	first := max(strings.Index(string(c.Recurrent), "0"), 0)
	c.QKVBias, c.OutBias = file.Tensors[LayerTensor(first, Query+".bias")].Data != nil, file.Tensors[LayerTensor(first, Output+".bias")].Data != nil
	if c.IsMixture() {
		c.FFN = c.Experts.FFN
	}
	return err
}

// NormOffset is what transformers adds to a stored tensor to make a norm's scale. It is 1 where norms are centred on zero, and otherwise 0.
func (c Config) NormOffset(name string) float32 {
	if c.family().centredNorms && strings.HasSuffix(name, "norm.weight") && !strings.HasSuffix(name, DeltaNorm) {
		return 1
	}
	return 0
}

// asApplied gives a tensor from safetensors the values that the model applies, as llama.cpp's converter does.
func (c Config) asApplied(t Tensor, s stored) stored {
	offset, isRate := c.NormOffset(t.Name), strings.HasSuffix(t.Name, "."+DeltaRate)
	if offset == 0 && !isRate {
		return s
	}
	return s.view(t, func(at int64, dst []float32) error {
		err := s.read(at, dst)
		for i, v := range dst {
			if dst[i] += offset; isRate {
				dst[i] = float32(-math.Exp(float64(min(v, 80)))) // It stays finite, and such a head forgets at once either way.
			}
		}
		return err
	})
}

// groupValueHeads undoes the order in which llama.cpp's converter deals a DeltaNet's value heads out to its key heads.
func (d DeltaNetShape) groupValueHeads(t Tensor, s stored) stored {
	if d.ValueHeads == d.KeyHeads {
		return s
	}
	// The heads lie in runs of a length, of which each has size. In a period they come after skip others.
	length, size, skip := int64(t.Cols), int64(d.ValueDim), int64(0)
	switch strings.TrimPrefix(t.Name, LayerTensor(t.Layer, "")) {
	case DeltaQKV + ".weight", DeltaConvolution:
		skip = int64(2 * d.KeyHeads * d.KeyDim)
	case DeltaGate + ".weight":
	case DeltaBeta + ".weight", DeltaAlpha + ".weight", DeltaBias, DeltaRate:
		size = 1
	case DeltaOutput + ".weight":
		length, size = int64(d.ValueDim), 1
	default:
		return s
	}
	sharing, period := int64(d.ValueHeads/d.KeyHeads), skip+int64(d.ValueHeads)*size
	return s.view(t, inRuns(length, func(run, offset int64, dst []float32) error {
		if within := run%period - skip; within >= 0 {
			head := within / size
			run += (head%sharing*int64(d.KeyHeads) + head/sharing - head) * size
		}
		return s.read(run*length+offset, dst)
	}))
}
