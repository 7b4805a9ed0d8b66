package blind

import (
	"bytes"
	"errors"
	"math"
	"math/big"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gimbal/gimbal/internal/compute/engine"
)

func TestProductsAreNearThoseOfTheWeights(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for trial := range uint64(20) {
		inputs, outputs, tokens := 1+random.IntN(200)+2400*int(trial%4/3), 1+random.IntN(100), 1+random.IntN(20)
		m := dealMatrix(t, normal(trial, inputs*outputs), inputs)
		for _, transposed := range []bool{false, true} {
			in, out := m.lengths(transposed)
			x := normal(100+trial, tokens*in)
			y := m.mustTimes(t, x, transposed)
			if e := relativeError(y, m.exact(x, transposed)); !(e < 0.01) {
				t.Errorf("%d x %d, transposed %v: the relative error is %.2g", outputs, inputs, transposed, e)
			}
			if !slices.Equal(m.mustTimes(t, x[len(x)-in:], transposed), y[len(y)-out:]) {
				t.Errorf("%d x %d, transposed %v: a token's result depends on its batch or its mask", outputs, inputs, transposed)
			}
		}
	}
}

func TestABatchTooLargeForOneRequestIsDivided(t *testing.T) {
	m := dealMatrix(t, normal(1, 2*50_000), 2)
	for _, transposed := range []bool{false, true} {
		in, out := m.lengths(transposed)
		x := normal(2, (m.maxTokens()+1)*in)
		if y := m.mustTimes(t, x, transposed); !slices.Equal(y[len(y)-out:], m.mustTimes(t, x[len(x)-in:], transposed)) {
			t.Errorf("transposed %v: the last token differs", transposed)
		}
	}
}

// An input along a row, or a gradient along a column, makes the largest product there is.
func TestNoProductWraps(t *testing.T) {
	for _, inputs := range []int{1, 7, 576, 2400, 2401} {
		row := slices.Repeat([]float32{1}, inputs)
		opposite, peak := slices.Repeat([]float32{-1}, inputs), append([]float32{3e30}, make([]float32, inputs-1)...)
		m := dealMatrix(t, slices.Concat(row, opposite, row, make([]float32, inputs)), inputs)
		for _, x := range [][]float32{row, opposite, peak, slices.Repeat([]float32{1e-40}, inputs)} {
			if e := relativeError(m.mustTimes(t, x, false), m.exact(x, false)); !(e < 0.05) {
				t.Errorf("%d inputs, the first %g: the relative error is %.2g", inputs, x[0], e)
			}
		}
		if g := []float32{1, -1, 1, 0}; !(relativeError(m.mustTimes(t, g, true), m.exact(g, true)) < 0.05) {
			t.Errorf("%d inputs: the gradient is wrong", inputs)
		}
	}
}

func TestAnInputThatIsZeroOrNotFiniteSpoilsOnlyItsOwnToken(t *testing.T) {
	m := dealMatrix(t, normal(1, 8*8), 8)
	x := normal(2, 4*8)
	x[0], x[8] = float32(math.NaN()), float32(math.Inf(-1))
	clear(x[16:24])
	for _, transposed := range []bool{false, true} {
		y := m.mustTimes(t, x, transposed)
		if !math.IsNaN(float64(y[3])) || !math.IsNaN(float64(y[11])) || !slices.Equal(y[16:24], make([]float32, 8)) || !slices.Equal(y[24:], m.mustTimes(t, x[24:], transposed)) {
			t.Errorf("transposed %v: %v", transposed, y)
		}
	}
}

func TestEveryChangeOfOneValueIsCaught(t *testing.T) {
	for _, inputs := range []int{3, 2401} {
		m := dealMatrix(t, normal(1, 2*inputs), inputs)
		for _, transposed := range []bool{false, true}[:1+3/inputs] {
			in, _ := m.lengths(transposed)
			_, err := m.times(seatsFunc(func(p *Product) error {
				replies := m.replies(t, p.Request, p.Masked)
				for seat, reply := range replies {
					for at := range reply {
						for range 255 {
							if reply[at]++; p.Accept(replies) {
								t.Fatalf("%d inputs: a change to byte %d of seat %d passed", inputs, at, seat+1)
							}
						}
						reply[at]++
					}
				}
				if short := [SeatCount][]byte{replies[0], replies[1][1:], replies[2]}; p.Accept(short) || !p.Accept(replies) {
					t.Error("a short reply passed, or the right ones did not")
				}
				return nil
			}), normal(2, 2*in), transposed)
			must(t, err)
		}
	}
}

func TestAProductThatWasNeverAcceptedIsAnError(t *testing.T) {
	m := dealMatrix(t, normal(1, 16), 4)
	if _, err := m.times(seatsFunc(func(*Product) error { return nil }), normal(2, 4), false); !errors.Is(err, ErrWrongProduct) {
		t.Errorf("got %v", err)
	}
}

func TestMaskingAgainVoidsOnlyTheOldReplies(t *testing.T) {
	m, x := dealMatrix(t, normal(1, 40*40), 40), normal(2, 40)
	y, err := m.times(seatsFunc(func(p *Product) error {
		old := m.replies(t, p.Request, p.Masked)
		p.Mask()
		if old[0] = m.replies(t, p.Request, p.Masked)[0]; p.Accept(old) {
			t.Error("replies to two masks passed together")
		}
		return m.Exchange(p)
	}), x, false)
	if must(t, err); !slices.Equal(y, m.mustTimes(t, x, false)) {
		t.Error("the result changed with the mask")
	}
}

