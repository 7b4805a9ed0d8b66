// Package sample chooses the next token from a model's logits.
package sample

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
)

// Params says how tokens are drawn. The zero value is greedy. As in
// transformers, the temperature applies first, then TopK, then TopP.
type Params struct {
	// Temperature divides the logits; 0 always takes the likeliest token.
	Temperature float64 `json:"temperature"`
	// TopP keeps the fewest likeliest tokens that reach this probability; 0 and 1 keep all.
	TopP float64 `json:"top_p"`
	// TopK keeps this many of the likeliest tokens; 0 keeps all.
	TopK int `json:"top_k"`
	// Seed fixes the draws.
	Seed uint64 `json:"seed"`
}

// Validate reports a setting that is out of range.
func (p Params) Validate() error {
	switch {
	case !(p.Temperature >= 0) || math.IsInf(p.Temperature, 0):
		return fmt.Errorf("temperature is %v: use 0 for the likeliest token, or a positive number such as 0.7", p.Temperature)
	case !(p.TopP >= 0 && p.TopP <= 1):
		return fmt.Errorf("top-p is %v: use a number from 0 to 1", p.TopP)
	case p.TopK < 0:
		return fmt.Errorf("top-k is %d: use a positive number, or 0 for no limit", p.TopK)
	}
	return nil
}

// Sampler draws the tokens of one answer. It is not safe for concurrent use.
type Sampler struct {
	params Params
	random rand.ChaCha8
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
	if err := s.params.Validate(); err != nil {
		return 0, err
	}
	best, err := argmax(logits)
	if err != nil || s.params.Temperature == 0 {
		return best, err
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
	if p := s.params.TopP; p > 0 && p < 1 {
		total = s.nucleus(logits, total)
	}
	// Walking in token order, not by rank, keeps a draw stable when another
	// route's rounding swaps two nearly equal logits.
	left := s.uniform(position) * total
	for id, weight := range s.weights {
		if left -= float64(weight); left < 0 {
			return int32(id), nil
		}
	}
	return best, nil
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

func (s *Sampler) uniform(position int) float64 {
	var key [32]byte
	binary.LittleEndian.PutUint64(key[:], s.params.Seed)
	binary.LittleEndian.PutUint64(key[8:], uint64(position))
	s.random.Seed(key)
	return float64(s.random.Uint64()>>11) / (1 << 53)
}
