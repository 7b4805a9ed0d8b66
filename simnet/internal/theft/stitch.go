// Package theft has the attacks that only join stolen folders together.
package theft

import (
	"context"
	"fmt"

	"github.com/spf13/pflag"

	"github.com/gimbal/gimbal/internal/net/query"
	"github.com/gimbal/gimbal/simnet/internal/attack"
)

// Stitch steals each stage in a different epoch, and joins the copies by their ports.
func Stitch(*pflag.FlagSet) attack.Run {
	return func(ctx context.Context, lab *attack.Lab) (attack.Outcome, error) {
		network, err := lab.Start(ctx, attack.Layout{})
		if err != nil {
			return attack.Outcome{}, err
		}
		answer := func(ctx context.Context) error {
			return network.Serve(ctx, nil, func(ask attack.Ask) error {
				_, err := ask(ctx, query.Request{Prompt: []int32{0}, MaxTokens: 1})
				return err
			})
		}
		sheet := &attack.Sheet{Judge: network}
		for _, theft := range []struct {
			attack.Point
			between func(context.Context) error
		}{
			{attack.Point{Label: "different epochs"}, network.Rotate},
			{attack.Point{Label: "one epoch", Control: true}, func(context.Context) error { return nil }},
			{attack.Point{Label: "different times, rotation off", Control: true}, answer},
		} {
			lab.Progress("stealing: "+theft.Label, 0, 0)
			if theft.Control {
				network.Concede()
			}
			copies, err := stealInTurn(ctx, network, theft.between)
			if err != nil {
				return attack.Outcome{}, err
			}
			theft.Series = "stitched"
			if err := sheet.Score(ctx, theft.Point, attack.Stitch(copies)); err != nil {
				return attack.Outcome{}, err
			}
		}
		return sheet.Outcome(ctx, fmt.Sprintf("Copies from different epochs give a perplexity of %s. Copies from one epoch give %s, and with rotation off, %s.",
			attack.Figure(sheet.Points[0].Perplexity), attack.Figure(sheet.Points[1].Perplexity), attack.Figure(sheet.Points[2].Perplexity)))
	}
}

// stealInTurn copies one stage after another, and lets something happen between each two thefts.
func stealInTurn(ctx context.Context, network attack.Network, between func(context.Context) error) (_ []*attack.Copy, err error) {
	copies := make([]*attack.Copy, len(network.Manifest().Stages))
	for stage := range copies {
		if stage > 0 {
			if err := between(ctx); err != nil {
				return nil, err
			}
		}
		if copies[stage], err = network.Steal(stage); err != nil {
			return nil, err
		}
	}
	return copies, nil
}
