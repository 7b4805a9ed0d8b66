package engine

import (
	"math"

	"github.com/gimbal/gimbal/internal/model"
)

// rotation is a rotation in the plane.
type rotation struct{ cos, sin float32 }

// rope turns pairs of a head's values by angles that grow with the token's position.
type rope struct {
	short, long []float32 // the frequencies, which only LongRoPE switches between
	magnitude   float64
	halves      bool       // a pair is one value from each half of the head, and not two neighbours
	rotations   []rotation // for each row, one for each pair
}

func newRope(c model.Config) rope {
	return rope{short: c.ShortRope().RopeFrequencies(), long: c.RopeFrequencies(), magnitude: float64(c.RopeMagnitude()), halves: c.RopeHalves()}
}

func (r *rope) plan(tokens []token) {
	r.rotations = r.rotations[:0]
	for _, t := range tokens {
		frequencies := r.short
		if t.long {
			frequencies = r.long
		}
		for _, frequency := range frequencies {
			// The angle is rounded to f32, as it is in transformers.
			sin, cos := math.Sincos(float64(float32(t.position) * frequency))
			r.rotations = append(r.rotations, rotation{float32(r.magnitude * cos), float32(r.magnitude * sin)})
		}
	}
}

func (r *rope) apply(head []float32, row int) { r.rotate(head, row, 1) }

// undo applies the transpose, which carries a gradient back.
func (r *rope) undo(head []float32, row int) { r.rotate(head, row, -1) }

func (r *rope) rotate(head []float32, row int, direction float32) {
	pairs := len(r.long)
	step, gap := 2, 1
	if r.halves {
		step, gap = 1, pairs
	}
	for i, t := range r.rotations[row*pairs:][:pairs] {
		a, b := &head[i*step], &head[i*step+gap]
		sin := t.sin * direction
		*a, *b = *a*t.cos-*b*sin, *a*sin+*b*t.cos
	}
}
