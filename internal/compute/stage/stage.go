// Package stage shares one shard between sessions: it batches their tokens, and keeps their caches within a budget.
package stage

import (
	"slices"
	"sync"
	"time"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/model"
)

// MaxSessions bounds the caches that a stage holds at once, for all entries together.
const MaxSessions = 64

// A Stage is safe for concurrent use.
type Stage struct {
	engine engine.Runner
	number int
	width  int
	vocab  int

	outputs outputFormat

	// turn is held by the goroutine that is running a batch, for itself and for whoever waits. It guards batch.
	turn    chan struct{}
	batch   batch
	changed backoff.Nudge // the queue

	mu       sync.Mutex
	queue    queue
	sessions int
	room     int // cache tokens
	reserved int
	// memory is room, unless a GPU's caches are smaller than the limit allows. SetAside has taken so much of the rest.
	memory, spareTaken int
	kept               []*kept // oldest first
	borrowed           []*Slot
}

// New takes over an engine, even if it fails, and measures its speed. room is how many tokens its caches may hold.
func New(inner engine.Runner, c model.Config, number, room int) (*Stage, error) {
	s := NewUnmeasured(inner, c, number, room)
	if err := s.Measure(); err != nil {
		inner.Close()
		return nil, err
	}
	return s, nil
}

// NewUnmeasured is New for an engine that cannot run yet. Its speed is zero, and it should get no session, until Measure succeeds.
func NewUnmeasured(inner engine.Runner, c model.Config, number, room int) *Stage {
	return &Stage{
		engine: inner, number: number, width: c.Width, vocab: c.Vocab, room: room, memory: room,
		turn: make(chan struct{}, 1), changed: backoff.NewNudge(),
	}
}

// Close frees the weights and the caches that were kept.
func (s *Stage) Close() {
	s.mu.Lock()
	for len(s.kept) > 0 {
		s.take(0).Free()
	}
	s.mu.Unlock()
	s.engine.Close()
}

// Measure times a few tokens.
func (s *Stage) Measure() error {
	const runs = 4
	cache := s.engine.NewCache()
	defer cache.Free()
	times := make([]time.Duration, runs)
	for i := range times {
		began := time.Now()
		if err := s.engine.Forward([]engine.Span{{Cache: cache, Count: 1}}, slices.Repeat([]float32{1}, s.width)); err != nil {
			return err
		}
		times[i] = time.Since(began)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.queue.timings = newTimings(slices.Min(times))
	return nil
}

// Engine is for training, which shares only the weights with the sessions.
func (s *Stage) Engine() engine.Runner { return s.engine }

// An Adapter is a tuned version's, on this stage's engine.
type Adapter struct{ newCache func() engine.Cache }

// NewAdapter takes values as engine.SplitAdapter describes. Its memory is freed once nothing refers to it.
func (s *Stage) NewAdapter(rank int, values []float32) (*Adapter, error) {
	newCache, err := s.engine.Adapt(rank, values)
	if err != nil {
		return nil, err
	}
	return &Adapter{newCache}, nil
}

// Room is how many tokens the caches may hold together.
func (s *Stage) Room() int { return s.room }

// Memory is how many tokens' worth the caches and SetAside may take together.
func (s *Stage) Memory() int { return s.memory }

// LimitRoom lowers Room and not Memory, for an engine whose caches have a fixed size. It comes before any session.
func (s *Stage) LimitRoom(tokens int) { s.room = min(s.room, tokens) }

// Capacity is what a stage can take on now.
type Capacity struct {
	// Speed is the measured tokens a second of one session.
	Speed                    float64
	FreeSessions, FreeTokens int
}

// Capacity counts kept caches and borrowed slots as free, since they give way to sessions.
func (s *Stage) Capacity() Capacity {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := Capacity{FreeSessions: MaxSessions - s.sessions, FreeTokens: s.room - s.reserved}
	for _, slot := range s.borrowed {
		c.FreeSessions, c.FreeTokens = c.FreeSessions+1, c.FreeTokens+slot.charge
	}
	if token := s.queue.timings.token; token > 0 {
		c.Speed = 1 / token.Seconds()
	}
	return c
}

// TokenTime is how long one token usually takes alone, in the layers and the head, and the least that it has taken in the layers.
func (s *Stage) TokenTime() (usual, least time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.queue.timings.token + s.queue.timings.head, s.queue.timings.fastest
}
