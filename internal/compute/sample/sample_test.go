package sample

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func randomLogits(seed uint64, n int) []float32 {
	random, logits := rand.New(rand.NewPCG(seed, 0)), make([]float32, n)
	for i := range logits {
		logits[i] = float32(math.Round(random.NormFloat64()*24) / 8) // coarse, so that some tie
	}
	return logits
}

// probabilities is the plain twin: it sorts everything.
func probabilities(p Params, logits []float32) []float64 {
	order := make([]int, len(logits))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(logits[b], logits[a]) })
	if p.TopK > 0 {
		order = order[:min(p.TopK, len(order))]
	}
	weight := func(id int) float64 { return math.Exp(float64(logits[id]) / p.Temperature) }
	var total, kept float64
	for _, id := range order {
		total += weight(id)
	}
	result := make([]float64, len(logits))
	for _, id := range order {
		if p.TopP == 0 || kept < p.TopP*total {
			result[id] = weight(id)
			kept += weight(id)
		}
	}
	for id := range result {
		result[id] /= kept
	}
	return result
}

func pick(t testing.TB, s *Sampler, logits []float32, position int) int32 {
	id, err := s.Pick(logits, position)
	if err != nil {
		t.Fatal(err)
	}
	return id
}

func TestDistribution(t *testing.T) {
	const draws = 30_000
	logits := randomLogits(1, 40)
	for _, p := range []Params{
		{Temperature: 1}, {Temperature: 3, TopP: 1, TopK: 99}, {Temperature: 2, TopK: 5},
		{Temperature: 2, TopP: 0.8}, {Temperature: 4, TopK: 12, TopP: 0.6}, {Temperature: 0.3},
	} {
		sampler, counts := New(p), make([]float64, len(logits))
		for position := range draws {
			counts[pick(t, sampler, logits, position)]++
		}
		for id, chance := range probabilities(p, logits) {
			mean := chance * draws
			if chance == 0 && counts[id] > 0 || math.Abs(counts[id]-mean) > 4.5*math.Sqrt(mean*(1-chance))+2 {
				t.Errorf("%+v: token %d came %v times, want about %.1f", p, id, counts[id], mean)
			}
		}
	}
}

func TestKeepsWhatSortingKeeps(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 0))
	for seed := range uint64(500) {
		logits := randomLogits(seed, 1+random.IntN(400))
		p := Params{Temperature: 1 + 2*random.Float64(), TopK: random.IntN(2) * random.IntN(50), TopP: float64(random.IntN(2)) * random.Float64()}
		sampler := New(p)
		pick(t, sampler, logits, 0)
		for id, chance := range probabilities(p, logits) {
			if (sampler.weights[id] > 0) != (chance > 0) {
				t.Fatalf("%+v, seed %d: token %d has weight %v and chance %v", p, seed, id, sampler.weights[id], chance)
			}
		}
	}
}

func TestGreedyLimits(t *testing.T) {
	for _, p := range []Params{{}, {Temperature: 5e-324}, {Temperature: 9, TopK: 1}, {Temperature: 9, TopP: 5e-324}} {
		for position := range 20 {
			if id := pick(t, New(p), []float32{-3e38, 2, 7, 6.9}, position); id != 2 {
				t.Errorf("%+v picked %d", p, id)
			}
		}
	}
}

func TestDrawDependsOnSeedAndPositionAlone(t *testing.T) {
	logits, p := make([]float32, 1000), Params{Temperature: 1, TopP: 0.9, Seed: 7}
	running, same := New(p), 0
	for position := range 100 {
		id := pick(t, running, logits, position)
		if resumed := pick(t, New(p), logits, position); resumed != id {
			t.Fatalf("position %d: %d, but %d when resumed", position, id, resumed)
		}
		if id == pick(t, New(Params{Temperature: 1, TopP: 0.9, Seed: 8}), logits, position) {
			same++
		}
	}
	if same > 3 {
		t.Errorf("another seed drew the same token %d times in 100", same)
	}
}

func TestRefusals(t *testing.T) {
	for _, bad := range []float64{math.NaN(), math.Inf(1), math.Inf(-1)} {
		for _, logits := range [][]float32{nil, {float32(bad), 1}, {1, float32(bad)}} {
			if _, err := New(Params{}).Pick(logits, 0); err == nil {
				t.Errorf("accepted the logits %v", logits)
			}
		}
		for _, p := range []Params{{Temperature: bad}, {TopP: bad}, {Temperature: -1}, {TopP: 1.1}, {TopK: -1}} {
			if _, err := New(p).Pick([]float32{1}, 0); err == nil {
				t.Errorf("accepted %+v", p)
			}
		}
	}
}

func TestPickDoesNotAllocate(t *testing.T) {
	logits, sampler := randomLogits(1, 5000), New(Params{Temperature: 1, TopK: 50, TopP: 0.9})
	if n := testing.AllocsPerRun(10, func() { pick(t, sampler, logits, 0) }); n != 0 {
		t.Errorf("%v allocations for each token", n)
	}
}

func BenchmarkPick(b *testing.B) {
	logits := randomLogits(1, 150_000)
	for _, p := range []Params{{}, {Temperature: 0.7}, {Temperature: 0.7, TopP: 0.9}, {Temperature: 0.7, TopK: 40}} {
		b.Run(fmt.Sprintf("%+v", p), func(b *testing.B) {
			for sampler := New(p); b.Loop(); {
				pick(b, sampler, logits, 0)
			}
		})
	}
}
