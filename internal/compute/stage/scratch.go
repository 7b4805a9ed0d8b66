package stage

import (
	"github.com/gimbal/gimbal/internal/base/xslices"
)

// DecodeTokens is the most tokens in a step of decoding, guesses included. A longer run is a prefill.
const DecodeTokens = 16

// A Scratch is one session's room for states. It serves every step of decoding from the same memory, and does not hold on to a prefill's.
type Scratch struct{ values []float32 }

// Rows returns room for so many states, which lasts until the next call.
func (s *Scratch) Rows(rows, width int) []float32 {
	if rows > DecodeTokens {
		return make([]float32, rows*width)
	}
	s.values = xslices.Resize(s.values, rows*width)
	return s.values
}
