package sample

import (
	"fmt"
	"math"
	"slices"
)

// Limits on Penalties.
const (
	MaxPenalty    = 2
	MaxRepetition = 10
)

// Penalties make a token less likely once it has been used.
type Penalties struct {
	// These two are OpenAI's, and are subtracted from the logit of each token that the answer already has.
	Presence  float64 `json:"presence,omitempty"`  // once
	Frequency float64 `json:"frequency,omitempty"` // for each time
	// Repetition is transformers': it divides a positive logit, and multiplies a negative one, of each token
	// in the prompt or the answer. 0 is none. Window, unless it is 0, counts only so many of the last tokens.
	Repetition float64 `json:"repetition,omitempty"`
	Window     int     `json:"window,omitempty"`
}

// Validate reports a setting that is out of range.
func (p Penalties) Validate() error {
	switch {
	case !(max(math.Abs(p.Presence), math.Abs(p.Frequency)) <= MaxPenalty):
		return fmt.Errorf("a penalty is from -%d to %[1]d", MaxPenalty)
	case p.Repetition != 0 && !(p.Repetition >= 1.0/MaxRepetition && p.Repetition <= MaxRepetition) || p.Window < 0:
		return fmt.Errorf("a repetition penalty is from %v to %d, and its window is not negative", 1.0/MaxRepetition, MaxRepetition)
	}
	return nil
}

// Apply takes the prompt with the answer so far, and how often each token is in the answer.
func (p Penalties) Apply(logits []float32, text []int32, counts map[int32]int) {
	if factor := float32(p.Repetition); factor != 0 {
		if p.Window > 0 {
			text = text[max(len(text)-p.Window, 0):]
		}
		done := make([]bool, len(logits))
		for _, id := range text {
			switch {
			case done[id]:
			case logits[id] < 0:
				logits[id] *= factor
			default:
				logits[id] /= factor
			}
			done[id] = true
		}
	}
	for id, count := range counts {
		logits[id] -= float32(p.Presence + p.Frequency*float64(count))
	}
}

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
	best := s.topK(logits, top)
	slices.SortFunc(best, func(a, b candidate) int {
		if a.before(b) {
			return -1
		}
		return 1
	})
	for _, c := range best {
		odds.Top = append(odds.Top, Rival{c.id, logprob(c.logit)})
	}
	return odds
}
