package model

import (
	"fmt"
	"math"
)

// Sampling is what a model's authors set for a caller who sets nothing. The zero value has no settings.
type Sampling struct {
	// Temperature is nil if they gave none.
	Temperature *float64  `json:"temperature,omitempty"`
	TopP        float64   `json:"top_p,omitempty"`
	TopK        int       `json:"top_k,omitempty"`
	MinP        float64   `json:"min_p,omitempty"`
	Penalties   Penalties `json:"penalties,omitzero"`
}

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
