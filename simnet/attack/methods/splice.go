package methods

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/gimbal/gimbal/simnet/attack/attacker"
	"github.com/gimbal/gimbal/simnet/attack/dense"
)

// splice turns its stolen stages back to the basis of the public base, and takes the rest of the model from the base.
// It tries each stage alone, and then all of them. It never has the entry.
func splice(flags *pflag.FlagSet) attacker.Run {
	counts := flags.IntSlice("tokens", []int{0}, "the `COUNTS` of answers' tokens to learn from afterwards, as distil does")
	return func(ctx context.Context, lab *attacker.Lab) (none attacker.Outcome, err error) {
		if err := checkBudgets(lab, *counts); err != nil {
			return none, err
		}
		network, err := lab.Start(ctx, attacker.Layout{})
		if err != nil {
			return none, err
		}
		base, err := publicPipeline(ctx, lab, network.Stages())
		if err != nil {
			return none, err
		}
		stolen, err := stealAndAlign(ctx, lab, network)
		if err != nil {
			return none, err
		}
		results, findings := &attacker.Results{Scorer: network}, []string{}
		for _, theft := range thefts(stolen) {
			for _, tokens := range withZero(*counts) {
				spliced, err := learnAnswers(ctx, lab, spliceInto(base, theft), tokens)
				if err == nil {
					err = results.Score(ctx, attacker.Point{Series: nameTheft(theft), Tokens: tokens}, spliced)
				}
				if err != nil {
					return none, err
				}
			}
			findings = append(findings, fmt.Sprintf("%.3g with %s", results.Last().Values[attacker.Divergence], nameTheft(theft)))
		}
		return results.Outcome(ctx, fmt.Sprintf("With the rest from the base, the divergence is %s.", strings.Join(findings, ", ")))
	}
}

// An alignedStage is a stolen one, with the matrix that takes states from the public base's basis to its own.
type alignedStage struct {
	number int
	shard  *attacker.Shard
	basis  dense.Matrix
}

// stealAndAlign takes every stage but the entry, each in another epoch.
func stealAndAlign(ctx context.Context, lab *attacker.Lab, network attacker.Network) (stolen []alignedStage, err error) {
	for stage := 1; stage < len(network.Stages()); stage++ {
		if stage > 1 {
			if err := network.Rotate(ctx); err != nil {
				return nil, err
			}
		}
		held, err := network.Steal(stage)
		if err != nil {
			return nil, err
		}
		basis, err := findBasis(ctx, lab, held.Shard)
		if err != nil {
			return nil, err
		}
		stolen = append(stolen, alignedStage{stage, held.Shard, basis})
	}
	return stolen, nil
}

func thefts(stolen []alignedStage) [][]alignedStage {
	each := slices.Collect(slices.Chunk(stolen, 1))
	if len(stolen) > 1 {
		return append(each, stolen)
	}
	return each
}

func nameTheft(theft []alignedStage) string {
	if len(theft) > 1 {
		return "every stage but the entry"
	}
	return fmt.Sprint("stage ", theft[0].number)
}

func spliceInto(base attacker.Pipeline, theft []alignedStage) attacker.Pipeline {
	p := attacker.Pipeline{Shards: slices.Clone(base.Shards), Bridges: slices.Clone(base.Bridges)}
	for _, s := range theft {
		p.Shards[s.number] = s.shard
		p.Bridges[s.number-1], p.Bridges[s.number] = dense.Mul(p.Bridges[s.number-1], s.basis), dense.TMul(s.basis, p.Bridges[s.number])
	}
	return p
}