func TestRefreshKeepsTheProductAndSeparatesEpochs(t *testing.T) {
	m, x := dealMatrix(t, normal(1, 70*50), 50), normal(2, 50)
	want := m.mustTimes(t, x, false)
	for seat := 1; seat <= SeatCount; seat++ {
		m.Shares[seat-1] = m.refreshed(t, seat, Seed{7})
		if _, err := m.times(m.Local, x, false); errors.Is(err, ErrWrongProduct) != (seat < SeatCount) {
			t.Errorf("with %d seats refreshed: %v", seat, err)
		}
	}
	if !slices.Equal(m.mustTimes(t, x, false), want) {
		t.Error("the product changed")
	}
}

func TestAnyTwoSeatsRepairTheThirdInAnyChunks(t *testing.T) {
	m := dealMatrix(t, normal(1, 70*50), 50)
	for _, seats := range [][3]int{{1, 2, 3}, {1, 3, 2}, {2, 3, 1}, {3, 1, 2}} {
		lost, a, b := seats[0], seats[1], seats[2]
		repaired := make([]byte, m.Layout.Bytes())
		for at, end := 0, 0; at < len(repaired); at = end {
			end = min(at+1+at%1777+at/9, len(repaired))
			must(t, m.Layout.Interpolate(repaired[at:end], int64(at), lost, m.Shares[a-1][at:end], a, m.Shares[b-1][at:end], b))
		}
		if !bytes.Equal(repaired, m.Shares[lost-1]) {
			t.Errorf("seats %d and %d gave the wrong seat %d", a, b, lost)
		}
	}
}

func TestAProbeFindsTheShareWithOneWrongResidue(t *testing.T) {
	for trial := range 30 {
		inputs := []int{9, 2400, 2401}[trial%3]
		m, bad := dealMatrix(t, slices.Repeat([]float32{1}, 2*inputs), inputs), trial/3%4 // Seat 0 is none.
		if bad > 0 {
			spoilt := &m.Shares[bad-1][trial*7919%len(m.Shares[0])]
			*spoilt = max(1-*spoilt&1, *spoilt&1*2)
		}
		p := m.key.NewProbe(0)
		replies := m.replies(t, p.Request, [SeatCount][]byte{p.Values, p.Values, p.Values})
		for _, pair := range [][2]int{{1, 2}, {1, 3}, {3, 1}, {2, 3}} {
			if a, b := pair[0], pair[1]; p.Passes(replies[a-1], a, replies[b-1], b) != (a != bad && b != bad) {
				t.Errorf("%d inputs, seat %d is bad: the wrong verdict on seats %v", inputs, bad, pair)
			}
		}
	}
}

func TestTheCheckSumEqualsBigIntegers(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for trial := range 50 {
		elements, values, want := make([]uint64, 1000), make([]int32, 1000), new(big.Int)
		for i := range elements {
			elements[i], values[i] = random.Uint64N(checkPrime), []int32{int32(random.Uint32()), math.MinInt32, math.MaxInt32}[trial%3]
			want.Add(want, new(big.Int).Mul(new(big.Int).SetUint64(elements[i]), big.NewInt(int64(values[i]))))
		}
		if got := dot(elements, values); got != want.Mod(want, big.NewInt(checkPrime)).Uint64() {
			t.Fatalf("got %d, want %d", got, want)
		}
	}
}

func FuzzMultiply(f *testing.F) {
	m := dealMatrix(f, normal(1, 3*2), 2)
	f.Add(0, false, 1, make([]byte, 6), uint8(9))
	f.Add(0, true, 1, bytes.Repeat([]byte{128}, 9), uint8(6))
	f.Add(-1, false, math.MaxInt, []byte{}, uint8(0))
	f.Fuzz(func(t *testing.T, site int, transposed bool, tokens int, masked []byte, replyBytes uint8) {
		reply := make([]byte, replyBytes)
		err := m.Layout.Multiply(m.Pool, m.Shares[0], Request{site, transposed, tokens}, masked, reply)
		if err == nil && (bytes.IndexByte(masked, 128) >= 0 || !m.areResidues(m.Pool.Tier(), reply)) {
			t.Errorf("%v gave %v", masked, reply)
		}
	})
}

func TestEveryNumberOfRowsIsMultipliedInOrder(t *testing.T) {
	const inputs, tokens = 33, 2
	pool := engine.NewPool(2)
	defer pool.Close()
	var noise uniform
	noise.start(&Seed{})
	for outputs := 1; outputs <= 10*panelRows; outputs++ {
		s := newSite(inputs, outputs, 0)
		layout := Layout{Sites: []Site{s}}
		share, masked, reply := make([]byte, s.bytes()), make([]byte, s.Primes*tokens*inputs), make([]byte, s.Primes*tokens*outputs)
		noise.residues(pool.Tier(), share, primes[s.Primes-1])
		noise.residues(pool.Tier(), masked, primes[s.Primes-1])
		must(t, layout.Multiply(pool, share, Request{Tokens: tokens}, masked, reply))
		for i, prime := range primes[:s.Primes] {
			w, x := layout.Residues(share, 0, i), s.ofPrime(masked, i)
			for at, got := range s.ofPrime(reply, i) {
				sum := -int32(int8(got))
				for c, v := range x[at/outputs*inputs:][:inputs] {
					sum += int32(int8(v)) * int32(int8(w[at%outputs*inputs+c]))
				}
				if sum%prime != 0 {
					t.Fatalf("with %d rows, value %d is wrong modulo %d", outputs, at, prime)
				}
			}
		}
	}
}
