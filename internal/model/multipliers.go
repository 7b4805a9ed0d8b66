package model

import (
	"errors"
	"math"
)

// Multipliers are Granite's constants. A shard's weights absorb them, so no engine knows of them. Other families have zeros.
type Multipliers struct {
	Embedding float64 `json:"embedding"`
	Attention float64 `json:"attention"` // of a query times a key, in place of one over the root of the head's size
	Residual  float64 `json:"residual"`  // of what each sublayer adds to the stream
	Logits    float64 `json:"logits"`    // divides them
}

func (m Multipliers) validate() error {
	if m == (Multipliers{}) {
		return nil
	}
	return m.validateSet()
}

func (m Multipliers) validateSet() error {
	if isModerate(m.Embedding) && isModerate(m.Attention) && isModerate(m.Residual) && isModerate(m.Logits) {
		return nil
	}
	return errors.New("the multipliers of the embedding, attention, the residual and the logits must each be between 1e-6 and 1e6")
}

// outerScales gives Tensor.Scale for the embedding and the head.
func (c Config) outerScales() (embedding, head float64) {
	switch m := c.Multipliers; {
	case m == Multipliers{}:
		return 0, 0
	case c.TiedHead:
		return m.Embedding, 1 / (m.Logits * m.Embedding)
	default:
		return m.Embedding, 1 / m.Logits
	}
}

// projectionScale gives Tensor.Scale for a matrix and its bias.
func (c Config) projectionScale(site Site, p Projection) float64 {
	switch {
	case !site.Reads():
		return c.Multipliers.Residual
	case p.Name == Query:
		return c.Multipliers.Attention * math.Sqrt(float64(c.HeadDim))
	}
	return 0
}
