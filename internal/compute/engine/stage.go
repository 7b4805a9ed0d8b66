// Package engine runs one stage of a model on the CPU: its layers, its caches, the ports on either
// side and, in the entry, the embedding and the head.
//
// A token's result does not depend on how tokens are batched or on the number of threads.
package engine

import (
	"errors"
	"fmt"
	"sync"

	"github.com/gimbal/gimbal/internal/base/xslices"
	"github.com/gimbal/gimbal/internal/model"
)

// ErrClosed reports the use of a stage after Close.
var ErrClosed = errors.New("the stage is closed")

// ErrNotEntry reports a call that only the entry can answer.
var ErrNotEntry = errors.New("only the entry stage has the embedding and the head")

// Stage is an open shard. Its methods are safe for concurrent use; calls of Forward take turns.
type Stage struct {
	config model.Config
	layers model.Range // those that it holds, in the whole model
	layout pageLayout
	pages  [pageKinds]*pageStore
	pool   *Pool
	entry  bool
	// products stands in for the blind layers' matrices, and is nil without any.
	products Products

	life    sync.RWMutex // read-locked while weights are in use, and before any other lock
	weights *weights     // nil once closed

	passMu sync.Mutex
	pass   pass
	input  []float32 // a copy of Forward's, if the products can fail

	transposeMu    sync.Mutex
	transposeSpare []float32

	headMu sync.Mutex
	head   struct {
		norm  normaliser
		local localProducts
		mixed []float32
	}
}

// Close waits for calls in progress, and frees the weights.
func (s *Stage) Close() {
	s.life.Lock()
	defer s.life.Unlock()
	if s.weights != nil {
		s.weights.free()
		for _, store := range s.pages {
			store.close()
		}
		s.weights = nil
	}
}

// Forward runs the stage's layers over x in place. The rows of x are the spans' tokens, in order.
// After an error, x and the caches are as they were, except that a cache may be
// rolled back to its span's position. So the same call can be made again.
func (s *Stage) Forward(batch []Span, x []float32) error {
	s.life.RLock()
	defer s.life.RUnlock()
	s.passMu.Lock()
	defer s.passMu.Unlock()
	if s.weights == nil {
		return ErrClosed
	}
	if err := s.check(batch, x); err != nil {
		return err
	}
	if err := pinAll(batch); err != nil {
		return err
	}
	defer unpinAll(batch)
	s.pool.begin()
	defer s.pool.end()
	if s.products != nil {
		s.input = append(s.input[:0], x...)
	}
	err := s.pass.forward(batch, x)
	if err != nil {
		copy(x, s.input)
		for _, span := range batch {
			span.Cache.(*pagedCache).setLength(span.Position)
		}
	}
	return err
}

func (s *Stage) check(batch []Span, x []float32) error {
	return CheckBatch(s.config, batch, x, func(cache Cache) bool {
		paged, ok := cache.(*pagedCache)
		return ok && paged.stage == s
	})
}

func checkPosition(position, held int) error {
	if position < 0 || position > held {
		return fmt.Errorf("position %d does not follow the %d tokens in the cache: send the earlier tokens first", position, held)
	}
	return nil
}

func checkSize(what string, values []float32, rows, width int) error {
	if len(values) != rows*width {
		return fmt.Errorf("%s: got %d values, want %d rows of %d", what, len(values), rows, width)
	}
	return nil
}

// Embed writes each token's embedding to a row of x. Only the entry has it.
func (s *Stage) Embed(tokens []int32, x []float32) error {
	s.life.RLock()
	defer s.life.RUnlock()
	if err := errors.Join(s.checkEntry(x, len(tokens)), s.checkTokens(tokens, 0)); err != nil {
		return err
	}
	embedding := s.weights.matrices[model.Embedding]
	for i, token := range tokens {
		embedding.Row(int(token), x[i*s.config.Width:])
	}
	return nil
}

func (s *Stage) checkTokens(tokens []int32, least int32) error {
	for i, token := range tokens {
		if token < least || int(token) >= s.config.Vocab {
			return fmt.Errorf("the token at index %d is outside the vocabulary of %d", i, s.config.Vocab)
		}
	}
	return nil
}

// Logits applies the final norm and the head to each row of x. Only the entry has them.
func (s *Stage) Logits(x []float32, logits []float32) error {
	s.life.RLock()
	defer s.life.RUnlock()
	s.headMu.Lock()
	defer s.headMu.Unlock()
	width, vocab := s.config.Width, s.config.Vocab
	rows := len(x) / width
	if err := errors.Join(s.checkEntry(x, rows), checkSize("logits", logits, rows, vocab)); err != nil {
		return err
	}
	s.pool.begin()
	defer s.pool.end()
	for first := 0; first < rows; first += passRows {
		end := min(first+passRows, rows)
		s.applyHead(x[first*width:end*width], logits[first*vocab:end*vocab])
	}
	return nil
}

func (s *Stage) applyHead(x, logits []float32) {
	sites := s.weights.head
	s.head.local.multiply(&sites[len(sites)-1], s.headInputs(x), false, logits)
}

func (s *Stage) headInputs(x []float32) []float32 {
	h := &s.head
	x = h.norm.compute(s, x)
	if !s.config.TiedHead {
		return x
	}
	h.mixed = xslices.Resize(h.mixed, len(x))
	h.local.multiply(&s.weights.head[0], x, false, h.mixed)
	return h.mixed
}

func (s *Stage) checkEntry(x []float32, rows int) error {
	if s.weights == nil {
		return ErrClosed
	}
	if !s.entry {
		return ErrNotEntry
	}
	return checkSize("hidden states", x, rows, s.config.Width)
}
