package learn

import (
	"math"
	"slices"

	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/simnet/internal/attack"
	"github.com/gimbal/gimbal/simnet/internal/train"
)

// The stand-in's first two rows are for no word.
const (
	// opening replaces the first token of every sequence, whose state a real model makes far longer than the others.
	opening = iota
	unseen
	firstWord
)

// A vocabulary numbers the tokens of the attacker's text. It can learn nothing about the others, and they are most of the cost.
type vocabulary struct {
	rows   []int32 // by token
	counts []int   // by row
	// novelty is the chance that the next token is a new one: the share of the text that was seen once (Good and Turing).
	novelty float64
}

func newVocabulary(size int, text []int32) *vocabulary {
	v := &vocabulary{rows: slices.Repeat([]int32{unseen}, size), counts: make([]int, firstWord)}
	for _, token := range text {
		if v.rows[token] == unseen {
			v.rows[token], v.counts = int32(len(v.counts)), append(v.counts, 0)
		}
		v.counts[v.rows[token]]++
	}
	once := 1
	for _, n := range v.counts {
		if n == 1 {
			once++
		}
	}
	v.novelty = float64(once) / float64(len(text)+2)
	return v
}

func (v *vocabulary) number(tokens []int32) []int32 {
	rows := make([]int32, len(tokens))
	for i, token := range tokens {
		rows[i] = v.rows[token]
	}
	return rows
}

// batch renumbers a batch of tokens.
func (v *vocabulary) batch(b train.Batch) train.Batch {
	b.Tokens, b.Targets = v.number(b.Tokens), v.number(b.Targets)
	first := 0
	for _, n := range b.Lengths {
		b.Tokens[first], first = opening, first+n
	}
	return b
}

// widen turns the stand-in's logits into ones for every token.
func (v *vocabulary) widen(dst, logits []float32) {
	var sum float64
	most := slices.Max(logits[firstWord:])
	for _, logit := range logits[firstWord:] {
		sum += math.Exp(float64(logit - most))
	}
	others := max(1, len(v.rows)+firstWord-len(v.counts))
	novel := most + float32(math.Log(sum*v.novelty/(1-v.novelty)/float64(others)))
	for token, row := range v.rows {
		if dst[token] = logits[row]; row == unseen {
			dst[token] = novel
		}
	}
}

// A standIn is the attacker's own entry, before the stages that it holds. It is an attack.Model.
type standIn struct {
	attack.Pipeline
	words *vocabulary
}

// newStandIn makes an untrained entry with an untied head. It works in the basis of the
// first held stage, and the caller closes its Engine. With nothing held, it is a whole model.
func newStandIn(lab *attack.Lab, held attack.Pipeline, text []int32, layers int) (*standIn, error) {
	s, c := &standIn{words: newVocabulary(lab.Config.Vocab, text)}, lab.Config
	c.Vocab, c.TiedHead = len(s.words.counts), false
	entry, err := train.NewStage(c, model.Range{End: layers}, lab.Pool, train.Untrained(lab.Rand))
	if err != nil {
		return nil, err
	}
	s.Pipeline = train.Alone(entry)
	if len(held.Copies) > 0 {
		s.Pipeline = attack.CloseRing(append(s.Copies, held.Copies...), append(s.Bridges, held.Bridges...))
	}
	return s, nil
}

func (s *standIn) entry() *attack.Copy { return s.Copies[0] }

func (s *standIn) inputs(tokens []int32) []int32 {
	return s.words.batch(train.Batch{Tokens: tokens, Lengths: []int{len(tokens)}}).Tokens
}

// Predict implements attack.Model.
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
	head *attack.Copy
}

// Predict implements attack.Model.
func (w withTrueHead) Predict(tokens []int32, each func(position int, logits []float32)) error {
	x, err := w.Run(w.inputs(tokens), len(w.Copies))
	if err != nil {
		return err
	}
	return w.head.Logits(x, each)
}
