package train

import (
	"errors"
	"fmt"
	"slices"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/model"
)

// A Sequence is an example as the ring takes it.
type Sequence struct {
	Tokens []int32 `json:"tokens"`
	// Targets has the token that should follow each, or -1 where the loss is not taken.
	Targets []int32 `json:"targets"`
}

// NewSequence takes an example, and says of each of its tokens whether it is to be learnt.
func NewSequence(tokens []int32, learn []bool) Sequence {
	s := Sequence{Tokens: tokens[:len(tokens)-1], Targets: slices.Clone(tokens[1:])}
	for i, wanted := range learn[1:] {
		if !wanted {
			s.Targets[i] = engine.NoTarget
		}
	}
	return s
}

// A Minibatch is the examples of one step. It goes no further than the entry.
type Minibatch struct {
	Sequences []Sequence `json:"sequences"`
	// Rate is the learning rate, or 0 to measure the loss alone.
	Rate float64 `json:"rate"`
}

// Tokens counts the tokens of all the sequences.
func (m Minibatch) Tokens() (n int) {
	for _, s := range m.Sequences {
		n += len(s.Tokens)
	}
	return n
}

// Targets counts the tokens that the loss is taken on.
func (m Minibatch) Targets() (n int) {
	for _, s := range m.Sequences {
		for _, target := range s.Targets {
			if target != engine.NoTarget {
				n++
			}
		}
	}
	return n
}

// Price is how many tokens the minibatch is charged as: one for each way round.
func (m Minibatch) Price() int {
	if m.Rate > 0 {
		return 2 * m.Tokens()
	}
	return m.Tokens()
}

// Validate says why the model cannot take the minibatch.
func (m Minibatch) Validate(c model.Config, settings Settings) error {
	outside := func(ids []int32, least int32) bool {
		return slices.ContainsFunc(ids, func(id int32) bool { return id < least || int(id) >= c.Vocab })
	}
	for _, s := range m.Sequences {
		if len(s.Targets) != len(s.Tokens) || outside(s.Tokens, 0) || outside(s.Targets, engine.NoTarget) {
			return fmt.Errorf("an example needs a target for each token, all within the vocabulary of %d", c.Vocab)
		}
	}
	if !(m.Rate >= 0 && m.Rate <= 1) {
		return errors.New("the learning rate is from 0 to 1")
	}
	if m.Targets() == 0 {
		return errors.New("a step has no token to learn")
	}
	plan, _ := m.Pack(1)
	return plan.validate(settings)
}

// Pack groups the sequences, in order, into enough batches to keep so many stages busy. Each batch is returned as one sequence.
func (m Minibatch) Pack(stages int) (plan Plan, batches []Sequence) {
	plan.Learn = m.Rate > 0
	size := min(max(m.Tokens()/(stages+1), minBatchTokens), maxBatchTokens)
	for _, s := range m.Sequences {
		last := len(batches) - 1
		if last < 0 || len(batches[last].Tokens)+len(s.Tokens) > size {
			plan.Batches, batches, last = append(plan.Batches, nil), append(batches, Sequence{}), last+1
		}
		b := &batches[last]
		plan.Batches[last], b.Tokens, b.Targets = append(plan.Batches[last], len(s.Tokens)), append(b.Tokens, s.Tokens...), append(b.Targets, s.Targets...)
	}
	return plan, batches
}
