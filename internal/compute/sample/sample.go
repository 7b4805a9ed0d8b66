// Package sample chooses the next token from a model's logits.
package sample

import (
	"errors"
	"fmt"
	"iter"
	"math"
	"slices"

	"github.com/gimbal/gimbal/internal/compute/kernel"
	"github.com/gimbal/gimbal/internal/model"
)

// Params says how tokens are drawn. The zero value is greedy. As in
// transformers, the temperature applies first, then TopK, TopP, MinP and TypicalP.
type Params struct {
	// Temperature divides the logits; 0 always takes the likeliest token.
	Temperature float64 `json:"temperature"`
	// TopP keeps the fewest likeliest tokens that reach this probability; 0 and 1 keep all.
	TopP float64 `json:"top_p"`
	// TopK keeps this many of the likeliest tokens; 0 keeps all.
	TopK int `json:"top_k"`
	// MinP keeps the tokens that have at least this share of the likeliest one's probability.
	MinP float64 `json:"min_p,omitempty"`
	// TypicalP keeps the tokens whose surprise is nearest the entropy, until they reach this probability; 0 and 1 keep all.
	TypicalP float64 `json:"typical_p,omitempty"`
	// Seed fixes the draws.
	Seed uint64 `json:"seed"`
}

// Defaults returns the settings of a model's authors, with this temperature if they gave none.
func Defaults(d model.Sampling, temperature float64) Params {
	if d.Temperature != nil {
		temperature = *d.Temperature
	}
	return Params{Temperature: temperature, TopP: d.TopP, TopK: d.TopK, MinP: d.MinP}
}

// Validate reports a setting that is out of range.
func (p Params) Validate() error {
	switch {
	case !(p.Temperature >= 0) || math.IsInf(p.Temperature, 0):
		return fmt.Errorf("temperature is %v: use 0 for the likeliest token, or a positive number such as 0.7", p.Temperature)
	case !(p.TopP >= 0 && p.TopP <= 1):
		return fmt.Errorf("top-p is %v: use a number from 0 to 1", p.TopP)
	case !(p.MinP >= 0 && p.MinP <= 1):
		return fmt.Errorf("min-p is %v: use a number from 0 to 1", p.MinP)
	case !(p.TypicalP >= 0 && p.TypicalP <= 1):
		return fmt.Errorf("typical-p is %v: use a number from 0 to 1", p.TypicalP)
	case p.TopK < 0:
		return fmt.Errorf("top-k is %d: use a positive number, or 0 for no limit", p.TopK)
	}
	return nil
}

// Sampler draws the tokens of one answer. It is not safe for concurrent use.
type Sampler struct {
	params Params
	tier   kernel.Tier
	// Scratch space, kept between tokens.
	top        float32   // the highest logit
	weights    []float32 // unnormalised probabilities
	candidates []candidate
}

// New returns a sampler. Pick reports parameters that are not valid.
func New(p Params) *Sampler {
	tier, _ := kernel.Chosen() // Opening a stage reports the error.
	return &Sampler{params: p, tier: tier}
}

// Pick chooses a token, leaving logits unchanged. The draw depends on the seed
// and the position alone, so an answer resumed elsewhere goes on the same.
func (s *Sampler) Pick(logits []float32, position int) (int32, error) {
	best, err := s.check(logits)
	if err != nil {
		return 0, err
	}
	return s.draw(logits, best, position), nil
}

// ErrNoToken means that a filter allows nothing.
var ErrNoToken = errors.New("no token can come next: the schema's keywords contradict each other here")

// A Filter says which tokens may come next.
type Filter interface {
	Allows(id int32) bool
	// Mask sets the logit of each of the others to minus infinity.
	Mask(logits []float32) error
}

// PickAmong is Pick as if the filter's tokens were the only ones. It may change logits.
func (s *Sampler) PickAmong(logits []float32, position int, filter Filter) (int32, error) {
	best, err := s.check(logits)
	if err != nil {
		return 0, err
	}
	// A token that wins the race of all would win that of the allowed, which usually spares the mask.
	// That fails if a cut such as top-k would count tokens that are not allowed.
	if p := s.params; p.Temperature == 0 || p.TopK == 0 && p.MinP == 0 && !cuts(p.TopP) && !cuts(p.TypicalP) {
		if id := s.draw(logits, best, position); filter.Allows(id) {
			return id, nil
		}
	}
	if err := filter.Mask(logits); err != nil {
		return 0, err
	}
	top := slices.Max(logits)
	if math.IsInf(float64(top), -1) {
		return 0, ErrNoToken
	}
	return s.draw(logits, int32(slices.Index(logits, top)), position), nil
}

