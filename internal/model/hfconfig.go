package model

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
)

// hfConfig is config.json. A pointer is a setting for which null differs from leaving it out.
type hfConfig struct {
	ModelType     string  `json:"model_type"`
	Width         int     `json:"hidden_size"`
	Layers        int     `json:"num_hidden_layers"`
	Heads         int     `json:"num_attention_heads"`
	KVHeads       *int    `json:"num_key_value_heads"`
	HeadDim       *int    `json:"head_dim"`
	FFN           int     `json:"intermediate_size"`
	Vocab         int     `json:"vocab_size"`
	Context       int     `json:"max_position_embeddings"`
	NormEps       float64 `json:"rms_norm_eps"`
	Activation    string  `json:"hidden_act"`
	Causal        bool    `json:"is_causal"`
	Tied          bool    `json:"tie_word_embeddings"`
	AttentionBias bool    `json:"attention_bias"`
	MLPBias       bool    `json:"mlp_bias"`
	Quantisation  any     `json:"quantization_config"`

	RopeTheta       float64                    `json:"rope_theta"`
	PartialRotary   float64                    `json:"partial_rotary_factor"`
	OriginalContext int                        `json:"original_max_position_embeddings"`
	RopeScaling     map[string]json.RawMessage `json:"rope_scaling"`
	RopeParameters  map[string]json.RawMessage `json:"rope_parameters"`

	Window          *int     `json:"sliding_window"`
	UseWindow       bool     `json:"use_sliding_window"`
	MaxWindowLayers int      `json:"max_window_layers"`
	LayerTypes      []string `json:"layer_types"`

	RopeLayers     []int `json:"no_rope_layers"` // despite its name, 1 is a layer that has RoPE
	NoRopeInterval int   `json:"no_rope_layer_interval"`

	hfMixture
	hfDeltaNet
}

// hfDefaults returns what transformers assumes for each setting that a family's config.json leaves out.
func hfDefaults(modelType string) (hfConfig, error) {
	h := hfConfig{
		Width: 4096, Layers: 32, Heads: 32, NormEps: 1e-6, Activation: "silu", Causal: true,
		RopeTheta: 10000, PartialRotary: 1,
	}
	family, known := families[modelType]
	if modelType == "" {
		return h, errors.New("model_type is missing; use the config.json that came with the model")
	} else if !known {
		return h, unsupportedArchitecture(modelType)
	}
	family.defaults(&h)
	return h, nil
}

// parseConfig reads config.json in the layout of transformers 4 or 5.
func parseConfig(data []byte) (Config, error) {
	var outer hfOuter
	if err := decodeJSON(data, &outer); err != nil {
		return Config{}, err
	}
	family, settings, err := outer.unwrap(data)
	if err != nil {
		return Config{}, err
	}
	h, err := hfDefaults(family)
	if err != nil {
		return Config{}, err
	}
	if err := decodeJSON(settings, &h); err != nil {
		return Config{}, err
	}
	if h.ModelType, h.Tied = family, h.Tied || outer.Tied; outer.Quantisation != nil {
		h.Quantisation = outer.Quantisation
	}
	c := h.shape()
	if err := cmp.Or(h.checkFeatures(outer), h.configure(&c)); err != nil {
		return Config{}, err
	}
	if err := cmp.Or(h.readWindow(&c), h.readRope(&c), c.Validate()); err != nil {
		return Config{}, err
	}
	return c, nil
}

func (h hfConfig) shape() Config {
	family := families[h.ModelType]
	c := Config{
		Architecture: h.ModelType,
		Width:        h.Width,
		Layers:       h.Layers,
		Heads:        h.Heads,
		KVHeads:      *cmp.Or(h.KVHeads, &h.Heads),
		HeadDim:      *cmp.Or(h.HeadDim, new(h.Width/max(h.Heads, 1))),
		FFN:          h.FFN,
		Vocab:        h.Vocab,
		Context:      h.Context,
		NormEps:      h.NormEps,
		TiedHead:     h.Tied,
		QKNorm:       family.qkNorm,
	}
	if family.biases != nil {
		c.QKVBias, c.OutBias, c.MLPBias = family.biases(h)
	}
	return c
}

func (h hfConfig) configure(c *Config) error {
	if configure := families[h.ModelType].configure; configure != nil {
		return configure(h, c)
	}
	return nil
}

func (h hfConfig) checkFeatures(outer hfOuter) error {
	for _, class := range outer.Architectures {
		if !outer.generates(class) {
			return fmt.Errorf("model class %.60q is not supported; choose a text generator, whose class ends in ForCausalLM", class)
		}
	}
	switch {
	case h.Quantisation != nil && (!families[h.ModelType].alternatesExperts || !isMXFP4(h.Quantisation)):
		return errors.New("the checkpoint is already quantised (quantization_config); use the original in f32, f16 or bf16")
	case h.Activation != "silu" && h.Activation != "swish":
		return fmt.Errorf("activation %.40q (hidden_act) is not supported; choose a model that uses silu", h.Activation)
	case !h.Causal:
		return errors.New("bidirectional attention (is_causal: false) is not supported; choose a text generator")
	}
	return nil
}
