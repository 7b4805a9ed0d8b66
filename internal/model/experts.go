package model

import (
	"errors"
	"fmt"
)

// Kimi K2 has 384 experts, and Qwen3.5 uses 10 of 512.
const (
	maxExperts     = 1 << 10
	maxUsedExperts = 64
	maxStackRows   = 1 << 24 // what a GGUF file may have
)

// Experts is the shape of a model's mixtures. It is zero in a dense model.
type Experts struct {
	Count int `json:"count"`
	Used  int `json:"used"` // by each token
	FFN   int `json:"ffn"`  // of each expert
	// Dense is the layers that have a plain SwiGLU instead.
	Dense LayerSet `json:"dense,omitempty"`
	// Unnormalised takes the softmax over all the experts, and not only the chosen ones, so that their weights add up to less than 1.
	Unnormalised bool `json:"unnormalised,omitempty"`

	// Shared is the size of an expert that every token uses, if there is one. With SharedGate, a sigmoid weighs it.
	Shared     int  `json:"shared,omitempty"`
	SharedGate bool `json:"shared_gate,omitempty"`

	// Unless Limit is 0, an expert computes g * sigmoid(Alpha * g) * (u + 1), where g is its gate cut off above Limit, and u its up clamped to ±Limit.
	Limit float64 `json:"limit,omitempty"`
	Alpha float64 `json:"alpha,omitempty"`
}

// IsMixture reports whether the model has experts.
func (c Config) IsMixture() bool { return c.Experts.Count > 0 }

// ErrBlindMixture is why no model with experts has blind layers.
var ErrBlindMixture = errors.New("a mixture of experts cannot be blind: seats would see which experts each token takes, which tells them about the prompt, " +
	"and hiding that would make them compute every expert")

// Routed is the part of a Mixture that differs from token to token.
type Routed struct {
	// Router gives each expert's logit and then, if there is one, that of the shared expert's gate. Its matrices stay in f32.
	Router Site
	// In and Out are the sites that each expert has. A tensor stacks all the experts' matrices, or their biases.
	In, Out Site
}

// The names of a mixture's projections.
const (
	Router       = "ffn_gate_inp"
	SharedRouter = "ffn_gate_inp_shexp"
	ExpertGate   = "ffn_gate_exps"
	ExpertUp     = "ffn_up_exps"
	ExpertDown   = "ffn_down_exps"
	SharedGate   = "ffn_gate_shexp"
	SharedUp     = "ffn_up_shexp"
	SharedDown   = "ffn_down_shexp"
)

// postAttentionNorm is llama.cpp's name for feedForwardNorm in some families.
const postAttentionNorm = "post_attention_norm"

// feedForward is a mixture, unless the model or the layer is dense.
func feedForward(c Config, layer int) Sublayer { return feedForwardAfter(feedForwardNorm)(c, layer) }

// feedForwardAfter is feedForward with another name for its norm.
func feedForwardAfter(norm string) func(Config, int) Sublayer {
	return func(c Config, layer int) Sublayer {
		if c.IsMixture() && !c.Experts.Dense.Has(layer) {
			return mixture(c, norm)
		}
		s := swiGLU(c, layer)
		s.In.Norm = norm
		return s
	}
}

func mixture(c Config, norm string) Sublayer {
	e := c.Experts
	project := func(name string, outputs int) Projection {
		return Projection{Name: name, Outputs: outputs, Bias: c.MLPBias}
	}
	s := Sublayer{Kind: Mixture, In: Site{Norm: norm, Inputs: c.Width}, Routed: &Routed{
		Router: Site{norm, c.Width, []Projection{project(Router, e.Count)}},
		In:     Site{norm, c.Width, []Projection{project(ExpertGate, e.FFN), project(ExpertUp, e.FFN)}},
		Out:    Site{"", e.FFN, []Projection{project(ExpertDown, c.Width)}},
	}}
	if e.Shared > 0 {
		s.In.Projections = []Projection{{Name: SharedGate, Outputs: e.Shared}, {Name: SharedUp, Outputs: e.Shared}}
		s.Out = Site{"", e.Shared, []Projection{{Name: SharedDown, Outputs: c.Width}}}
	}
	if e.SharedGate {
		s.Routed.Router.Projections = append(s.Routed.Router.Projections, Projection{Name: SharedRouter, Outputs: 1})
	}
	return s
}

// routedTensors lists those that go with a mixture's first site, or else with its second.
func (c Config) routedTensors(r *Routed, layer int, first bool) (tensors []Tensor) {
	add := func(site Site, experts int) {
		for _, t := range c.siteTensors(site, layer) {
			if t.Role != FoldedNorm {
				t.Routed, t.Experts, t.Rows = true, experts, t.Rows*max(experts, 1)
				tensors = append(tensors, t)
			}
		}
	}
	if first {
		add(r.Router, 0)
		add(r.In, c.Experts.Count)
	} else {
		add(r.Out, c.Experts.Count)
	}
	return tensors
}

func (c Config) validateExperts() error {
	switch e := c.Experts; {
	case e == Experts{} && !c.family().experts:
		return nil
	case !c.family().experts:
		return fmt.Errorf("a %s model with experts is not supported; choose another model", c.Architecture)
	case e.Count < 2 || e.Count > maxExperts:
		return fmt.Errorf("the number of experts is %d; it must be between 2 and %d", e.Count, maxExperts)
	case e.Used < 1 || e.Used > min(e.Count, maxUsedExperts):
		return fmt.Errorf("the number of experts for each token is %d; it must be between 1 and %d", e.Used, min(e.Count, maxUsedExperts))
	case e.FFN < 1 || e.FFN > min(maxFFN, maxStackRows/e.Count):
		return fmt.Errorf("the size of an expert is %d; it must be between 1 and %d", e.FFN, min(maxFFN, maxStackRows/e.Count))
	case c.Width > maxStackRows/e.Count:
		return fmt.Errorf("the width is %d; with %d experts it must be at most %d", c.Width, e.Count, maxStackRows/e.Count)
	case e.Shared < 0 || e.Shared > maxFFN || e.SharedGate && e.Shared == 0:
		return fmt.Errorf("the size of the shared expert is %d; it must be between 1 and %d", e.Shared, maxFFN)
	case !e.Dense.fits(c.Layers):
		return fmt.Errorf("the set of dense layers needs a 0 or a 1 for each of the %d", c.Layers)
	case (e.Limit != 0 || e.Alpha != 0) && !(isModerate(e.Limit) && isModerate(e.Alpha) && e.Shared == 0):
		return errors.New("a clamped SwiGLU needs a limit and an alpha between 1e-6 and 1e6, and no shared expert")
	}
	return nil
}

// isModerate is false for NaN.
func isModerate(factor float64) bool { return factor >= 1e-6 && factor <= 1e6 }
