package methods

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/pflag"

	"github.com/gimbal/gimbal/simnet/attack/attacker"
	"github.com/gimbal/gimbal/simnet/attack/dense"
)

// leapfrog holds two neighbours at a time, and lets every link rotate before it moves on.
// A bridge never changes, so each pair gives one for good.
func leapfrog(*pflag.FlagSet) attacker.Run {
	return func(ctx context.Context, lab *attacker.Lab) (attacker.Outcome, error) {
		network, err := lab.Start(ctx, attacker.Layout{})
		if err != nil {
			return attacker.Outcome{}, err
		}
		stages := len(network.Manifest().Stages)
		shards, bridges := make([]*attacker.Shard, stages), make([]dense.Matrix, stages-1)
		for from := range bridges {
			lab.Progress("stealing pairs", int64(from), int64(len(bridges)))
			if err := network.Rotate(ctx); err != nil {
				return attacker.Outcome{}, err
			}
			before, errBefore := network.Steal(from)
			after, errAfter := network.Steal(from + 1)
			if err := errors.Join(errBefore, errAfter); err != nil {
				return attacker.Outcome{}, err
			}
			shards[from], shards[from+1], bridges[from] = before.Shard, after.Shard, attacker.Bridge(before, after)
		}
		lab.Progress("stealing pairs", 1, 1)
		results := &attacker.Results{Scorer: network}
		if err := results.Score(ctx, attacker.Point{Series: "leapfrog", Label: "a pair at a time"}, attacker.CloseRing(shards, bridges)); err != nil {
			return attacker.Outcome{}, err
		}
		return results.Outcome(ctx, fmt.Sprintf("Holding neighbours together at %d of the %d boundaries, each in another epoch, gives a perplexity of %s. Rotation does not stop this.",
			len(bridges), stages, attacker.Figure(results.Points[0].Perplexity)))
	}
}
