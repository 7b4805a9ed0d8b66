package kernel

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

var testPrimes = []int32{251, 241, 239, 233}

// The sums in these two begin as something else, and have a guard after them.
const before = 77

func equalSums(got []int32, want []int64) bool {
	return slices.EqualFunc(got, want, func(a int32, b int64) bool { return int64(a) == b })
}

func checkForward(t *testing.T, tier Tier, random *rand.Rand, rows, cols, tokens int) {
	apart := random.IntN(2*rows*cols + 1)
	w, x := randomResidues(random, (Bands-1)*apart+rows*cols, 251), randomResidues(random, tokens*cols, 251)
	got, want := slices.Repeat([]int32{before}, tokens*rows*Bands+1), append(make([]int64, tokens*rows*Bands), before)
	tier.MultiplyResidues(got[:len(got)-1], w, x, rows, cols, apart)
	for at := range len(want) - 1 {
		token, r, band := at/Bands/rows, at%rows, at/rows%Bands
		for c, weight := range w[band*apart+r*cols:][:cols] {
			want[at] += int64(int8(weight)) * int64(int8(x[token*cols+c]))
		}
	}
	if !equalSums(got, want) {
		t.Fatalf("bands of %d x %d, %d bytes apart, and %d tokens: the product is wrong", rows, cols, apart, tokens)
	}
}

func checkTransposed(t *testing.T, tier Tier, random *rand.Rand, rows, cols, tokens int) {
	step := rows + random.IntN(3)
	w, g := randomResidues(random, rows*cols, 251), randomResidues(random, (tokens-1)*step+rows, 251)
	got, want := slices.Repeat([]int32{before}, tokens*cols+1), slices.Repeat([]int64{before}, tokens*cols+1)
	tier.AddTransposedResidues(got[:len(got)-1], w, g, step, cols)
	for token := range tokens {
		for at, weight := range w {
			want[token*cols+at%cols] += int64(int8(weight)) * int64(int8(g[token*step+at/cols]))
		}
	}
	if !equalSums(got, want) {
		t.Fatalf("%d x %d, and %d tokens: the transposed product is wrong", rows, cols, tokens)
	}
}

func TestResidueProductsAreExactWithEveryRemainder(t *testing.T) {
	eachTier(t, func(t *testing.T, tier Tier, random *rand.Rand) {
		check := func(rows, cols, tokens int) {
			checkForward(t, tier, random, 1+rows%9, cols, tokens)
			checkTransposed(t, tier, random, rows, cols, tokens)
		}
		for n := 1; n <= 4*residueLanes; n++ {
			check(stackRows+random.IntN(5), n, 1+random.IntN(6))
			check(1+n%(2*stackRows+4), residueLanes+random.IntN(2*residueLanes), 1+random.IntN(6))
		}
		for tokens := 1; tokens <= 17; tokens++ {
			check(2*stackRows, (1+tokens%4)*residueLanes, tokens)
		}
	})
}

func TestTheLongestSumsOfTheLargestResiduesFit(t *testing.T) {
	eachTier(t, func(t *testing.T, tier Tier, _ *rand.Rand) {
		const tokens = 5
		filled := func(v int8, n int) []byte { return bytes.Repeat([]byte{byte(v)}, n) }
		for _, signs := range [][2]int8{{1, 1}, {1, -1}, {-1, 1}, {-1, -1}} {
			w, x := filled(125*signs[0], residueLanes*MaxResidueSum/8), filled(125*signs[1], tokens*MaxResidueSum)
			forward, backward := make([]int32, tokens*Bands), make([]int32, tokens*residueLanes)
			tier.MultiplyResidues(forward, w, x, 1, MaxResidueSum, MaxResidueSum)
			for range 8 {
				tier.AddTransposedResidues(backward, w, x, MaxResidueSum, residueLanes)
			}
			want := int64(signs[0]*signs[1]) * 125 * 125 * MaxResidueSum
			if i := slices.IndexFunc(slices.Concat(forward, backward), func(v int32) bool { return int64(v) != want }); i >= 0 {
				t.Errorf("signs %v: sum %d is not %d", signs, i, want)
			}
		}
	})
}

