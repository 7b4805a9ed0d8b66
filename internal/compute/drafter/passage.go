package drafter

import (
	"errors"
	"math"
	"slices"

	"github.com/gimbal/gimbal/internal/compute/kernel"
)

// teacherTokens is how many of the model's likeliest tokens are kept at each position.
const teacherTokens = 16

type likeliest struct {
	tokens [teacherTokens]int32
	odds   [teacherTokens]float32
}

// A Passage is text that the model wrote, with its state after each token. It is for one goroutine.
type Passage struct {
	model Model
	// text ends with the token of the last state.
	text      []int32
	states    []int8
	steps     []float32 // of each state
	likeliest []likeliest
	// isAnswer says that it is like what will be guessed.
	isAnswer bool

	spare []float32
}

// NewPassage begins an answer, or other text.
func (m Model) NewPassage(isAnswer bool) *Passage { return &Passage{model: m, isAnswer: isAnswer} }

// Len counts the states.
func (p *Passage) Len() int { return len(p.steps) }

// Add takes the state after a text, and the logits that it gives. Each text is the one before and another token.
func (p *Passage) Add(text []int32, state, logits []float32) error {
	tier := p.model.Ends.Pool().Tier()
	p.spare = append(p.spare[:0], state...)
	if err := p.model.Ends.HeadInputs(p.spare); err != nil {
		return err
	}
	if !isFinite(tier, p.spare) || !isFinite(tier, logits) {
		return errors.New("a state is not finite")
	}
	step := max(tier.Peak(p.spare), epsilon) / math.MaxInt8
	for _, v := range p.spare {
		p.states = append(p.states, int8(math.Round(float64(v/step))))
	}
	top := best{limit: teacherTokens}
	top.offerAll(logits)
	peak := top.kept[0].Logprob
	sum := sumOfWeights(tier, logits, peak)
	var l likeliest
	for k, c := range top.kept {
		l.tokens[k], l.odds[k] = c.ID, exp(c.Logprob-peak)/sum
	}
	p.text, p.steps, p.likeliest = append(p.text, text[len(p.text):]...), append(p.steps, step), append(p.likeliest, l)
	return nil
}

// sumOfWeights is a softmax's. It goes a piece at a time, since a round holds too many passages for each to have room for all the logits.
func sumOfWeights(tier kernel.Tier, logits []float32, peak float32) (sum float32) {
	var weights [64 * kernel.Lanes]float32
	for piece := range slices.Chunk(logits, len(weights)) {
		top, part := tier.SoftmaxPeak(weights[:], copy(weights[:], piece))
		sum += part * exp(top-peak)
	}
	return sum
}

// trim lets go of what only Add needs.
func (p *Passage) trim() {
	p.spare, p.states, p.likeliest = nil, slices.Clone(p.states), slices.Clone(p.likeliest)
}

// textOf returns the text that led to state i.
func (p *Passage) textOf(i int) []int32 { return p.text[:len(p.text)-p.Len()+i+1] }

// tokenOf returns the last token of that text.
func (p *Passage) tokenOf(i int) int32 { return p.text[len(p.text)-p.Len()+i] }

// state writes what the model's head read at position i.
func (p *Passage) state(i int, dst []float32) {
	step := p.steps[i]
	for j, v := range p.states[i*len(dst):][:len(dst)] {
		dst[j] = float32(v) * step
	}
}
