package engine

import (
	"errors"
	"fmt"

	"github.com/gimbal/gimbal/internal/model"
)

// A Runner is an engine with a shard open. Stage is the one in Go, and its methods state the rules.
type Runner interface {
	NewCache() Cache
	Forward(batch []Span, x []float32) error
	Embed(tokens []int32, x []float32) error
	Logits(x, logits []float32) error
	Close()

	// Adapt returns what makes the caches of sessions that run with an adapter, whose values are as SplitAdapter describes.
	Adapt(rank int, values []float32) (newCache func() Cache, err error)
	// CannotLearn says why the engine cannot train this stage, and is nil if it can.
	CannotLearn() error
	NewTuner(rank int, values, sums []float32) (Learner, error)
	DropTransposes()
}

// Adapt is NewAdapter for a Runner.
func (s *Stage) Adapt(rank int, values []float32) (func() Cache, error) {
	adapter, err := s.NewAdapter(rank, values)
	return adapter.NewCache, err
}

// CannotLearn is nil: the Go engine trains whatever can be trained.
func (s *Stage) CannotLearn() error { return nil }

// A Cache holds one session's keys and values for one stage. Its methods are safe to call at any time.
type Cache interface {
	// Len returns the number of tokens held.
	Len() int
	// Free empties the cache and lets go of its memory.
	Free()
}

// Span is a run of one session's tokens.
type Span struct {
	Cache Cache
	// Position is that of the first token. It is at most Cache.Len(); a lower one rolls the cache back.
	Position, Count int
}

// CheckBatch says why Forward must refuse a batch. owns recognises the runner's caches.
func CheckBatch(c model.Config, batch []Span, x []float32, owns func(Cache) bool) error {
	tokens := 0
	for i, span := range batch {
		if !owns(span.Cache) {
			return errors.New("a span needs a cache from this stage's NewCache")
		}
		if err := checkPosition(span.Position, span.Cache.Len()); err != nil {
			return err
		}
		if span.Count < 0 || span.Count > c.Context-span.Position {
			return fmt.Errorf("%d tokens from position %d do not fit the model's context of %d", span.Count, span.Position, c.Context)
		}
		for _, earlier := range batch[:i] {
			if earlier.Cache == span.Cache {
				return errors.New("a cache appears twice in one batch: join its spans, or send them in turn")
			}
		}
		tokens += span.Count
	}
	return checkSize("hidden states", x, tokens, c.Width)
}

// CheckLogits says why Logits must refuse its arguments.
func CheckLogits(c model.Config, x, logits []float32) error {
	rows := len(x) / c.Width
	return errors.Join(checkSize("hidden states", x, rows, c.Width), checkSize("logits", logits, rows, c.Vocab))
}
