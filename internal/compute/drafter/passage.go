package drafter

import (
	"errors"
	"math"
	"slices"

	"github.com/gimbal/gimbal/internal/base/xslices"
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
	p.spare = xslices.Resize(p.spare, padded(len(logits)))
	sum, top := tier.Softmax(p.spare, copy(p.spare, logits)), best{limit: teacherTokens}
	top.offerAll(logits)
	var l likeliest
	for k, c := range top.kept {
		l.tokens[k], l.odds[k] = c.ID, p.spare[c.ID]/sum
	}
	p.text, p.steps, p.likeliest = append(p.text, text[len(p.text):]...), append(p.steps, step), append(p.likeliest, l)
	return nil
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
