package backprop

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gimbal/gimbal/simnet/attack/attacker"
	"github.com/gimbal/gimbal/simnet/attack/dense"
)

func counting(n int) (text []int32) {
	for i := range int32(n) {
		text = append(text, i)
	}
	return text
}

func TestBatchesRepeatNothingWithinAPass(t *testing.T) {
	b := NewBatches(counting(105), 10, rand.New(rand.NewPCG(1, 1))).Next(95)
	if distinct := len(slices.Compact(slices.Sorted(slices.Values(b.Tokens)))); distinct != 95 || len(b.Lengths) != 10 || b.Lengths[9] != 5 {
		t.Errorf("got %d distinct tokens in runs of %v", distinct, b.Lengths)
	}
	for i, token := range b.Tokens {
		if b.Targets[i] != token+1 {
			t.Fatalf("token %d has the target %d", token, b.Targets[i])
		}
	}
}

func TestRunChecksEvenlyAndStopsWhenAsked(t *testing.T) {
	var trained int
	var checked []int
	run := Run{
		Batches: NewBatches(counting(3), 10, rand.New(rand.NewPCG(1, 1))), Tokens: 100, BatchTokens: 16, Checks: 3,
		Step:     func(b Batch, _ float64) error { trained += len(b.Tokens); return nil },
		Check:    func(tokens int) error { checked = append(checked, tokens); return nil },
		Progress: func(string, int64, int64) {},
	}
	if err := run.Do(t.Context()); err != nil || trained != 100 || !slices.Equal(checked, []int{48, 80, 100}) {
		t.Errorf("trained on %d tokens and checked at %v: %v", trained, checked, err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := run.Do(ctx); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

// The loss here is the squared distance of the arriving states from what a hidden rotation gives.
func TestBridgeOptimiserFindsARotation(t *testing.T) {
	const d, steps = 16, 150
	random := rand.New(rand.NewPCG(2, 2))
	x, turn := dense.Haar(d, random), dense.Haar(d, random)
	hidden := dense.Mul(turn, turn) // a square, so not a reflection
	r := &Ring{Pipeline: attacker.Pipeline{Bridges: []dense.Matrix{dense.Identity(d), dense.Identity(d)}}, Arriving: make([]attacker.Flow, 2)}
	r.Leaving = []attacker.Flow{{}, {States: dense.New(d, d), Gradient: dense.New(d, d)}}
	bridgeOptimiser := NewBridgeOptimiser(r, 1, true)
	for step := range steps {
		states := dense.Mul(x, r.Bridges[0])
		r.Arriving[0] = attacker.Flow{States: states, Gradient: states.Clone().Add(-1, dense.Mul(x, hidden))}
		bridgeOptimiser.Step(0.1 * Decay(float64(step)/steps))
	}
	if agreement := dense.Dot(r.Bridges[0].Data, hidden.Data) / d; !(agreement > 0.999 && agreement < 1.0001) {
		t.Errorf("the agreement is %g", agreement)
	}
	if miss := dense.Norm(dense.Mul(r.Bridges[0], r.Bridges[1]).Add(-1, dense.Identity(d)).Data); !(miss < 1e-3) {
		t.Errorf("the ring misses the identity by %g", miss)
	}
}
