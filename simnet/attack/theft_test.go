package attack

import (
	"slices"
	"testing"

	"github.com/gimbal/gimbal/internal/test/testmodel"
	"github.com/gimbal/gimbal/simnet/attack/attacker"
)

func TestATunersTextIsNeverTheAttackers(t *testing.T) {
	c := &corpus{window: 2, train: []int32{0, 1, 2, 3, 4, 5, 6}}
	if _, err := c.training(t.Context(), 4); err != nil {
		t.Fatal(err)
	}
	if text, err := c.private(t.Context(), 4); err == nil {
		t.Errorf("the tuner got %v, and the attacker has had 3", text)
	}
	private, _ := c.private(t.Context(), 2)
	rest, _ := c.training(t.Context(), 100)
	if !slices.Equal(private, []int32{5, 6}) || !slices.Equal(rest, []int32{0, 1, 2, 3, 4}) {
		t.Errorf("the tuner got %v, and the attacker %v", private, rest)
	}
}

func TestAnAttackGetsNothingBeyondItsReach(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	refused := func(what string, err error) {
		t.Helper()
		if err == nil {
			t.Errorf("the attack got %s", what)
		}
	}
	must(t, testmodel.Write(dir, 1))
	s, err := openScenario(ctx, scenarioOptions{Model: dir, Windows: 1, Reach: attacker.Reach{AtOnce: 1}, Progress: func(string, int64, int64) {}})
	must(t, err)
	defer func() { must(t, s.Close()) }()
	n, err := s.Lab.Start(ctx, attacker.Layout{})
	must(t, err)

	_, err = n.Steal(0)
	refused("the entry's folder", err)
	_, err = n.Shards()
	refused("the entry's shard", err)
	_, err = n.ChainEnd()
	refused("the bridge to the head", err)
	_, err = n.ObserveTuning(ctx, 1, 0, 1)
	refused("the entry's minibatches", err)
	_, err = n.Probe(ctx, 2, 0, []int32{0})
	refused("a grant to tune", err)
	_, err = n.Steal(1)
	must(t, err)
	_, err = n.Steal(2)
	refused("a second folder in one epoch", err)
	refused("a second stage's states in one epoch", n.Serve(ctx, map[int]attacker.Tap{2: new(attacker.Recorder).Tap}, func(attacker.Ask) error { return nil }))

	must(t, n.Rotate(ctx))
	_, err = n.Steal(2)
	must(t, err)

	n.LiftReach()
	copies, err := attacker.StealFrom(n, 0)
	must(t, err)
	_, err = n.Score(ctx, attacker.Point{}, attacker.Stitch(copies))
	refused("a score with what it was conceded", err)
	_, err = n.Score(ctx, attacker.Point{Control: true}, attacker.Stitch(copies))
	must(t, err)
}
