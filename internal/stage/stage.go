// Package stage shares one shard between sessions: it batches their tokens, and keeps their caches within a budget.
package stage

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gimbal/gimbal/internal/engine"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/wire"
	"github.com/gimbal/gimbal/routing"
)

const (
	// MaxSessions bounds the sessions that a stage holds at once, for all entries together.
	MaxSessions = 64
	// A batch takes waiting work up to this many tokens, so one prefill cannot hold up the others for long.
	batchTokens = 160
)

// A Stage is safe for concurrent use.
type Stage struct {
	engine  engine.Runner
	number  int
	width   int
	vocab   int
	threads int
	// turn is held by the goroutine that is running a batch, for itself and for whoever waits.
	turn    chan struct{}
	scratch []float32
	logits  []float32
	seconds atomic.Uint64 // of one token alone, smoothed, as float64 bits

	mu       sync.Mutex
	waiting  []*job
	sessions int
	room     int // cache tokens
	reserved int
}

// New takes over an engine, even if it fails, and measures its speed. room is how many tokens its caches may hold.
func New(inner engine.Runner, c model.Config, number, threads, room int) (*Stage, error) {
	s := &Stage{engine: inner, number: number, width: c.Width, vocab: c.Vocab, threads: threads, turn: make(chan struct{}, 1), room: room}
	if err := s.measure(); err != nil {
		inner.Close()
		return nil, err
	}
	return s, nil
}

// Close frees the weights.
func (s *Stage) Close() { s.engine.Close() }

func (s *Stage) measure() error {
	const runs = 4
	cache := s.engine.NewCache()
	defer cache.Free()
	best := math.Inf(1)
	for range runs {
		began := time.Now()
		if err := s.engine.Forward([]engine.Span{{Cache: cache, Count: 1}}, slices.Repeat([]float32{1}, s.width)); err != nil {
			return err
		}
		best = min(best, time.Since(began).Seconds())
	}
	s.seconds.Store(math.Float64bits(max(best, 1e-6)))
	return nil
}

// Capacity is what the stage can take on now.
func (s *Stage) Capacity() routing.Capacity {
	s.mu.Lock()
	defer s.mu.Unlock()
	return routing.Capacity{
		Stage: s.number, Speed: 1 / math.Float64frombits(s.seconds.Load()), Threads: s.threads,
		FreeSessions: MaxSessions - s.sessions, MaxSessions: MaxSessions, FreeTokens: s.room - s.reserved,
	}
}

// A Slot is one session's cache. One goroutine uses it.
type Slot struct {
	stage  *Stage
	cache  engine.Cache
	tokens int
}

// Reserve sets aside room for a session of so many tokens, so that it cannot run out in mid-answer.
func (s *Stage) Reserve(tokens int) (*Slot, error) {
	slot := &Slot{stage: s, tokens: tokens}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case slot.pages() > s.room:
		return nil, wire.Refuse(wire.Invalid, "a holder of stage %d has memory for %d tokens, and the prompt and answer need %d; shorten one, or raise its --memory", s.number, s.room, tokens)
	case s.sessions == MaxSessions || s.reserved+slot.pages() > s.room:
		return nil, wire.RefuseBusy(time.Second, "stage %d is full", s.number)
	}
	s.sessions++
	s.reserved += slot.pages()
	slot.cache = s.engine.NewCache()
	return slot, nil
}

func (t *Slot) pages() int {
	return (t.tokens + engine.PageTokens - 1) / engine.PageTokens * engine.PageTokens
}

// Release frees the slot. Call it once.
func (t *Slot) Release() {
	t.cache.Free()
	t.stage.mu.Lock()
	defer t.stage.mu.Unlock()
	t.stage.sessions--
	t.stage.reserved -= t.pages()
}

// Fits says why the slot cannot take so many tokens at that position, or nil if it can.
func (t *Slot) Fits(position, tokens int) error {
	if position < 0 || position > t.cache.Len() || tokens < 1 || position+tokens > t.tokens {
		return fmt.Errorf("%d tokens at position %d do not follow the %d cached, within the %d reserved", tokens, position, t.cache.Len(), t.tokens)
	}
	return nil
}

// Forward runs the layers over x in place, together with whatever other sessions are waiting.
func (t *Slot) Forward(position int, x []float32) error {
	span := engine.Span{Cache: t.cache, Position: position, Count: len(x) / t.stage.width}
	if err := t.Fits(position, span.Count); err != nil {
		return err
	}
	return t.stage.run(&job{span: span, x: x})
}

// Embed returns the tokens' embeddings. Only the entry has them.
func (s *Stage) Embed(tokens []int32) ([]float32, error) {
	x := make([]float32, len(tokens)*s.width)
	return x, s.engine.Embed(tokens, x)
}

// Logits applies the head to one state. Only the entry has it.
func (s *Stage) Logits(state, logits []float32) error {
	if len(state) != s.width || len(logits) != s.vocab {
		return errors.New("the head takes one state and gives one row")
	}
	return s.run(&job{span: engine.Span{Count: 1}, x: state, logits: logits})
}
