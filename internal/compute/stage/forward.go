package stage

import (
	"fmt"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/compute/tree"
)

// Branch lets the slot hold rival guesses, and reports whether it now can. Otherwise its guesses must form one chain.
// They take memory, which they get only while half of the stage's is free, and never in a borrowed slot, whose room may be gone.
func (t *Slot) Branch() bool {
	s := t.stage
	s.mu.Lock()
	defer s.mu.Unlock()
	if t.guesses == nil && t.giveWay == nil && s.engine.Branches() && s.reserved+engine.GuessTokens <= s.room/2 {
		t.guesses, t.charge, s.reserved = new(engine.Guesses), t.charge+engine.GuessTokens, s.reserved+engine.GuessTokens
		s.evict()
	}
	return t.guesses != nil
}

// Plan takes the frame that Run will compute, whose growth must last until then, or says why the slot cannot take it.
func (t *Slot) Plan(position, tokens int, growth tree.Growth) error {
	rows, err := t.shape.Grow(position, tokens, growth)
	if err != nil {
		return err
	}
	span, end := engine.Span{Cache: t.cache, Position: position, Count: tokens}, position+tokens
	switch {
	case growth.IsZero():
	case tokens < 1 || tokens > DecodeTokens || t.guesses == nil && rows[tokens-1].Turn > 0:
		return tree.ErrMisfit
	case t.guesses == nil: // A chain's earlier guesses are in place already.
		span.Position, end = rows[0].Position, rows[0].Position+tokens
	default:
		reach := engine.Reach(rows)
		t.guesses.Rows, span.Guesses, span.Position, end = rows, t.guesses, reach.First, reach.End
	}
	if span.Position < 0 || span.Position > t.cache.Len() || tokens < 1 || end > t.tokens {
		return fmt.Errorf("%d tokens at position %d do not follow the %d cached, within the %d reserved", tokens, position, t.cache.Len(), t.tokens)
	}
	t.planned, t.position, t.growth = span, position, growth
	return engine.CheckPosition(t.cache, span.Position)
}

// WantLast says that only so many of the planned frame's last states will be read, which spares work on the others.
func (t *Slot) WantLast(last int) { t.planned.Unread = t.planned.Count - last }

// Run takes the states of the planned frame through the layers in place, together with whatever other sessions are waiting.
func (t *Slot) Run(x []float32) error {
	s := t.stage
	t.job.span, t.job.x = t.planned, x
	if decoding := t.planned.Count <= DecodeTokens; decoding != t.decoding {
		s.mu.Lock()
		t.setDecoding(decoding)
		s.mu.Unlock()
	}
	t.job.prefill = !t.decoding
	t.known = min(t.known, t.planned.Position)
	if err := s.run(&t.job); err != nil {
		return err
	}
	t.known = t.position + t.planned.Count - len(t.growth.Slots)
	t.outputs.write(t.position, t.growth, x)
	return nil
}

// Forward plans and runs a frame of known tokens.
func (t *Slot) Forward(position int, x []float32) error {
	if err := t.Plan(position, len(x)/t.stage.width, tree.Growth{}); err != nil {
		return err
	}
	return t.Run(x)
}

// Embed returns the tokens' embeddings, which last until the slot's next Embed. Only the entry has them.
func (t *Slot) Embed(tokens []int32) ([]float32, error) {
	x := t.embedded.Rows(len(tokens), t.stage.width)
	return x, t.stage.engine.Embed(tokens, x)
}
