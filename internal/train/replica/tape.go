package replica

import "github.com/gimbal/gimbal/internal/compute/engine"

// A Tape takes one batch at a time through the stage and back. One goroutine uses it.
type Tape struct {
	engine.Recorder
	learner engine.Pretrainer
}

// NewTape returns a tape that adds the gradient of every value to sums, which the caller clears. Tapes that share sums must take turns.
func (r *Replica) NewTape(sums []float32) *Tape {
	return &Tape{r.learner.NewRecorder(Named(r.place, sums)), r.learner}
}

// Embed writes each token's embedding to a row of x. Only the entry has it.
func (t *Tape) Embed(tokens []int32, x []float32) error { return t.learner.Embed(tokens, x) }

// Gather comes before sums are read or cleared, since a GPU keeps what tapes add to them until then.
func (r *Replica) Gather(sums []float32) error { return r.learner.Gather(Named(r.place, sums)) }
