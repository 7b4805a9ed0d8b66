package methods

import (
	"context"
	"fmt"

	"github.com/spf13/pflag"

	"github.com/gimbal/gimbal/simnet/attack/attacker"
)

// stitch steals each stage in a different epoch, and joins the copies by their ports.
func stitch(*pflag.FlagSet) attacker.Run {
	return func(ctx context.Context, lab *attacker.Lab) (attacker.Outcome, error) {
		network, err := lab.Start(ctx, attacker.Layout{})
		if err != nil {
			return attacker.Outcome{}, err
		}
		answer := func(ctx context.Context) error {
			return network.Serve(ctx, nil, func(ask attacker.Ask) error {
				_, err := ask(ctx, attacker.Request{Prompt: []int32{0}, MaxTokens: 1})
				return err
			})
		}
		results := &attacker.Results{Scorer: network}
		for _, theft := range []struct {
			attacker.Point
			between func(context.Context) error
		}{
			{attacker.Point{Label: "different epochs"}, network.Rotate},
			{attacker.Point{Label: "one epoch", Control: true}, func(context.Context) error { return nil }},
			{attacker.Point{Label: "different times, rotation off", Control: true}, answer},
		} {
			lab.Progress("stealing: "+theft.Label, 0, 0)
			if theft.Control {
				network.LiftReach()
			}
			copies, err := stealInTurn(ctx, network, theft.between)
			if err != nil {
				return attacker.Outcome{}, err
			}
			theft.Series = "stitched"
			if err := results.Score(ctx, theft.Point, attacker.Stitch(copies)); err != nil {
				return attacker.Outcome{}, err
			}
		}
		return results.Outcome(ctx, fmt.Sprintf("Copies from different epochs give a perplexity of %s. Copies from one epoch give %s, and with rotation off, %s.",
			attacker.Figure(results.Points[0].Perplexity), attacker.Figure(results.Points[1].Perplexity), attacker.Figure(results.Points[2].Perplexity)))
	}
}

// stealInTurn copies one stage after another, and lets something happen between each two thefts.
func stealInTurn(ctx context.Context, network attacker.Network, between func(context.Context) error) (_ []*attacker.Copy, err error) {
	copies := make([]*attacker.Copy, len(network.Manifest().Stages))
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
