package methods

import (
	"testing"

	"github.com/gimbal/gimbal/simnet/attack/attacker"
)

func TestTokensToReach(t *testing.T) {
	curve := []attacker.Point{{Tokens: 0, Perplexity: 1000}, {Tokens: 100, Perplexity: 64}, {Tokens: 200, Perplexity: 4}, {Tokens: 300, Perplexity: 70}}
	for perplexity, want := range map[float64]int{2000: 0, 64: 100, 15.9: 150, 4: 200} {
		if got, reached := tokensToReach(curve, perplexity); got != want || !reached {
			t.Errorf("%g: got %d, %t; want %d", perplexity, got, reached, want)
		}
	}
	if _, reached := tokensToReach(curve, 3); reached {
		t.Error("the curve never comes down to 3")
	}
}
