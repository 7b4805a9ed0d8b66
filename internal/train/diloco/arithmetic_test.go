package diloco

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

// uniform uses only integers and exact conversions, so that it is the same on every CPU.
func uniform(seed uint64, n int) []float32 {
	rng, values := rand.NewPCG(seed, 0), make([]float32, n)
	for i := range values {
		values[i] = float32(int32(rng.Uint64())>>8) / (1 << 30)
	}
	return values
}

// agreeing returns changes that share half of their variance.
func agreeing(s Shape, seed uint64, n int) (changes [][]float32) {
	for i := range n {
		change := uniform(seed, s.Values)
		for j, own := range uniform(seed+1+uint64(i), s.Values) {
			change[j] += own
		}
		changes = append(changes, change)
	}
	return changes
}

func (s Shape) quantiseAll(changes [][]float32) (blobs []*blob) {
	for _, change := range changes {
		blobs = append(blobs, s.quantise(make([]byte, hashBytes), change))
	}
	return blobs
}

// CI runs this on arm64 too, where Go fuses any multiplication and addition that it may.
func TestEveryCPUComputesTheSameCheckpoint(t *testing.T) {
	s := Shape{5000, 2048}
	state := s.firstCheckpoint(uniform(0, s.Values))
	for round := range uint64(10) {
		u, _ := s.average(state.root(), Outer{0.7, 0.6}, s.quantiseAll(agreeing(s, 10*round, 3)), []int{100, 170, 31})
		state.become(state.next(u))
	}
	if got, want := fmt.Sprintf("%x", state.root()), "8b9228031f78f2e86c1bf71a6a70754c635fdf74864b0380ea7f90943ef38e74"; got != want {
		t.Errorf("the checkpoint is %s, and on other CPUs %s", got, want)
	}
}

func TestTheOuterStepIsNesterovs(t *testing.T) {
	s := Shape{700, 512}
	first := uniform(0, s.Values)
	state, weights, momentum := s.firstCheckpoint(first), make([]float64, s.Values), make([]float64, s.Values)
	for round := range uint64(5) {
		change := uniform(round+1, s.Values)
		u, _ := s.average(state.root(), Outer{0.7, 0.6}, s.quantiseAll([][]float32{change, change}), []int{1, 1})
		state.become(state.next(u))
		for i, c := range change { // as in PyTorch's SGD, with the change for the gradient's negative
			momentum[i] = 0.6*momentum[i] + float64(c)
			weights[i] += 0.7 * (float64(c) + 0.6*momentum[i])
		}
	}
	state.addTo(first, -1)
	for i, want := range weights {
		if got := -float64(first[i]); math.Abs(got-want) > 3e-4 {
			t.Fatalf("weight %d moved by %g, and should have by %g", i, got, want)
		}
	}
}

func TestChangesAreWeighedByTokensAndCutToTheMedianPace(t *testing.T) {
	s := Shape{20000, 4096}
	for name, c := range map[string]struct {
		lengths []float32
		tokens  []int
		factors []float32
	}{
		"equal":              {[]float32{1, 1, 1}, []int{16, 16, 16}, []float32{1. / 3, 1. / 3, 1. / 3}},
		"one fast, two slow": {[]float32{8, 1, 1}, []int{256, 16, 16}, []float32{16. / 18, 1. / 18, 1. / 18}},
		"one too long":       {[]float32{3, 1, 1}, []int{16, 16, 16}, []float32{1. / 9, 1. / 3, 1. / 3}},
		"one far too long":   {[]float32{5, 1, 1}, []int{16, 16, 16}, []float32{0, 0.5, 0.5}},
		"one of two is huge": {[]float32{1000, 1}, []int{16, 16}, []float32{0.0005, 0.5}},
		"one is nothing":     {[]float32{0, 1, 1}, []int{16, 16, 16}, []float32{0, 0.5, 0.5}},
		"two of five oppose": {[]float32{-1, -1, 1, 1, 1}, []int{9, 9, 9, 9, 9}, []float32{0, 0, 1. / 3, 1. / 3, 1. / 3}},
	} {
		changes := agreeing(s, 1, len(c.tokens))
		for i, change := range changes {
			for j := range change {
				change[j] *= c.lengths[i]
			}
		}
		_, factors := s.weigh(s.quantiseAll(changes), c.tokens)
		if !slices.EqualFunc(factors, c.factors, func(got, want float32) bool { return math.Abs(float64(got-want)) <= 0.03*float64(want) }) {
			t.Errorf("%s: the factors are %v, and should be %v", name, factors, c.factors)
		}
	}
}

// Whatever bytes a holder commits to, the others' checkpoint stays finite and near what they made.
func FuzzAChange(f *testing.F) {
	s := Shape{300, 256}
	f.Add([]byte{0, 0, 0xc0, 0x7f})
	f.Add([]byte{0, 0, 0, 0x41, 0x80, 0x80})
	f.Add([]byte{1, 0, 0, 0, 1})
	f.Fuzz(func(t *testing.T, data []byte) {
		changes := s.quantiseAll(agreeing(s, 1, 3))
		for _, piece := range changes[0].pieces {
			data = data[copy(piece, data):]
		}
		state := s.firstCheckpoint(make([]float32, s.Values))
		u, _ := s.average(state.root(), Outer{Rate: 1}, changes, []int{1, 1, 1})
		if limit := 1.1 * max(dot(changes[1], changes[1]), dot(changes[2], changes[2])); !wellFormed(u.blob) || !(dot(u.blob, u.blob) <= limit) {
			t.Errorf("the update's squared length is %g, and the honest changes' %g", dot(u.blob, u.blob), limit)
		}
	})
}
