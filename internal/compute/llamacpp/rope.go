//go:build llamacpp

package llamacpp

import (
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/gguf"
)

// These name both the periods and the positions of each kind of text. Only LongRoPE has long ones.
const shortRope, longRope = "short", "long"

// loadPeriods makes every kind of scaling one: ggml gets a base of 1, and divides each pair's angle by its positions for each radian.
func (p *part) loadPeriods() error {
	info := func(name string) gguf.Info {
		return gguf.Info{Name: name, Type: gguf.F32, Rows: 1, Cols: p.config.RopeDims() / 2}
	}
	if p.periods = allocateWeights(p.backends[0], []gguf.Info{info(shortRope), info(longRope)}, false); p.periods == nil {
		return errOutOfMemory
	}
	for name, c := range map[string]model.Config{shortRope: p.config.ShortRope(), longRope: p.config} {
		periods := c.RopeFrequencies()
		for i, frequency := range periods {
			periods[i] = 1 / max(frequency, 1e-30)
		}
		write(p.periods.named[name], bytesOf(periods))
	}
	return nil
}

// rope turns a row by both kinds of periods, so that short and long texts share a pass. For the kind that it is not, its position is 0.
func (b *builder) rope(x tensor) tensor {
	c, mode := b.part.config, int32(ropeAdjacent)
	if c.RopeHalves() {
		mode = ropeHalves
	}
	turn := func(kind string, magnitude float32) {
		const base, scale, yarn, fast, slow = 1, 1, 0, 32, 1
		positions, periods := b.input(kind, typeI32, b.rows, 1), b.part.periods.named[kind]
		x = ggml.Rope(b.arena, x, positions, periods, int32(c.RopeDims()), mode, int32(c.Context), base, scale, yarn, magnitude, fast, slow)
	}
	if turn(shortRope, c.RopeMagnitude()); c.RopeSwitch() > 0 {
		turn(longRope, 1)
	}
	return x
}

func writePositions(g *program, spans []span) {
	g.write(shortRope, bytesOf(forRows(spans, func(s span, position int) (int32, bool) { return int32(position), !s.Long })))
	g.write(longRope, bytesOf(forRows(spans, func(s span, position int) (int32, bool) { return int32(position), s.Long })))
}

// forRows has a value for each token, which is zero unless it applies.
func forRows[T any](spans []span, of func(s span, position int) (value T, applies bool)) (rows []T) {
	for _, s := range spans {
		for position := s.Position; position < s.Position+s.Count; position++ {
			value, applies := of(s, position)
			if !applies {
				value = *new(T)
			}
			rows = append(rows, value)
		}
	}
	return rows
}
