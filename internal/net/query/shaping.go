package query

import (
	"cmp"
	"fmt"

	"github.com/gimbal/gimbal/internal/compute/grammar"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/net/wire"
)

// Limits on Shaping.
const (
	maxBias        = 100
	maxBiased      = 1024
	MaxTopLogprobs = 20
)

// Shaping is the options that need logits, which only the entry sees.
type Shaping struct {
	Penalties model.Penalties `json:"penalties,omitzero"`
	// Bias is added to these tokens' logits.
	Bias    map[int32]float32 `json:"bias,omitempty"`
	Grammar *grammar.Spec     `json:"grammar,omitempty"`
	// MinTokens keeps the stop tokens out until the answer has so many others, unless a grammar leaves no choice.
	MinTokens int `json:"min_tokens,omitempty"`
	// Logprobs has each token come with its odds, and with those of the TopLogprobs likeliest.
	Logprobs    bool `json:"logprobs,omitempty"`
	TopLogprobs int  `json:"top_logprobs,omitempty"`
}

// checkRanges leaves out the grammar, which is costly to check.
func (s Shaping) checkRanges(c model.Config) error {
	if s.TopLogprobs < 0 || s.TopLogprobs > MaxTopLogprobs {
		return fmt.Errorf("top_logprobs is from 0 to %d", MaxTopLogprobs)
	}
	return cmp.Or(s.Penalties.Validate(), CheckBias(s.Bias, c))
}

// CheckBias says what is out of range in a bias.
func CheckBias(bias map[int32]float32, c model.Config) error {
	if len(bias) > maxBiased {
		return fmt.Errorf("logit_bias has at most %d tokens", maxBiased)
	}
	for id, amount := range bias {
		if id < 0 || int(id) >= c.Vocab || !(amount >= -maxBias && amount <= maxBias) {
			return fmt.Errorf("logit_bias maps this model's token ids, from 0 to %d, to numbers from -%d to %[2]d", c.Vocab-1, maxBias)
		}
	}
	return nil
}

// Permitted refuses the options that read logits out, unless the publisher has allowed them. A graded bias is one:
// the least that changes the answer is the gap between two logits. To ban or force a token tells no more than a grammar does.
func (s Shaping) Permitted(allowLogprobs bool) error {
	const why = "would help to copy the model's head, and its publisher has not allowed that with `publish --allow-logprobs`"
	if allowLogprobs {
		return nil
	}
	if s.Logprobs {
		return wire.Refuse(wire.Invalid, "logprobs %s", why)
	}
	for _, amount := range s.Bias {
		if amount != 0 && amount != maxBias && amount != -maxBias {
			return wire.Refuse(wire.Invalid, "a logit_bias other than -%d or %[1]d %s", maxBias, why)
		}
	}
	return nil
}
