package engine

import (
	"errors"
	"fmt"
	"slices"

	"github.com/gimbal/gimbal/internal/model"
)

// A Runner is an engine with a shard open. Stage is the one in Go, and its methods state the rules.
type Runner interface {
	NewCache() Cache
	// Charge is how much of the room for caches a session of so many tokens takes, in tokens' worth.
	Charge(tokens int) int
	Forward(batch []Span, x []float32) error
	Branches() bool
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
	// Expect comes before a session's first span. It says how long the prompt is, so that a cache which forgets can keep a way back to near its end.
	// It empties a cache whose tokens have the wrong RoPE for such a text. Without it, the first span is taken for the prompt.
	Expect(prompt int)
	// Gaps lists the positions that it cannot roll back to, since a window or a recurrent layer has let go of what they need.
	// None is 0, or within RollbackTokens of the furthest that it has been.
	Gaps() []model.Range
	// Free empties the cache and lets go of its memory.
	Free()
}

// MaxGaps is more than a cache ever has.
const MaxGaps = 8

// Resumable returns the highest position, up to a given one, that lies in none of the gaps.
func Resumable(position int, gaps []model.Range) int {
	for position > 0 {
		at := slices.IndexFunc(gaps, func(gap model.Range) bool { return gap.Contains(position) })
		if at < 0 {
			return position
		}
		position = max(gaps[at].First, 1) - 1
	}
	return 0
}

// CheckPosition says why a cache cannot go on from a position.
func CheckPosition(cache Cache, position int) error {
	held := cache.Len()
	if position > 0 && position < held && Resumable(position, cache.Gaps()) != position {
		return fmt.Errorf("a cache of %d tokens has let go of what position %d needs: send the tokens from the start", held, position)
	}
	return checkPosition(position, held)
}

// Span is a run of one session's tokens.
type Span struct {
	Cache Cache
	// Position is that of the first token. It is at most Cache.Len(), and in no gap; a lower one rolls the cache back.
	Position, Count int
	// Guesses, unless nil, gives each token a position of its own. Position is then where their Reach begins.
	Guesses *Guesses
	// Unread is how many of the first tokens only fill the cache. Their rows may be left unfinished.
	Unread int
}

// end is the cache's length after the span.
func (s Span) end() int {
	if s.Guesses != nil {
		return Reach(s.Guesses.Rows).End
	}
	return s.Position + s.Count
}

// CheckBatch says why Forward must refuse a batch. owns recognises the runner's caches.
func CheckBatch(c model.Config, batch []Span, x []float32, owns func(Cache) bool) error {
	tokens := 0
	for i, span := range batch {
		if !owns(span.Cache) {
			return errors.New("a span needs a cache from this stage's NewCache")
		}
		if err := CheckPosition(span.Cache, span.Position); err != nil {
			return err
		}
		if span.Count < 0 || span.Count > c.Context || span.end() > c.Context {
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