func (s *Sampler) check(logits []float32) (best int32, err error) {
	if err := s.params.Validate(); err != nil {
		return 0, err
	}
	return s.argmax(logits)
}

func (s *Sampler) draw(logits []float32, best int32, position int) int32 {
	if s.params.Temperature == 0 {
		return best
	}
	if len(s.weights) != len(logits) {
		s.weights, s.candidates = make([]float32, len(logits), len(logits)+kernel.Lanes), make([]candidate, len(logits))
	}
	s.top = logits[best]
	if k := s.params.TopK; k > 0 && k < len(logits) {
		s.weighOnly(s.topK(logits, k))
	} else {
		s.weighAll(logits)
	}
	if cuts(s.params.TopP) {
		s.nucleus(logits)
	}
	if cuts(s.params.TypicalP) {
		s.typical()
	}
	return s.race(position)
}

func cuts(probability float64) bool { return probability > 0 && probability < 1 }

// race is the Gumbel-max draw: the highest weight over an exponential variate wins. A token's variate depends on the seed,
// the position and its id alone, so a draft model, or another route's rounding, seldom changes the winner.
func (s *Sampler) race(position int) (winner int32) {
	key, lead := s.params.key(position), 0.0
	for id, weight := range s.above(s.weights, s.floor()) {
		u := uniform(key, int32(id))
		if float64(weight) <= lead*u { // The variate is more than u, so this spares nearly every logarithm.
			continue
		}
		if score := float64(weight) / -math.Log1p(-u); score > lead {
			winner, lead = int32(id), score
		}
	}
	return winner
}

// Noise is what the draw at a position adds to a token's logit, before the highest wins.
func (p Params) Noise(position int, id int32) float64 {
	return -p.Temperature * math.Log(-math.Log1p(-uniform(p.key(position), id)))
}

func (p Params) key(position int) uint64 { return mix(mix(p.Seed) + uint64(position)) }

func uniform(key uint64, id int32) float64 {
	return (float64(mix(key+uint64(id)*golden)>>12) + 0.5) / (1 << 52)
}

const golden = 0x9e3779b97f4a7c15

// mix is SplitMix64's output function.
func mix(x uint64) uint64 {
	x += golden
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

func (s *Sampler) argmax(logits []float32) (int32, error) {
	if len(logits) == 0 {
		return 0, errors.New("there are no logits to sample from")
	}
	if !isFinite(s.tier.Peak(logits)) {
		id := slices.IndexFunc(logits, func(logit float32) bool { return !isFinite(logit) })
		return 0, fmt.Errorf("the logit of token %d is %v: a shard is damaged or a peer returned bad activations", id, logits[id])
	}
	best := 0
	for id := 0; id < len(logits); id = s.tier.NextAbove(logits, id+1, logits[best]) {
		best = id
	}
	return int32(best), nil
}

func isFinite(x float32) bool { return x-x == 0 }

// above yields the values that are above floor, and passes quickly over long runs of others.
func (s *Sampler) above(values []float32, floor float32) iter.Seq2[int, float32] {
	return func(yield func(int, float32) bool) {
		for id := 0; id < len(values); id = s.tier.NextAbove(values, id, floor) {
			for end := min(id+stretch, len(values)); id < end; id++ {
				if values[id] > floor && !yield(id, values[id]) {
					return
				}
			}
		}
	}
}

// stretch is how many values above looks at between two searches, which do not pay where most are above.
const stretch = 16

// negligible is a weight so small that a million of them add up to less than 1e-7 of the likeliest token's, which is 1.
const negligible = 1e-13

// floor is the highest weight that cannot be drawn.
func (s *Sampler) floor() float32 {
	return max(negligible, math.Nextafter32(float32(s.params.MinP), 0))
}

// weighAll fills s.weights.
func (s *Sampler) weighAll(logits []float32) {
	const limit = 1e30 // keeps the highest logit finite, and a masked one infinite
	s.tier.Scale(s.weights, logits, float32(min(max(1/s.params.Temperature, 1/limit), limit/(1+math.Abs(float64(s.top))))))
	s.tier.Softmax(s.weights[:(len(logits)+kernel.Lanes-1)&^(kernel.Lanes-1)], len(logits))
}

// weighOnly is weighAll with zero for the tokens that are not kept.
func (s *Sampler) weighOnly(kept []candidate) {
	clear(s.weights)
	for _, c := range kept {
		s.weights[c.id] = float32(math.Exp((float64(c.logit) - float64(s.top)) / s.params.Temperature))
	}
}
