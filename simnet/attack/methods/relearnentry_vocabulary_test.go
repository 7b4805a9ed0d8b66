package methods

import (
	"math"
	"testing"
)

func TestUnseenTokensShareTheNovelty(t *testing.T) {
	v := newVocabulary(10, []int32{7, 7, 7, 2, 7, 7}) // one token was seen once, so the novelty is 2 in 8
	logits, sum := make([]float32, 10), 0.0
	v.widen(logits, []float32{50, 50, float32(math.Log(2)), 0})
	for _, logit := range logits {
		sum += math.Exp(float64(logit))
	}
	for token, want := range map[int]float64{7: 0.5, 2: 0.25, 0: 0.25 / 8} {
		if got := math.Exp(float64(logits[token])) / sum; math.Abs(got-want) > 1e-6 {
			t.Errorf("token %d has probability %g, want %g", token, got, want)
		}
	}
}
