package theft

import (
	"context"
	"fmt"

	"github.com/spf13/pflag"

	"github.com/gimbal/gimbal/simnet/internal/attack"
	"github.com/gimbal/gimbal/simnet/internal/dense"
)

// Leapfrog holds two neighbours at a time, and lets every link rotate before it moves on.
// A bridge never changes, so each pair gives one for good.
func Leapfrog(*pflag.FlagSet) attack.Run {
	return func(ctx context.Context, lab *attack.Lab) (attack.Outcome, error) {
		network, err := lab.Start(ctx, attack.Layout{})
		if err != nil {
			return attack.Outcome{}, err
		}
		stages := len(network.Manifest().Stages)
		copies, bridges := make([]*attack.Copy, stages), make([]dense.Matrix, stages-1)
		for from := range bridges {
			lab.Progress("stealing pairs", int64(from), int64(len(bridges)))
			if err := network.Rotate(ctx); err != nil {
				return attack.Outcome{}, err
			}
			for _, stage := range []int{from, from + 1} {
				if copies[stage], err = network.Steal(stage); err != nil {
					return attack.Outcome{}, err
				}
			}
			bridges[from], _ = attack.Bridge(copies[from], copies[from+1])
		}
		lab.Progress("stealing pairs", 1, 1)
		sheet := attack.NewSheet(lab, network)
		if err := sheet.Score(ctx, attack.Point{Series: "leapfrog", Label: "a pair at a time"}, attack.CloseRing(copies, bridges)); err != nil {
			return attack.Outcome{}, err
		}
		return sheet.Outcome(ctx, fmt.Sprintf("Holding neighbours together at %d of the %d boundaries, each in another epoch, gives a perplexity of %s. Rotation does not stop this.",
			len(bridges), stages, attack.Figure(sheet.Points[0].Perplexity)))
	}
}
