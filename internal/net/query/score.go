package query

import (
	"bytes"

	"github.com/gimbal/gimbal/internal/net/wire"
)

// A Score says how well a model predicts some tokens.
type Score struct {
	// Loss is the sum of their negative log-probabilities, in nats.
	Loss float64 `json:"loss"`
	// Variance is that of the noise which the entry has added to Loss.
	Variance float64 `json:"variance,omitempty"`
	// Tokens counts them, and Right those that were the model's likeliest.
	Tokens int `json:"tokens"`
	Right  int `json:"right"`
}

// Add sums two scores.
func (s *Score) Add(other Score) {
	s.Loss, s.Variance, s.Tokens, s.Right = s.Loss+other.Loss, s.Variance+other.Variance, s.Tokens+other.Tokens, s.Right+other.Right
}

// Marks has a byte for each token of a prompt: 1 if it is to be scored, and otherwise 0.
type Marks []byte

// Count is how many tokens are to be scored.
func (m Marks) Count() int { return bytes.Count(m, []byte{1}) }

func (r Request) checkScored() error {
	m := r.Scored
	if len(m) > 0 && (len(m) != len(r.Prompt) || m[0] != 0 || m[len(m)-1] != 1 || m.Count()+bytes.Count(m, []byte{0}) != len(m) || r.Copies() > 1) {
		return wire.Refuse(wire.Invalid, "a text to score goes on one route, with a mark for each token: 0 for the first, and 1 for the last")
	}
	return nil
}
