package methods

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gimbal/gimbal/simnet/attack/attacker"
	"github.com/gimbal/gimbal/simnet/attack/dense"
)

func TestReconcilingSharesOutAnErrorAndClosesTheRing(t *testing.T) {
	const d = 32
	random := rand.New(rand.NewPCG(1, 1))
	truth := attacker.CloseRing(nil, []dense.Matrix{dense.Haar(d, random), dense.Haar(d, random), dense.Haar(d, random)}).Bridges
	miss := func(a, b dense.Matrix) float64 { return dense.Norm(a.Clone().Add(-1, b).Data) }
	guesses := slices.Clone(truth)
	guesses[1] = dense.Polar(truth[1].Clone().AddNoise(0.2, random))
	before := miss(guesses[1], truth[1])
	reconcile(guesses)
	if after := miss(guesses[1], truth[1]); !(after > 0.45*before && after < 0.55*before) {
		t.Errorf("the error went from %g to %g, want half", before, after)
	}
	if gap := miss(attacker.CloseRing(nil, guesses[:3]).Bridges[3], truth[3]); !(gap < 1e-3) {
		t.Errorf("the ring misses the identity by %g", gap)
	}
}
