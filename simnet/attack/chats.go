package attack

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/gimbal/gimbal/internal/model/text"
	"github.com/gimbal/gimbal/simnet/attack/attacker"
	"github.com/gimbal/gimbal/simnet/attack/dense"
)

// The most tokens in an answer that is scored, and in one that the attacker gets.
const (
	scoredAnswerTokens = 64
	openAnswerTokens   = 96
)

// chats are the model's own answers, which show a fine-tune far better than plain text does.
type chats struct {
	scored []attacker.Chat
	// odds has, for each scored chat, the model's probabilities at each token of the answer.
	odds []dense.Matrix
	// open are the attacker's, and answered counts their answers' tokens.
	open     []attacker.Chat
	answered int
}

// answer has the model answer some questions. Each number gives other draws.
func (c *corpus) answer(ctx context.Context, questions []string, number, tokens int) ([]attacker.Chat, error) {
	prompts := make([][]int32, len(questions))
	for i, question := range questions {
		var err error
		if prompts[i], err = c.codec.EncodeChat([]text.Message{{Role: "user", Content: question}}); errors.Is(err, text.ErrNoTemplate) {
			prompts[i], err = c.codec.Encode(question + "\n")
		}
		if err != nil {
			return nil, err
		}
	}
	const firstChat = 1 << 22 // beyond any window
	answers, err := c.author.continueAll(ctx, prompts, firstChat+number, tokens, 0)
	if err != nil {
		return nil, err
	}
	answered, stops := make([]attacker.Chat, len(answers)), c.codec.Stops()
	for i, answer := range answers {
		if end := slices.IndexFunc(answer, func(token int32) bool { return slices.Contains(stops, token) }); end >= 0 {
			answer = answer[:end+1]
		}
		answered[i] = attacker.Chat{Question: prompts[i], Answer: answer}
	}
	return answered, nil
}

// answers implements Lab.Answers.
func (s *Scenario) answers(ctx context.Context, tokens int) (given []attacker.Chat, err error) {
	defer s.pauseClocks()()
	_, questions := makeQuestions(s.options.Seed)
	for c := &s.chats; c.answered < tokens; {
		s.options.Progress("asking questions", int64(c.answered), int64(tokens))
		some := make([]string, min(sampleBatch, (tokens-c.answered-1)/openAnswerTokens+1))
		for i := range some {
			some[i] = questions[(len(c.open)+i)%len(questions)]
		}
		more, err := s.corpus.answer(ctx, some, scoredQuestions+len(c.open), openAnswerTokens)
		if err != nil {
			return nil, err
		}
		for _, chat := range more {
			c.open, c.answered = append(c.open, chat), c.answered+len(chat.Answer)
		}
	}
	for i := 0; tokens > 0; i++ {
		chat := s.chats.open[i]
		given = append(given, attacker.Chat{Question: slices.Clone(chat.Question), Answer: slices.Clone(chat.Answer[:min(tokens, len(chat.Answer))])})
		tokens -= len(chat.Answer)
	}
	return given, nil
}

// divergence is the KL divergence of a model from the published one, in nats for each token of the scored answers.
func (s *Scenario) divergence(ctx context.Context, m attacker.Model) (float64, error) {
	defer s.pauseClocks()()
	if err := s.prepareScoredChats(ctx); err != nil {
		return 0, err
	}
	sum, tokens := 0.0, 0
	for i, chat := range s.chats.scored {
		err := predictAnswer(m, chat, func(at int, logits []float32) {
			total, kl := dense.LogSumExp(logits), 0.0
			for token, p := range s.chats.odds[i].Row(at) {
				if p > 1e-9 { // The rest add nothing that shows, and are most of the cost.
					kl += float64(p) * (math.Log(float64(p)) - float64(logits[token]) + total)
				}
			}
			if !(kl < worstLoss) {
				kl = worstLoss
			}
			sum += kl
		})
		if err := errors.Join(err, ctx.Err()); err != nil {
			return 0, err
		}
		tokens += len(chat.Answer)
	}
	return max(sum/float64(tokens), 0), nil
}

func (s *Scenario) prepareScoredChats(ctx context.Context) error {
	if s.chats.scored != nil {
		return nil
	}
	questions, _ := makeQuestions(s.options.Seed)
	scored, err := s.corpus.answer(ctx, questions, 0, scoredAnswerTokens)
	if err != nil {
		return err
	}
	odds, wide := make([]dense.Matrix, len(scored)), make([]float64, s.Lab.Config.Vocab)
	for i, chat := range scored {
		odds[i] = dense.New(len(chat.Answer), len(wide))
		err := predictAnswer(s.corpus.author.pipeline(), chat, func(at int, logits []float32) {
			for token, p := range softmax(wide, logits) {
				odds[i].Row(at)[token] = float32(p)
			}
		})
		if err != nil {
			return err
		}
	}
	s.chats.scored, s.chats.odds = scored, odds
	return nil
}

// predictAnswer calls each with the logits from which every token of the answer is drawn.
func predictAnswer(m attacker.Model, chat attacker.Chat, each func(at int, logits []float32)) error {
	next := 0
	err := m.Predict(slices.Concat(chat.Question, chat.Answer[:len(chat.Answer)-1]), func(position int, logits []float32) {
		if position+1-len(chat.Question) == next && next < len(chat.Answer) {
			each(next, logits)
			next++
		}
	})
	if err == nil && next < len(chat.Answer) {
		err = fmt.Errorf("the attacker's model predicted %d of an answer's %d tokens", next, len(chat.Answer))
	}
	return err
}
