// Package sample chooses the next token from a model's logits.
package sample

import (
	"errors"
	"fmt"
	"math"
	"slices"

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
	// Scratch space, kept between tokens.
	top        float32   // the highest logit
	weights    []float32 // unnormalised probabilities
	candidates []candidate
}

// New returns a sampler. Pick reports parameters that are not valid.
func New(p Params) *Sampler { return &Sampler{params: p} }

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
	return argmax(logits)
}

func (s *Sampler) draw(logits []float32, best int32, position int) int32 {
	if s.params.Temperature == 0 {
		return best
	}
	if len(s.weights) != len(logits) {
		s.weights, s.candidates = make([]float32, len(logits)), make([]candidate, len(logits))
	}
	s.top = logits[best]
	var total float64
	if k := s.params.TopK; k > 0 && k < len(logits) {
		total = s.weighOnly(s.topK(logits, k))
	} else {
		total = s.weighAll(logits)
	}
	if cuts(s.params.TopP) {
		s.nucleus(logits, total)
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
	least := float32(s.params.MinP) // The likeliest token weighs 1.
	for id, weight := range s.weights {
		if weight == 0 || weight < least {
			continue
		}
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

func argmax(logits []float32) (int32, error) {
	if len(logits) == 0 {
		return 0, errors.New("there are no logits to sample from")
	}
	best, top := 0, logits[0]
	for id, logit := range logits {
		if logit-logit != 0 {
			return 0, fmt.Errorf("the logit of token %d is %v: a shard is damaged or a peer returned bad activations", id, logit)
		}
		if logit > top {
			best, top = id, logit
		}
	}
	return int32(best), nil
}

// negligible is the log of a weight so small that a million of them add up to
// less than 1e-7 of the likeliest token's.
const negligible = -30

func (s *Sampler) weight(logit float32) float32 {
	x := (float64(logit) - float64(s.top)) / s.params.Temperature
	if x < negligible {
		return 0
	}
	return float32(math.Exp(x))
}

// weighAll fills s.weights and returns their sum.
func (s *Sampler) weighAll(logits []float32) (total float64) {
	for id, logit := range logits {
		s.weights[id] = s.weight(logit)
		total += float64(s.weights[id])
	}
	return total
}

// weighOnly is weighAll with zero for the tokens that are not kept.
func (s *Sampler) weighOnly(kept []candidate) float64 {
	clear(s.weights)
	for _, c := range kept {
		s.weights[c.id] = s.weight(c.logit)
	}
	return s.mass(kept)
}
