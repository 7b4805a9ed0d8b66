package model

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"

	"github.com/gimbal/gimbal/internal/model/gguf"
)

// YaRN's defaults for beta_slow and beta_fast.
const yarnSlow, yarnFast = 1, 32

// hfRope is config.json's rope_parameters, or its older rope_scaling. Like transformers, it passes over keys that it does not know.
type hfRope struct {
	Type            string    `json:"rope_type"`
	OldType         string    `json:"type"`
	Theta           float64   `json:"rope_theta"`
	Partial         float64   `json:"partial_rotary_factor"`
	Factor          float64   `json:"factor"`
	OriginalContext int       `json:"original_max_position_embeddings"`
	LowFreqFactor   float64   `json:"low_freq_factor"`
	HighFreqFactor  float64   `json:"high_freq_factor"`
	BetaSlow        float64   `json:"beta_slow"`
	BetaFast        float64   `json:"beta_fast"`
	Truncate        bool      `json:"truncate"`
	AttentionFactor float64   `json:"attention_factor"`
	MScale          float64   `json:"mscale"`
	MScaleAllDims   float64   `json:"mscale_all_dim"`
	Short           []float32 `json:"short_factor"`
	Long            []float32 `json:"long_factor"`
}

// readRope gives the settings the same precedence as transformers does.
func (h hfConfig) readRope(c *Config) error {
	settings, family := h.RopeScaling, c.family()
	if len(settings) == 0 {
		settings = h.RopeParameters
	}
	for _, layerType := range []string{fullAttention, slidingAttention} {
		if settings[layerType] != nil {
			return fmt.Errorf("RoPE settings for each type of layer (%s) are not supported; choose a model whose layers share them", layerType)
		}
	}
	data, _ := json.Marshal(settings) // They came from JSON.
	if settings == nil && family.defaultRope != "" {
		data = []byte(family.defaultRope)
	}
	r := hfRope{Theta: h.RopeTheta, Partial: h.PartialRotary, OriginalContext: h.Context, Truncate: true}
	if err := decodeJSON(data, &r); err != nil {
		return fmt.Errorf("RoPE's settings: %w", err)
	}
	r.Type, r.OriginalContext = cmp.Or(r.Type, r.OldType, "default"), cmp.Or(h.OriginalContext, r.OriginalContext)
	if r.Type == "su" || r.Type == ropeYaRN && c.Architecture == Phi3 { // Phi-3's first names for it
		r.Type = ropeLong
	}
	switch dims := int(float64(c.HeadDim) * r.Partial); {
	case !(r.Partial > 0 && r.Partial <= 1) || dims == 0 && r.Partial < 1:
		return fmt.Errorf("partial_rotary_factor is %g; it must be at most 1, and leave RoPE something to turn", r.Partial)
	case r.Type == ropeProportional || dims == c.HeadDim:
	case !family.partialRope:
		return fmt.Errorf("partial_rotary_factor %g is not supported in a %s model, where transformers does not apply it; remove it from config.json", r.Partial, c.Architecture)
	default:
		c.PartialRope = dims
	}
	return r.apply(c)
}

