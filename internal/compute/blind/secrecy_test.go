package blind

import (
	"bytes"
	"math"
	"slices"
	"testing"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/compute/kernel"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/test/testmodel"
)

// Each statistic below is in standard deviations. Sound values pass this one less than once in ten million.
const significant = 6

// unevenness is Pearson's chi-square test of uniformity.
func unevenness(values []byte, prime int32) float64 {
	var counts [256]float64
	for _, v := range values {
		counts[v+byte(prime/2)]++
	}
	expected, freedom, chi := float64(len(values))/float64(prime), float64(prime-1), 0.0
	for _, count := range counts[:prime] {
		chi += (count - expected) * (count - expected) / expected
	}
	return (math.Cbrt(chi/freedom) - 1 + 2/(9*freedom)) / math.Sqrt(2/(9*freedom)) // Wilson and Hilferty's normal form
}

func correlation(a, b []byte) float64 {
	var product, squares float64
	for i := range a {
		v := float64(int8(a[i])) * float64(int8(b[i]))
		product, squares = product+v, squares+v*v
	}
	return math.Abs(product) / math.Sqrt(max(squares, 1))
}

func difference(a, b []byte, prime int32) []byte {
	wide, narrow := make([]int32, len(a)), make([]byte, len(a))
	for i := range a {
		wide[i] = int32(int8(a[i])) - int32(int8(b[i]))
	}
	kernel.Generic.Reduce(narrow, wide, prime)
	return narrow
}

// dependence is the strongest sign that seen is not uniform, or is related to other.
func dependence(seen, other []byte, prime int32) float64 {
	return max(unevenness(seen, prime), correlation(seen, other), unevenness(difference(seen, other, prime), prime))
}

// leak looks for any relation of what a seat saw to the secret, to the next prime's residues, and to its own other half.
// Both have a stream for each prime.
func leak(seen, secret [][]byte) (worst float64) {
	for i, prime := range primes[:len(seen)] {
		half := len(seen[i]) / 2
		worst = max(worst, dependence(seen[i], secret[i], prime), dependence(seen[i], seen[(i+1)%len(seen)], prime),
			dependence(seen[i][:half], seen[i][half:][:half], prime))
	}
	return worst
}

// weightsFrom is what a holder of two seats makes of their shares. It is the weights if those are of one epoch.
func weightsFrom(t *testing.T, l Layout, first, second []byte) []byte {
	weights := make([]byte, len(first))
	must(t, l.Interpolate(weights, 0, 0, first, 1, second, 2))
	return weights
}

func streams(l Layout, share []byte) [][]byte {
	streams := make([][]byte, 3)
	for site := range l.Sites {
		for prime := range streams {
			streams[prime] = append(streams[prime], l.Residues(share, site, prime)...)
		}
	}
	return streams
}

// received runs the same tokens twice, and returns what each seat was sent, and the inputs. tamper may change the masks.
func received(t *testing.T, e *entry, tokens []int32, tamper func(*Product)) (seen [SeatCount][][]byte, inputs [][]byte) {
	honest := e.seats[0]
	defer func() { e.seats[0] = honest }()
	inputs, seen = make([][]byte, 3), [SeatCount][][]byte{make([][]byte, 3), make([][]byte, 3), make([][]byte, 3)}
	e.seats[0] = seatsFunc(func(p *Product) error {
		tamper(p)
		for i := range inputs {
			plain := make([]byte, len(p.integers))
			kernel.Generic.Reduce(plain, p.integers, primes[i])
			inputs[i] = append(inputs[i], plain...)
			for seat, masked := range p.Masked {
				seen[seat][i] = append(seen[seat][i], p.site.ofPrime(masked, i)...)
			}
		}
		return honest.Exchange(p)
	})
	for range 2 {
		cache := e.NewCache()
		must(t, e.Forward([]engine.Span{{Cache: cache, Count: len(tokens)}}, e.embed(t, tokens)))
		cache.Free()
	}
	return seen, inputs
}

// checkSecrecy tests what each seat stores of the first two layers, and all that it receives. Then it plants two faults.
func checkSecrecy(t *testing.T, e *entry, tokens []int32) {
	l, err := NewLayout(e.file.Config, model.Range{End: 2})
	must(t, err)
	var shares [SeatCount][]byte
	for seat, share := range e.seats[0].(Local).Shares {
		shares[seat] = share[:l.Bytes()]
	}
	var later bytes.Buffer
	must(t, l.Refresh(&later, shares[1], 2, &Seed{3}))
	weights := streams(l, weightsFrom(t, l, shares[0], shares[1]))
	seen, inputs := received(t, e, tokens, func(*Product) {})
	worst := leak(streams(l, weightsFrom(t, l, shares[0], later.Bytes())), weights)
	for seat := range SeatCount {
		worst = max(worst, leak(streams(l, shares[seat]), weights), leak(seen[seat], inputs))
	}

	skipped := leak(streams(l, weightsFrom(t, l, shares[0], shares[1])), weights)
	seen, inputs = received(t, e, tokens[:8], func(p *Product) {
		p.noise.start(&Seed{byte(p.Site)}) // Each site has its own mask, and never a second.
		p.split()
	})
	reused := leak(seen[0], inputs)
	t.Logf("in standard deviations: at most %.1f; %.0f with a skipped refresh; %.0f with a reused mask", worst, skipped, reused)
	if !(worst < significant && min(skipped, reused) > significant) {
		t.Errorf("want the first under %d, and the others over", significant)
	}
}

func TestASeatHasOnlyUniformNoise(t *testing.T) {
	reference, err := testmodel.LoadReference("llama")
	must(t, err)
	checkSecrecy(t, openEntry(t, testmodel.Dir("llama"), model.F32, model.Range{End: 3}), reference.IDs)
}

func TestNoiseHasNoBiasAndIgnoresHowItIsDivided(t *testing.T) {
	for _, prime := range primes {
		var u uniform
		tier, _ := kernel.Chosen()
		whole, pieces, biased := make([]byte, 1<<20), make([]byte, 1<<20), make([]byte, 1<<20)
		u.start(&Seed{1})
		u.residues(kernel.Generic, whole, prime)
		u.start(&Seed{1})
		for piece := range slices.Chunk(pieces, 777) {
			u.residues(tier, piece, prime)
		}
		for i := range biased {
			biased[i] = u.take(1)[0]%byte(prime) - byte(prime/2)
		}
		if !bytes.Equal(whole, pieces) || unevenness(whole, prime) > significant || unevenness(biased, prime) < significant {
			t.Errorf("modulo %d: the unevenness is %.1f, and %.1f for plain remainders", prime, unevenness(whole, prime), unevenness(biased, prime))
		}
	}
}
