package kernel

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestRoundingAndScalingGiveTheTwinsBits(t *testing.T) {
	eachTier(t, func(t *testing.T, tier Tier, random *rand.Rand) {
		for n := range 100 {
			values, steps, scale := randomValues(random, n), randomValues(random, n), math.Ldexp(1+random.Float64(), n%26)
			var squares float64
			for _, v := range values {
				squares += float64(v) * float64(v)
			}
			if got := tier.SumSquares(values); got != Generic.SumSquares(values) || math.Abs(got-squares) > 1e-13*squares {
				t.Fatalf("the squares of %d values add up to %v, not %v", n, got, squares)
			}
			got, want := make([]int32, n), make([]int32, n)
			if tier.Round(got, values, scale) != Generic.Round(want, values, scale) || !slices.Equal(got, want) {
				t.Fatalf("%v times %g gave %v", values, scale, got)
			}
			sums := slices.Clone(values)
			tier.AddScaled(sums, got, 1/scale, steps)
			if Generic.AddScaled(values, got, 1/scale, steps); !slices.Equal(sums, values) {
				t.Fatalf("scaling gave %v, not %v", sums, values)
			}
		}
	})
}

func TestRoundTakesHalvesToEven(t *testing.T) {
	eachTier(t, func(t *testing.T, tier Tier, _ *rand.Rand) {
		got := make([]int32, 9)
		squares := tier.Round(got, []float32{1, 3, 5, -1, -3, -5, -4e9, 1.1, 7}, 0.5)
		if !slices.Equal(got, []int32{0, 2, 2, 0, -2, -2, -2e9, 1, 4}) || squares != 4e18+33 {
			t.Errorf("got %v, whose squares make %d", got, squares)
		}
	})
}

func TestSumSquaresHidesNothingThatIsNotFinite(t *testing.T) {
	eachTier(t, func(t *testing.T, tier Tier, _ *rand.Rand) {
		for at := range squareLanes + 1 {
			for _, v := range []float32{inf, inf * 0, math.MaxFloat32, math.SmallestNonzeroFloat32} {
				values := make([]float32, squareLanes+1)
				values[at] = v
				if got, want := tier.SumSquares(values), float64(v)*float64(v); cmp.Compare(got, want) != 0 {
					t.Errorf("%g at %d gave %g", v, at, got)
				}
			}
		}
	})
}

func TestCombineEqualsIntegerArithmetic(t *testing.T) {
	eachTier(t, func(t *testing.T, tier Tier, random *rand.Rand) {
		for trial := range 300 {
			n, modulus := trial%100, []int64{251, 251 * 241 * 239, 251 * 241 * 239 * 233}[trial%3]
			terms, sums := make([]Term, 2+trial%11), make([]int64, n)
			for i := range terms {
				weight := random.Int64N(1<<39) - 1<<38
				if trial%2 == 0 {
					// The sums then lie beside odd multiples of half the modulus, where a quotient could go either way.
					weight = weight/modulus*modulus + modulus/2*int64(1-min(i, 1))
				}
				terms[i] = Term{randomResidues(random, n, 251), float64(weight)}
				for at, v := range terms[i].Residues {
					sums[at] += weight * int64(int8(v))
				}
			}
			got := make([]int32, n)
			tier.Combine(got, terms, modulus)
			for at, sum := range sums {
				if v := int64(got[at]); (sum-v)%modulus != 0 || max(v, -v) > modulus/2 {
					t.Fatalf("%d modulo %d is not %d", sum, modulus, v)
				}
			}
		}
	})
}
