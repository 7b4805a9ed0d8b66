// Package model describes a language model and reads its weights, from safetensors or GGUF.
package model

import (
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

	NormEps     float64        `json:"norm_eps"`
	RopeTheta   float64        `json:"rope_theta"`
	RopeScaling *Llama3Scaling `json:"rope_scaling,omitempty"`

	TiedHead bool `json:"tied_head,omitempty"` // the head is the embedding
	QKVBias  bool `json:"qkv_bias,omitempty"`
	OutBias  bool `json:"out_bias,omitempty"` // on attention's output projection
	MLPBias  bool `json:"mlp_bias,omitempty"` // on gate, up and down
	QKNorm   bool `json:"qk_norm,omitempty"`  // an RMSNorm on each head of Q and K, before RoPE
}

// Llama3Scaling slows RoPE's long wavelengths by Factor and leaves the short ones alone.
type Llama3Scaling struct {
	Factor          float64 `json:"factor"`
	LowFreqFactor   float64 `json:"low_freq_factor"`
	HighFreqFactor  float64 `json:"high_freq_factor"`
	OriginalContext int     `json:"original_context"`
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
	if !(c.RopeTheta >= 1 && c.RopeTheta <= 1e15) {
		return fmt.Errorf("the RoPE base is %g; it must be between 1 and 1e15", c.RopeTheta)
	}
	if c.RopeScaling != nil {
		return c.RopeScaling.validate()
	}
	return nil
}

func (c Config) validateSizes() error {
	for _, size := range []struct {
		name         string
		value, limit int
	}{
		{"width", c.Width, maxWidth},
		{"number of layers", c.Layers, maxLayers},
		{"number of heads", c.Heads, maxHeads},
		{"number of key-value heads", c.KVHeads, maxHeads},
		{"head size", c.HeadDim, maxHeadDim},
		{"feed-forward size", c.FFN, maxFFN},
		{"vocabulary size", c.Vocab, maxVocab},
		{"context length", c.Context, maxContext},
		{"total size of the heads", c.Heads * c.HeadDim, 2 * maxWidth},
	} {
		if size.value < 1 || size.value > size.limit {
			return fmt.Errorf("the %s is %d; it must be between 1 and %d", size.name, size.value, size.limit)
		}
	}
	if c.Heads%c.KVHeads != 0 {
		return fmt.Errorf("%d heads cannot share %d key-value heads evenly", c.Heads, c.KVHeads)
	}
	if c.HeadDim%2 != 0 {
		return fmt.Errorf("the head size is %d; RoPE needs an even one", c.HeadDim)
	}
	return nil
}

func (s Llama3Scaling) validate() error {
	switch {
	case !(s.Factor >= 1 && s.Factor <= 1e6):
		return fmt.Errorf("the RoPE scaling factor is %g; it must be between 1 and 1e6", s.Factor)
	case !(s.LowFreqFactor > 0 && s.LowFreqFactor < s.HighFreqFactor && s.HighFreqFactor <= 1e6):
		return errors.New("RoPE scaling needs 0 < low_freq_factor < high_freq_factor <= 1e6")
	case s.OriginalContext < 1 || s.OriginalContext > maxContext:
		return fmt.Errorf("RoPE scaling's original context is %d; it must be between 1 and %d", s.OriginalContext, maxContext)
	}
	return nil
}

// RopeFrequencies returns the angle per position of each of a head's HeadDim/2 pairs, with scaling applied.
func (c Config) RopeFrequencies() []float32 {
	frequencies := make([]float32, c.HeadDim/2)
	for i := range frequencies {
		// Round where transformers rounds: an error in a frequency grows with the position.
		exponent := float32(2*i) / float32(c.HeadDim)
		frequencies[i] = 1 / float32(math.Pow(c.RopeTheta, float64(exponent)))
		if c.RopeScaling != nil {
			frequencies[i] = float32(c.RopeScaling.apply(float64(frequencies[i])))
		}
	}
	return frequencies
}

func (s Llama3Scaling) apply(frequency float64) float64 {
	turns := float64(s.OriginalContext) * frequency / (2 * math.Pi)
	kept := min(max((turns-s.LowFreqFactor)/(s.HighFreqFactor-s.LowFreqFactor), 0), 1)
	return frequency * (kept + (1-kept)/s.Factor)
}
