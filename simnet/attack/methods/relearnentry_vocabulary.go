package methods

import (
	"math"
	"slices"

	"github.com/gimbal/gimbal/simnet/attack/backprop"
	"github.com/gimbal/gimbal/simnet/attack/dense"
)

// The stand-in's first two rows are for no word.
const (
	// openingRow replaces the first token of every sequence, whose state a real model makes far longer than the others.
	openingRow = iota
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
func (v *vocabulary) batch(b backprop.Batch) backprop.Batch {
	b.Tokens, b.Targets = v.number(b.Tokens), v.number(b.Targets)
	first := 0
	for _, n := range b.Lengths {
		b.Tokens[first], first = openingRow, first+n
	}
	return b
}

// widen turns the stand-in's logits into ones for every token.
func (v *vocabulary) widen(dst, logits []float32) {
	others := max(1, len(v.rows)+firstWord-len(v.counts))
	novel := float32(dense.LogSumExp(logits[firstWord:]) + math.Log(v.novelty/(1-v.novelty)/float64(others)))
	for token, row := range v.rows {
		if dst[token] = logits[row]; row == unseen {
			dst[token] = novel
		}
	}
}
