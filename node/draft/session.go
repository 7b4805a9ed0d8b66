package draft

import (
	"crypto/rand"
	"math"
	"time"

	"github.com/gimbal/gimbal/internal/base/xslices"
	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/compute/sample"
	"github.com/gimbal/gimbal/internal/compute/stage"
)

// A Session is the speculate.Model of one answer.
type Session struct {
	model   *Model
	key     string
	slot    *stage.Slot
	head    *stage.Head
	sampler *sample.Sampler
	read    []int32 // what the slot's cache holds
}

// Begin returns nil if there is no room for so many tokens. It takes over the cache of earlier, which has ended or is nil.
// Drawing with the answer's own seed makes the two models agree more often than independent draws would.
func (m *Model) Begin(prompt, tokens int, sampling sample.Params, earlier *Session) *Session {
	if earlier == nil {
		earlier = &Session{}
	}
	slot, err := m.stage.Reserve(min(tokens, m.config.Context), earlier.key, nil)
	if err != nil {
		return nil
	}
	slot.Expect(prompt)
	read := append(make([]int32, 0, tokens), earlier.read[:min(slot.Len(), len(earlier.read))]...)
	return &Session{model: m, key: rand.Text(), slot: slot, head: m.stage.NewHead(), sampler: sample.New(sampling), read: read}
}

// End frees the cache, or keeps it for a later Begin.
func (s *Session) End(keep bool) {
	if keep {
		s.slot.Keep(s.key)
	} else {
		s.slot.Release()
	}
	s.slot, s.head, s.sampler = nil, nil, nil
}

// Forget frees the cache that End left.
func (s *Session) Forget() { s.model.stage.Forget(s.key) }

// Unread implements speculate.Model. The last token is always read again, for its state.
func (s *Session) Unread(text []int32) int {
	return len(text) - engine.Resumable(xslices.CommonPrefix(s.read, text[:len(text)-1]), s.slot.Gaps())
}

// Read implements speculate.Model.
func (s *Session) Read(text []int32) bool {
	const chunk = 32
	first := len(text) - s.Unread(text)
	_, err := s.forward(text[:min(first+chunk, len(text))], first)
	return err == nil
}

func (s *Session) forward(text []int32, first int) ([]float32, error) {
	x, err := s.slot.Embed(text[first:])
	if err != nil {
		return nil, err
	}
	s.read = s.read[:first]
	if err := s.slot.Forward(first, x); err != nil {
		return nil, err
	}
	s.read = append(s.read, text[first:]...)
	return x[len(x)-s.model.config.Width:], nil
}

// Next implements speculate.Model.
func (s *Session) Next(text []int32) (token int32, probability float64, ok bool) {
	state, err := s.forward(text, len(text)-s.Unread(text))
	if err != nil {
		return 0, 0, false
	}
	logits, err := s.head.Logits(state)
	if err != nil {
		return 0, 0, false
	}
	logits = logits[:s.model.vocab]
	if token, err = s.sampler.Pick(logits, len(text)); err != nil {
		return 0, 0, false
	}
	var total float64
	for _, logit := range logits {
		if gap := logit - logits[token]; gap > -8 { // Those far behind add little, and the probability is only a hint.
			total += math.Exp(float64(gap))
		}
	}
	return token, 1 / total, true
}

// TokenTime implements speculate.Model. It is bounded, since a model that seemed too slow would never be timed again.
func (s *Session) TokenTime() time.Duration {
	usual, least := s.model.stage.TokenTime()
	return min(usual, 2*least)
}
