package sample

import (
	"math"
	"slices"
)

// Odds are the model's own log-probabilities, before any bias, penalty, grammar or temperature.
type Odds struct {
	Logprob float32 `json:"logprob"`
	// Top holds the likeliest tokens, in order.
	Top []Rival `json:"top,omitempty"`
}

// A Rival is a token that could have been chosen.
type Rival struct {
	ID      int32   `json:"id"`
	Logprob float32 `json:"logprob"`
}

// Odds returns those of a token and of so many of the likeliest. The logits must be finite.
func (s *Sampler) Odds(logits []float32, id int32, top int) *Odds {
	highest, sum := float64(slices.Max(logits)), 0.0
	for _, logit := range logits {
		sum += math.Exp(float64(logit) - highest)
	}
	logprob := func(logit float32) float32 { return float32(float64(logit) - highest - math.Log(sum)) }
	odds := &Odds{Logprob: logprob(logits[id])}
	if top == 0 {
		return odds
	}
	for _, c := range s.ranked(logits, top) {
		odds.Top = append(odds.Top, Rival{c.id, logprob(c.logit)})
	}
	return odds
}

// AppendLikeliest is a quick and rough Odds.Top, for guessing. Its sum leaves out tokens that are far behind, and any logit that is not a number.
func (s *Sampler) AppendLikeliest(rivals []Rival, logits []float32, top int) []Rival {
	const farBehind = 8
	best, sum := s.ranked(logits, top), 0.0
	if len(best) == 0 {
		return rivals
	}
	for _, logit := range s.above(logits, best[0].logit-farBehind) {
		sum += math.Exp(float64(logit - best[0].logit))
	}
	for _, c := range best {
		rivals = append(rivals, Rival{c.id, c.logit - best[0].logit - float32(math.Log(sum))})
	}
	return rivals
}

func (s *Sampler) ranked(logits []float32, top int) []candidate {
	s.candidates = slices.Grow(s.candidates, max(2*top-len(s.candidates), 0))
	best := s.topK(logits, top)
	slices.SortFunc(best, func(a, b candidate) int {
		if a.before(b) {
			return -1
		}
		return 1
	})
	return best
}
