package methods

import (
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/simnet/attack/attacker"
	"github.com/gimbal/gimbal/simnet/attack/backprop"
)

// A standIn is the attacker's own entry, before the stages that it holds. It is an attacker.Model.
type standIn struct {
	attacker.Pipeline
	words *vocabulary
}

// newStandIn makes an untrained entry with an untied head. It works in the basis of the
// first held stage, and the caller closes its Engine. With nothing held, it is a whole model.
func newStandIn(lab *attacker.Lab, held attacker.Pipeline, text []int32, layers int) (*standIn, error) {
	s, c := &standIn{words: newVocabulary(lab.Config.Vocab, text)}, lab.Config
	c.Vocab, c.TiedHead = len(s.words.counts), false
	entry, err := backprop.NewStage(c, model.Range{End: layers}, lab.Pool, backprop.Untrained(lab.Rand))
	if err != nil {
		return nil, err
	}
	s.Pipeline = backprop.Alone(entry)
	if len(held.Shards) > 0 {
		s.Pipeline = attacker.CloseRing(append(s.Shards, held.Shards...), append(s.Bridges, held.Bridges...))
	}
	return s, nil
}

func (s *standIn) entry() *attacker.Shard { return s.Shards[0] }

func (s *standIn) inputs(tokens []int32) []int32 {
	return s.words.batch(backprop.Batch{Tokens: tokens, Lengths: []int{len(tokens)}}).Tokens
}

// Predict implements attacker.Model.
func (s *standIn) Predict(tokens []int32, each func(position int, logits []float32)) error {
	wide := make([]float32, len(s.words.rows))
	return s.Pipeline.Predict(s.inputs(tokens), func(position int, logits []float32) {
		s.words.widen(wide, logits)
		each(position, wide)
	})
}

// withTrueHead is a control: a stand-in's embedding and layers, and the head that the attacker lacks.
type withTrueHead struct {
	standIn
	head *attacker.Shard
}

// Predict implements attacker.Model.
func (w withTrueHead) Predict(tokens []int32, each func(position int, logits []float32)) error {
	x, err := w.Forward(w.inputs(tokens))
	if err != nil {
		return err
	}
	return w.head.Logits(x, each)
}
