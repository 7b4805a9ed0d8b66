package routing

import (
	"math"
	"math/rand/v2"
	"testing"
)

func idle(stage int, speed float64, threads int) Capacity {
	return Capacity{Stage: stage, Speed: speed, Threads: threads, FreeSessions: 8, MaxSessions: 8, FreeTokens: 1000}
}

func TestWeakest(t *testing.T) {
	busy, full := idle(2, 100, 1), idle(2, 100, 1)
	busy.FreeSessions, full.FreeTokens = 1, 0
	pair := []Capacity{idle(1, 30, 1), idle(1, 30, 1)}
	for name, c := range map[string]struct {
		more []Capacity
		want int
	}{
		"an empty stage":               {nil, 2},
		"a lone holder, however fast":  {[]Capacity{idle(2, 1000, 1)}, 2},
		"the slower stage":             {[]Capacity{idle(2, 100, 1), idle(2, 100, 1)}, 1},
		"a fast stage that is busy":    {[]Capacity{busy, busy}, 2},
		"a fast stage with no room":    {[]Capacity{full, full}, 2},
		"only a stage that is offered": {[]Capacity{idle(2, 100, 1), idle(2, 100, 1), idle(3, 1, 1)}, 1},
	} {
		if got := Weakest([]int{1, 2}, append(c.more, pair...), 0); got != c.want {
			t.Errorf("%s: got stage %d, want %d", name, got, c.want)
		}
	}
	if got := Weakest(nil, pair, 0); got != -1 {
		t.Errorf("no candidate gave stage %d", got)
	}
}

// The twin really adds the joiner at each stage in turn, and measures the slowest stage.
func TestWeakestLeavesTheSlowestStageFastest(t *testing.T) {
	for seed := range uint64(2000) {
		random := rand.New(rand.NewPCG(seed, 0))
		var holders []Capacity
		candidates, perThread, threads := random.Perm(2+random.IntN(4)), map[int]float64{}, 1+random.IntN(16)
		for _, stage := range candidates {
			perThread[stage] = 1 + 20*random.Float64()
			for range 2 + random.IntN(3) {
				cores := 1 + random.IntN(8)
				holders = append(holders, idle(stage, perThread[stage]*float64(cores), cores))
			}
		}
		slowestWith := func(joined int) float64 {
			sums, slowest := map[int]float64{joined: perThread[joined] * float64(threads)}, math.Inf(1)
			for _, h := range holders {
				sums[h.Stage] += h.Speed
			}
			for _, sum := range sums {
				slowest = min(slowest, sum)
			}
			return slowest
		}
		chosen := Weakest(candidates, holders, threads)
		for _, other := range candidates {
			if slowestWith(other) > slowestWith(chosen)+1e-9 {
				t.Fatalf("seed %d: stage %d gives %g, and the chosen %d only %g", seed, other, slowestWith(other), chosen, slowestWith(chosen))
			}
		}
	}
}