func (r hfRope) apply(c *Config) error {
	c.RopeTheta = r.Theta
	s := &RopeScaling{Type: r.Type, Factor: r.Factor, OriginalContext: r.OriginalContext}
	stretch := cmp.Or(r.Factor, float64(c.Context)/float64(r.OriginalContext))
	switch r.Type {
	// A text's tokens have the same position on each of multimodal RoPE's axes. Dynamic scaling starts only past the context, where nothing is served.
	case "default", "mrope", "dynamic":
		return nil
	case "llama3":
		s.Type, s.LowFreqFactor, s.HighFreqFactor = ropeLlama3, r.LowFreqFactor, r.HighFreqFactor
	case ropeLinear:
		s.OriginalContext = 0
	case ropeProportional:
		s.Factor, s.OriginalContext, s.Pairs = cmp.Or(r.Factor, 1), 0, int(r.Partial*float64(c.HeadDim)/2)
	case ropeYaRN:
		s.Factor, s.LowFreqFactor, s.HighFreqFactor, s.Truncate = stretch, cmp.Or(r.BetaSlow, yarnSlow), cmp.Or(r.BetaFast, yarnFast), r.Truncate
		if s.Magnitude = yarnMagnitude(stretch, 1); r.MScale != 0 && r.MScaleAllDims != 0 {
			s.Magnitude = yarnMagnitude(stretch, r.MScale) / yarnMagnitude(stretch, r.MScaleAllDims)
		}
	case ropeLong:
		s.Factor, s.Short, s.Long = max(stretch, 1), r.Short, r.Long
		s.Magnitude = math.Sqrt(1 + math.Log(s.Factor)/math.Log(float64(r.OriginalContext)))
	default:
		return unsupportedRope(r.Type)
	}
	if s.Magnitude != 0 {
		// Rounded, since the last bits of a logarithm differ between machines, and the manifest's must not.
		s.Magnitude = float64(float32(cmp.Or(r.AttentionFactor, s.Magnitude)))
	}
	c.RopeScaling = s
	return nil
}

func yarnMagnitude(factor, weight float64) float64 { return 0.1*weight*math.Log(max(factor, 1)) + 1 }

// The tensors in which GGUF keeps LongRoPE's factors.
const ropeShortFactors, ropeLongFactors = "rope_factors_short.weight", "rope_factors_long.weight"

// readGGUFRope reads all but Llama 3's scaling, which readScaling recovers from a tensor.
func (c *Config) readGGUFRope(file *gguf.Model) (err error) {
	s, prefix := file.Settings, c.GGUFArchitecture()+".rope."
	if dims := gguf.Get(s, prefix+"dimension_count", c.HeadDim); dims != c.HeadDim {
		if c.PartialRope = dims; dims == 0 || !c.family().partialRope {
			return fmt.Errorf("partial rotary (rope.dimension_count) is not supported in a %s model; choose another model", c.Architecture)
		}
	}
	r := hfRope{
		Theta:           gguf.Get(s, prefix+"freq_base", 10000.0),
		Factor:          gguf.Get(s, prefix+"scaling.factor", gguf.Get(s, prefix+"scale_linear", 0.0)),
		OriginalContext: gguf.Get(s, prefix+"scaling.original_context_length", c.Context),
		BetaSlow:        gguf.Get(s, prefix+"scaling.yarn_beta_slow", 0.0),
		BetaFast:        gguf.Get(s, prefix+"scaling.yarn_beta_fast", 0.0),
		Truncate:        gguf.Get(s, prefix+"scaling.yarn_truncate", c.Architecture != GPTOSS),
		AttentionFactor: gguf.Get(s, prefix+"scaling.attn_factor", 0.0),
	}
	switch r.Type = gguf.Get(s, prefix+"scaling.type", ropeLinear); {
	case file.Tensors[ropeLongFactors].Data != nil:
		r.Type = ropeLong
		if r.Short, err = readFactors(file, ropeShortFactors); err == nil {
			r.Long, err = readFactors(file, ropeLongFactors)
		}
	case r.Type == "none" || r.Type == ropeLinear && (r.Factor == 0 || r.Factor == 1):
		r.Type = "default"
	case r.Type == ropeYaRN:
		r.AttentionFactor *= yarnMagnitude(r.Factor, 1)
	}
	return cmp.Or(err, r.apply(c))
}

func readFactors(file *gguf.Model, name string) ([]float32, error) {
	t := file.Tensors[name]
	if t.Data == nil || t.Type != gguf.F32 || t.Rows != 1 || t.Cols > maxHeadDim {
		return nil, missingGGUFTensor(name)
	}
	factors := make([]float32, t.Cols)
	return factors, stored{format: t.Type, data: t.Data}.read(0, factors)
}
