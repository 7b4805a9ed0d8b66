package attacker

import (
	"math"
	"testing"

	"github.com/gimbal/gimbal/simnet/attack/dense"
)

func TestABigramDiscountsItsCounts(t *testing.T) {
	// After 0 came 1 twice and 2 once. Of the three distinct pairs, one ends in each of 0, 1 and 2, and 3 never came.
	alone := (1 + 0.75) / 6
	want := []float64{0.5 * alone, 1.25/3 + 0.5*alone, 0.25/3 + 0.5*alone, 0.5 * 0.75 / 6}
	_ = NewBigram(4, []int32{0, 1, 0, 1, 0, 2}).Predict([]int32{0}, func(_ int, logits []float32) {
		for token, logit := range logits {
			if got := math.Exp(float64(logit) - dense.LogSumExp(logits)); math.Abs(got-want[token]) > 1e-6 {
				t.Errorf("token %d has probability %g, want %g", token, got, want[token])
			}
		}
	})
}
