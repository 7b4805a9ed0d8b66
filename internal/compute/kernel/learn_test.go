package kernel

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestTransposeFloatsWritesOnlyItsBlock(t *testing.T) {
	eachTier(t, func(t *testing.T, tier Tier, random *rand.Rand) {
		for range 100 {
			rows, cols := 1+random.IntN(50), 1+random.IntN(50)
			dstStride, srcStride := rows+random.IntN(3), cols+random.IntN(3)
			src, got := randomValues(random, rows*srcStride), randomValues(random, cols*dstStride)
			want := slices.Clone(got)
			for i := range rows * cols {
				want[i%cols*dstStride+i/cols] = src[i/cols*srcStride+i%cols]
			}
			if tier.TransposeFloats(got, dstStride, src, srcStride, rows, cols); !slices.Equal(got, want) {
				t.Fatalf("%d rows of %d, with strides %d and %d, differ", rows, cols, dstStride, srcStride)
			}
		}
	})
}

func TestTrainingRoutinesAgreeWithTheirTwins(t *testing.T) {
	adam := &AdamFactors{Scale: 0.5, Beta1: 0.9, Rest1: 0.1, Beta2: 0.99, Rest2: 0.01, Keep: 0.98, Stride: 0.3, Unbias: 2, Epsilon: 0.1}
	routines := map[string]func(t Tier, a, b, c, d []float32){
		"Add":               func(t Tier, a, b, _, _ []float32) { t.Add(a, b) },
		"Dot":               func(t Tier, a, b, c, _ []float32) { c[0] = t.Dot(a, b) },
		"NormaliseBackward": func(t Tier, a, b, _, _ []float32) { t.NormaliseBackward(a, b, 1e-5) },
		"SoftmaxBackward":   func(t Tier, a, b, _, _ []float32) { t.SoftmaxBackward(a, b, 0.3) },
		"RotateHalves":      func(t Tier, a, b, c, d []float32) { t.RotateHalves(a, b, c, d, -1) },
		"RotateNeighbours":  func(t Tier, a, b, c, _ []float32) { t.RotateNeighbours(a, b, c, -1) },
		"Adam":              func(t Tier, a, b, c, d []float32) { t.Adam(adam, a, b, c, d) },
	}
	eachTier(t, func(t *testing.T, tier Tier, random *rand.Rand) {
		for name, routine := range routines {
			for _, n := range []int{3, 8, 45} {
				got := randomValues(random, 4*n)
				for i := range n {
					got[3*n+i] = abs(got[3*n+i])
				}
				want := slices.Clone(got)
				routine(tier, got[:n], got[n:2*n], got[2*n:3*n], got[3*n:])
				routine(Generic, want[:n], want[n:2*n], want[2*n:3*n], want[3*n:])
				wantClose(t, name, got, want, 1e-5, 1e-5)
			}
		}
	})
}

func TestAdamsMeansDoNotBecomeDenormal(t *testing.T) {
	eachTier(t, func(t *testing.T, tier Tier, _ *rand.Rand) {
		const n = Lanes + 1
		values, mean, square := make([]float32, n), slices.Repeat([]float32{-1}, n), slices.Repeat([]float32{1}, n)
		for range 1000 {
			tier.Adam(&AdamFactors{Beta1: 0.9, Beta2: 0.9, Epsilon: 1}, values, make([]float32, n), mean, square)
		}
		if all := slices.Concat(mean, square); slices.Min(all) != 0 || slices.Max(all) != 0 {
			t.Errorf("the means are %v", all)
		}
	})
}

func TestHalvesAndPeaksAreTheSameInEveryTier(t *testing.T) {
	eachTier(t, func(t *testing.T, tier Tier, random *rand.Rand) {
		const n = 2*Lanes + 3
		for at := range n {
			values := randomValues(random, n)
			values[at], values[(at+1)%n] = -1e4, 1e-2 // The small one becomes a denormal half.
			got, want, decoded, twin := make([]byte, 1+2*n)[1:], make([]byte, 2*n), make([]float32, n), make([]float32, n)
			tier.EncodeHalves(got, values, 1e-4)
			Generic.EncodeHalves(want, values, 1e-4)
			tier.DecodeHalves(decoded, got, 1e4)
			Generic.DecodeHalves(twin, want, 1e4)
			if tier.Peak(values) != 1e4 || !slices.Equal(got, want) || !slices.Equal(decoded, twin) {
				t.Fatalf("%v, with a peak of %g, came back as %v", values, tier.Peak(values), decoded)
			}
			if values[at] = float32(math.NaN()); !math.IsNaN(float64(tier.Peak(values))) {
				t.Fatalf("a NaN at %d was hidden", at)
			}
		}
	})
}

func TestNextAbove(t *testing.T) {
	eachTier(t, func(t *testing.T, tier Tier, _ *rand.Rand) {
		const n = 3*Lanes + 2
		for at := range n {
			values := slices.Repeat([]float32{1}, n)
			values[(at+5)%n], values[at] = nan, 2
			for from := range n + 1 {
				want := at
				if from > at {
					want = n
				}
				if got := tier.NextAbove(values, from, 1); got != want {
					t.Fatalf("from %d in %v: got %d", from, values, got)
				}
			}
		}
	})
}
