package attacker

import (
	"math"

	"github.com/gimbal/gimbal/simnet/attack/dense"
)

// A Bigram predicts a token from the one before it, by counting pairs in some text. It is a Model.
type Bigram struct {
	// alone has the log of each token's probability after a token that was never seen.
	alone []float32
	pairs map[int32]map[int32]float64
}

// NewBigram smooths the counts as Kneser and Ney do.
func NewBigram(vocab int, text []int32) Bigram {
	b := Bigram{pairs: map[int32]map[int32]float64{}}
	var continuations []int32
	for i, token := range text[1:] {
		if b.pairs[text[i]] == nil {
			b.pairs[text[i]] = map[int32]float64{}
		}
		if b.pairs[text[i]][token]++; b.pairs[text[i]][token] == 1 {
			continuations = append(continuations, token)
		}
	}
	b.alone = NewUnigram(vocab, continuations)
	total := float32(dense.LogSumExp(b.alone))
	for token := range b.alone {
		b.alone[token] -= total
	}
	return b
}

// Predict implements Model.
func (b Bigram) Predict(tokens []int32, each func(position int, logits []float32)) error {
	const discount = 0.75
	logits := make([]float32, len(b.alone))
	for position, token := range tokens {
		copy(logits, b.alone)
		for next, count := range b.pairs[token] {
			freed := discount * float64(len(b.pairs[token]))
			logits[next] = float32(math.Log(math.Exp(float64(b.alone[next])) + (count-discount)/freed))
		}
		each(position, logits)
	}
	return nil
}
