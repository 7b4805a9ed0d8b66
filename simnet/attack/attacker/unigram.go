package attacker

import "math"

// A Unigram is what anyone can build without the model: logits from how often each token occurs in some text. It is a Model.
type Unigram []float32

// NewUnigram shares among all tokens as much weight as the text has distinct ones (Witten and Bell).
func NewUnigram(vocab int, text []int32) Unigram {
	u, distinct := make(Unigram, vocab), 0.0
	for _, token := range text {
		if u[token]++; u[token] == 1 {
			distinct++
		}
	}
	for token, count := range u {
		u[token] = float32(math.Log(float64(count) + distinct/float64(vocab)))
	}
	return u
}

// Predict implements Model.
func (u Unigram) Predict(tokens []int32, each func(position int, logits []float32)) error {
	for position := range tokens {
		each(position, u)
	}
	return nil
}
