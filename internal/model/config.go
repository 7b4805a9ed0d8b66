// Package model describes a language model and reads its weights, from safetensors or GGUF.
package model

import (
	"cmp"
	"errors"
	"fmt"
	"math"
)

// Limits on a Config. Llama 3.1 405B has width 16384, 126 layers and an FFN of 53248.
const (
	maxWidth   = 1 << 15
	maxLayers  = 1 << 10
	maxHeads   = 1 << 10
	maxHeadDim = 1 << 10
	maxFFN     = 1 << 18
	maxVocab   = 1 << 21
	maxContext = 1 << 24
	maxTaps    = 16
)

// Config is the shape of a model. Its JSON form is part of the manifest.
type Config struct {
	Architecture string `json:"architecture"`
	Width        int    `json:"width"`
	Layers       int    `json:"layers"`
	Heads        int    `json:"heads"`
	KVHeads      int    `json:"kv_heads"`
	HeadDim      int    `json:"head_dim"`
	FFN          int    `json:"ffn"`
	Vocab        int    `json:"vocab"`
	Context      int    `json:"context"`

	NormEps     float64      `json:"norm_eps"`
	RopeTheta   float64      `json:"rope_theta"`
	RopeScaling *RopeScaling `json:"rope_scaling,omitempty"`

	TiedHead bool `json:"tied_head,omitempty"` // the head is the embedding
	QKVBias  bool `json:"qkv_bias,omitempty"`
	OutBias  bool `json:"out_bias,omitempty"` // on attention's output projection
	MLPBias  bool `json:"mlp_bias,omitempty"` // on gate, up and down
	QKNorm   bool `json:"qk_norm,omitempty"`  // an RMSNorm on each head of Q and K, before RoPE

	PartialRope    int      `json:"partial_rope,omitempty"` // how many of a head's values RoPE turns, unless it is all
	NoRope         LayerSet `json:"no_rope,omitempty"`
	Window         int      `json:"window,omitempty"` // the tokens that a sliding layer attends to, the token itself included
	Sliding        LayerSet `json:"sliding,omitempty"`
	Sinks          bool     `json:"sinks,omitempty"`
	GatedAttention bool     `json:"gated_attention,omitempty"`

	Recurrent LayerSet      `json:"recurrent,omitempty"` // the layers that have a DeltaNet in place of attention
	DeltaNet  DeltaNetShape `json:"delta_net,omitzero"`

	Experts     Experts     `json:"experts,omitzero"`
	Multipliers Multipliers `json:"multipliers,omitzero"`
}

// Validate bounds every field, so that a Config from a stranger is safe to compute sizes from.
func (c Config) Validate() error {
	if _, known := families[c.Architecture]; !known {
		return unsupportedArchitecture(c.Architecture)
	}
	if err := c.validateSizes(); err != nil {
		return err
	}
	// The comparisons are written so that NaN fails them.
	if !(c.NormEps >= 1e-30 && c.NormEps <= 1) {
		return fmt.Errorf("the norm's epsilon is %g; it must be between 1e-30 and 1", c.NormEps)
	}
	return cmp.Or(c.validateRope(), c.validateLayers(), c.validateExperts(), c.Multipliers.validate())
}

func (c Config) validateSizes() error {
	type bound struct {
		name         string
		value, limit int
	}
	bounds := []bound{
		{"width", c.Width, maxWidth},
		{"number of layers", c.Layers, maxLayers},
		{"number of heads", c.Heads, maxHeads},
		{"number of key-value heads", c.KVHeads, maxHeads},
		{"head size", c.HeadDim, maxHeadDim},
		{"feed-forward size", c.FFN, maxFFN},
		{"vocabulary size", c.Vocab, maxVocab},
		{"context length", c.Context, maxContext},
		{"total size of the heads", c.Heads * c.HeadDim, 2 * maxWidth},
	}
	if c.Sliding != "" {
		bounds = append(bounds, bound{"sliding window", c.Window, maxContext})
	}
	if d := c.DeltaNet; c.Recurrent != "" {
		bounds = append(bounds, []bound{
			{"number of DeltaNet's key heads", d.KeyHeads, maxHeads},
			{"number of DeltaNet's value heads", d.ValueHeads, maxHeads},
			{"size of DeltaNet's keys", d.KeyDim, maxHeadDim},
			{"size of DeltaNet's values", d.ValueDim, maxHeadDim},
			{"length of DeltaNet's convolution", d.Taps, maxTaps},
			{"total size of DeltaNet's heads", d.Channels(), 2 * maxWidth},
		}...)
	}
	for _, size := range bounds {
		if size.value < 1 || size.value > size.limit {
			return fmt.Errorf("the %s is %d; it must be between 1 and %d", size.name, size.value, size.limit)
		}
	}
	if c.Heads%c.KVHeads != 0 {
		return fmt.Errorf("%d heads cannot share %d key-value heads evenly", c.Heads, c.KVHeads)
	}
	return nil
}

func (c Config) validateLayers() error {
	switch d := c.DeltaNet; {
	case !c.NoRope.fits(c.Layers) || !c.Sliding.fits(c.Layers) || !c.Recurrent.fits(c.Layers):
		return fmt.Errorf("a set of layers needs a 0 or a 1 for each of the %d", c.Layers)
	case c.Sliding == "" && c.Window != 0 || c.Recurrent == "" && d != DeltaNetShape{}:
		return errors.New("the model has the settings of a sliding or a recurrent layer, but no such layer")
	case c.Recurrent != "" && d.ValueHeads%d.KeyHeads != 0:
		return fmt.Errorf("DeltaNet's %d value heads cannot share %d key heads evenly", d.ValueHeads, d.KeyHeads)
	}
	return nil
}

// AttentionScale multiplies the product of a query and a key.
func (c Config) AttentionScale() float32 { return float32(1 / math.Sqrt(float64(c.HeadDim))) }
