package draft

import (
	"crypto/rand"
	"time"

	"github.com/gimbal/gimbal/internal/base/xslices"
	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/compute/sample"
	"github.com/gimbal/gimbal/internal/compute/stage"
	"github.com/gimbal/gimbal/internal/compute/tree"
)

// candidates is how many tokens are offered after each text.
const candidates = 10

// A Session is the speculate.Model of one answer. Its cache holds a tree of its own.
type Session struct {
	model    *Model
	key      string
	slot     *stage.Slot
	head     *stage.Head
	branches bool
	builder  tree.Builder
	// read is the builder's trunk, of which the cache holds the first cached tokens.
	read   []int32
	cached int
	// last is the state of the trunk's last token, and guessed has that of each guess.
	last    []float32
	guessed [tree.Slots][]float32

	sampler *sample.Sampler
	states  []float32
	lists   [][]sample.Rival
}

// Begin returns nil if there is no room for so many tokens. It takes over the cache of earlier, which has ended or is nil.
func (m *Model) Begin(prompt []int32, tokens int, earlier *Session) *Session {
	if earlier == nil {
		earlier = &Session{}
	}
	slot, err := m.stage.Reserve(min(tokens, m.config.Context), earlier.key, nil)
	if err != nil {
		return nil
	}
	slot.Expect(len(prompt))
	cached := engine.Resumable(min(slot.Len(), xslices.CommonPrefix(earlier.read, prompt)), slot.Gaps())
	s := &Session{model: m, key: rand.Text(), slot: slot, head: m.stage.NewHead(), branches: slot.Branch(), sampler: sample.New(sample.Params{})}
	s.read, s.cached = append(make([]int32, 0, tokens), prompt[:cached]...), cached
	s.builder.Reset(cached)
	return s
}

// End frees the cache, or keeps it for a later Begin.
func (s *Session) End(keep bool) {
	if keep {
		s.slot.Keep(s.key)
	} else {
		s.slot.Release()
	}
	*s = Session{model: s.model, key: s.key, read: s.read[:s.cached]}
}

// Forget frees the cache that End left.
func (s *Session) Forget() { s.model.stage.Forget(s.key) }

// Unread implements speculate.Model.
func (s *Session) Unread(known []int32) int {
	unread, parent := known[len(s.read):], uint8(tree.Trunk)
	for len(unread) > 0 {
		slot, guessed := s.builder.Find(parent, unread[0])
		if !guessed {
			break
		}
		unread, parent = unread[1:], slot
	}
	return len(unread)
}

// Read implements speculate.Model.
func (s *Session) Read(known []int32) error {
	s.confirm(known)
	return s.forward()
}

// confirm adds known tokens to the trunk, for as long as the next frame has room.
func (s *Session) confirm(known []int32) {
	for len(s.read) < len(known) && s.builder.Rows() < stage.DecodeTokens {
		token := known[len(s.read)]
		if slot, guessed := s.builder.Find(tree.Trunk, token); guessed {
			s.last = append(s.last[:0], s.guessed[slot]...)
		}
		s.builder.Confirm(token)
		s.read = append(s.read, token)
	}
}

// forward computes the builder's next frame, if it has any rows.
func (s *Session) forward() error {
	if s.builder.Rows() == 0 {
		return nil
	}
	f := s.builder.Take()
	x, err := s.slot.Embed(f.Tokens)
	if err != nil {
		return err
	}
	if err := s.slot.Plan(f.Position, len(f.Tokens), f.Growth); err != nil {
		return err
	}
	if err := s.slot.Run(x); err != nil {
		return err
	}
	width, known := s.model.config.Width, len(f.Tokens)-len(f.Slots)
	if s.cached = len(s.read); known > 0 {
		s.last = append(s.last[:0], x[(known-1)*width:][:width]...)
	}
	for i, slot := range f.Slots {
		s.guessed[slot] = append(s.guessed[slot][:0], x[(known+i)*width:][:width]...)
	}
	return nil
}

// Draft implements speculate.Model.
func (s *Session) Draft(known int, texts [][]int32) ([][]sample.Rival, error) {
	for s.confirm(texts[0][:known]); len(s.read) < known; s.confirm(texts[0][:known]) {
		if err := s.forward(); err != nil {
			return nil, err
		}
	}
	ends := make([]uint8, 0, stage.HeadRows)
	for i, text := range texts[:min(len(texts), stage.HeadRows)] {
		if hasRoom := len(text)-known <= s.builder.Free(); i > 0 && (!s.branches || !hasRoom) {
			break
		} else if !hasRoom {
			s.builder.Prune(tree.Trunk)
		}
		end, err := s.add(text[known:])
		if err != nil {
			return nil, err
		}
		ends = append(ends, end)
	}
	if err := s.forward(); err != nil {
		return nil, err
	}
	return s.offer(ends)
}

// add puts the guesses of a path that the tree lacks into it, and returns the slot of the last.
func (s *Session) add(path []int32) (end uint8, err error) {
	end = tree.Trunk
	for _, token := range path {
		if slot, ok := s.builder.Find(end, token); ok {
			end = slot
			continue
		}
		if s.builder.Rows() == stage.DecodeTokens {
			if err := s.forward(); err != nil {
				return 0, err
			}
		}
		if !s.branches {
			s.builder.Prune(end)
		}
		end = s.builder.Guess(end, token)
	}
	return end, nil
}

// offer returns the likeliest tokens after some guesses, or after the trunk.
func (s *Session) offer(ends []uint8) ([][]sample.Rival, error) {
	s.states, s.lists = s.states[:0], xslices.Resize(s.lists, len(ends))
	for _, end := range ends {
		if end == tree.Trunk {
			s.states = append(s.states, s.last...)
		} else {
			s.states = append(s.states, s.guessed[end]...)
		}
	}
	logits, err := s.head.Logits(s.states)
	if err != nil {
		return nil, err
	}
	for i := range ends {
		s.lists[i] = s.sampler.AppendLikeliest(s.lists[i][:0], logits[i*s.model.config.Vocab:][:s.model.vocab], candidates)
	}
	return s.lists, nil
}

// TokenTime implements speculate.Model. It is bounded, since a model that seemed too slow would never be timed again.
func (s *Session) TokenTime() time.Duration {
	usual, least := s.model.stage.TokenTime()
	return min(usual, 2*least)
}
