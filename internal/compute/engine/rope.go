package engine

import (
	"math"

	"github.com/gimbal/gimbal/internal/compute/kernel"
	"github.com/gimbal/gimbal/internal/model"
)

// rope turns pairs of a head's values by angles that grow with the token's position.
type rope struct {
	tier        kernel.Tier
	short, long []float32 // the frequencies, which only LongRoPE switches between
	magnitude   float64
	halves      bool      // a pair is one value from each half of the head, and not two neighbours
	cos, sin    []float32 // for each row, one for each pair
}

func newRope(tier kernel.Tier, c model.Config) rope {
	return rope{
		tier: tier, short: c.ShortRope().RopeFrequencies(), long: c.RopeFrequencies(),
		magnitude: float64(c.RopeMagnitude()), halves: c.RopeHalves(),
	}
}

func (r *rope) plan(tokens []token) {
	r.cos, r.sin = r.cos[:0], r.sin[:0]
	for _, t := range tokens {
		frequencies := r.short
		if t.long {
			frequencies = r.long
		}
		for _, frequency := range frequencies {
			// The angle is rounded to f32, as it is in transformers.
			sin, cos := math.Sincos(float64(float32(t.position) * frequency))
			r.cos, r.sin = append(r.cos, float32(r.magnitude*cos)), append(r.sin, float32(r.magnitude*sin))
		}
	}
}

func (r *rope) apply(head []float32, row int) { r.rotate(head, row, 1) }

// undo applies the transpose, which carries a gradient back.
func (r *rope) undo(head []float32, row int) { r.rotate(head, row, -1) }

func (r *rope) rotate(head []float32, row int, direction float32) {
	pairs := len(r.long)
	if cos, sin := r.cos[row*pairs:], r.sin[row*pairs:]; r.halves {
		r.tier.RotateHalves(head[:pairs], head[pairs:], cos, sin, direction)
	} else {
		r.tier.RotateNeighbours(head[:2*pairs], cos, sin, direction)
	}
}
