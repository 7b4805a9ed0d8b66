package faults

import (
	"context"
	"math/rand/v2"
	"slices"

	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/test/testmodel"
)

const (
	questionCount = 32
	promptTokens  = 12
	answerTokens  = 32
	// A question is used only if the likeliest token always leads by this much, which is far above f32's rounding.
	minLead = 1e-3
)

// A question has a known greedy answer.
type question struct{ prompt, answer []int32 }

// newQuestions answers random prompts with the tiny model in one piece.
func newQuestions(ctx context.Context, dir string, random *rand.Rand) ([]question, error) {
	c := testmodel.Config()
	reference, err := swarm.OpenWhole(ctx, dir, model.F32, engine.NewPool(1), nil)
	if err != nil {
		return nil, err
	}
	defer reference.Close()
	var questions []question
	for len(questions) < questionCount && ctx.Err() == nil {
		prompt := make([]int32, promptTokens)
		for i := range prompt {
			prompt[i] = random.Int32N(int32(c.Vocab))
		}
		answer, err := greedy(reference, c, prompt)
		if err != nil {
			return nil, err
		}
		if len(answer) == answerTokens {
			questions = append(questions, question{prompt, answer})
		}
	}
	return questions, ctx.Err()
}

// greedy stops short at a near tie.
func greedy(m *engine.Stage, c model.Config, fresh []int32) (answer []int32, err error) {
	cache, logits := m.NewCache(), make([]float32, c.Vocab)
	defer cache.Free()
	for len(answer) < answerTokens {
		x := make([]float32, len(fresh)*c.Width)
		if err := m.Embed(fresh, x); err != nil {
			return nil, err
		}
		if err := m.Forward([]engine.Span{{Cache: cache, Position: cache.Len(), Count: len(fresh)}}, x); err != nil {
			return nil, err
		}
		if err := m.Logits(x[len(x)-c.Width:], logits); err != nil {
			return nil, err
		}
		ranked := slices.Sorted(slices.Values(logits))
		if ranked[c.Vocab-1]-ranked[c.Vocab-2] < minLead {
			break
		}
		fresh = []int32{int32(slices.Index(logits, ranked[c.Vocab-1]))}
		answer = append(answer, fresh...)
	}
	return answer, nil
}