func centred(v int64, prime int32) byte {
	p := int64(prime)
	return byte(((v+p/2)%p+p)%p - p/2)
}

func TestReduceCentresEveryInteger(t *testing.T) {
	eachTier(t, func(t *testing.T, tier Tier, random *rand.Rand) {
		for _, prime := range testPrimes {
			var values []int32
			for i := range int32(600) {
				values = append(values, i-300, math.MaxInt32-i, math.MinInt32+i, int32(random.Uint32()), int32(random.Uint32())>>(i%24))
			}
			for cut := range residueLanes {
				got := make([]byte, len(values)-cut)
				tier.Reduce(got, values[cut:], prime)
				for i, v := range values[cut:] {
					if got[i] != centred(int64(v), prime) {
						t.Fatalf("%d modulo %d is %d", v, prime, int8(got[i]))
					}
				}
			}
		}
	})
}

func TestEveryPairOfResiduesAdds(t *testing.T) {
	eachTier(t, func(t *testing.T, tier Tier, _ *rand.Rand) {
		for _, prime := range testPrimes {
			var a, b, want []byte
			for i := range prime * prime {
				x, y := i/prime-prime/2, i%prime-prime/2
				a, b, want = append(a, byte(x)), append(b, byte(y)), append(want, centred(int64(x+y), prime))
			}
			if tier.AddResidues(a, a, b, prime); !bytes.Equal(a, want) {
				t.Errorf("a sum modulo %d is wrong", prime)
			}
		}
	})
}

func TestAByteOutOfRangeIsFoundAnywhere(t *testing.T) {
	eachTier(t, func(t *testing.T, tier Tier, random *rand.Rand) {
		for _, prime := range testPrimes {
			values := randomResidues(random, 2*residueLanes+3, prime)
			for at, kept := range values {
				for v := int32(-128); v < 128; v++ {
					if values[at] = byte(v); tier.AreResidues(values, prime) != (max(v, -v) <= prime/2) {
						t.Fatalf("the wrong verdict on %d at %d, modulo %d", v, at, prime)
					}
				}
				values[at] = kept
			}
		}
	})
}

func TestSiftKeepsTheBytesUnderThePrimeInOrder(t *testing.T) {
	eachTier(t, func(t *testing.T, tier Tier, random *rand.Rand) {
		for _, prime := range testPrimes {
			var src []byte
			for set := range 256 { // every choice of eight to keep
				for place := range 8 {
					src = append(src, byte([]int32{prime + random.Int32N(256-prime), random.Int32N(prime)}[set>>place&1]))
				}
			}
			src = append(src, byte(prime-1), byte(prime))
			for cut := range residueLanes {
				var want []byte
				for _, b := range src[cut:] {
					if int32(b) < prime {
						want = append(want, b-byte(prime/2))
					}
				}
				if got := make([]byte, len(src)-cut); !bytes.Equal(got[:tier.Sift(got, src[cut:], prime)], want) {
					t.Fatalf("modulo %d, %d bytes gave the wrong residues", prime, len(got))
				}
			}
		}
	})
}

// BenchmarkResidues runs from cache, so it shows the arithmetic's limit and not the memory's.
func BenchmarkResidues(b *testing.B) {
	const rows, cols = stackRows, 576
	random := rand.New(rand.NewPCG(1, 2))
	for _, tier := range Supported() {
		for _, tokens := range []int{1, 48} {
			w, x, sums := randomResidues(random, rows*cols, 251), randomResidues(random, tokens*cols, 251), make([]int32, tokens*cols)
			for i, product := range []func(){
				func() { tier.MultiplyResidues(sums, w, x, rows/Bands, cols, rows/Bands*cols) },
				func() { tier.AddTransposedResidues(sums, w, x, cols, cols) },
			} {
				b.Run(fmt.Sprintf("%v/%s/%d", tier, []string{"forward", "transposed"}[i], tokens), func(b *testing.B) {
					for b.Loop() {
						product()
					}
					b.ReportMetric(float64(b.N*tokens*rows*cols)/b.Elapsed().Seconds()/1e9, "Gmul/s")
				})
			}
		}
	}
}
