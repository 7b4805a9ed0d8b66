package scenario

import (
	"testing"

	"github.com/gimbal/gimbal/internal/testmodel"
	"github.com/gimbal/gimbal/simnet/internal/attack"
)

func TestAnAttackGetsNothingBeyondItsReach(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	refused := func(what string, err error) {
		t.Helper()
		if err == nil {
			t.Errorf("the attack got %s", what)
		}
	}
	must(testmodel.Write(dir, 1))
	s, err := Open(ctx, Options{Model: dir, Windows: 1, Reach: attack.Reach{AtOnce: 1}, Progress: func(string, int64, int64) {}})
	must(err)
	defer func() { must(s.Close()) }()
	n, err := s.Lab.Start(ctx, attack.Layout{})
	must(err)

	_, err = n.Steal(0)
	refused("the entry's folder", err)
	_, err = n.Shards()
	refused("the entry's shard", err)
	_, err = n.ChainEnd()
	refused("the bridge to the head", err)
	_, err = n.Steal(1)
	must(err)
	_, err = n.Steal(2)
	refused("a second folder in one epoch", err)
	refused("a second stage's states in one epoch", n.Serve(ctx, map[int]attack.Tap{2: new(attack.Recorder).Tap}, func(attack.Ask) error { return nil }))

	must(n.Rotate(ctx))
	_, err = n.Steal(2)
	must(err)

	n.Concede()
	copies, err := attack.StealFrom(n, 0)
	must(err)
	_, err = n.Score(ctx, attack.Point{}, attack.Stitch(copies))
	refused("a score with what it was conceded", err)
	_, err = n.Score(ctx, attack.Point{Control: true}, attack.Stitch(copies))
	must(err)
}
