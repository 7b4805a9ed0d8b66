package methods

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/pflag"

	"github.com/gimbal/gimbal/simnet/attack/attacker"
	"github.com/gimbal/gimbal/simnet/attack/backprop"
	"github.com/gimbal/gimbal/simnet/attack/dense"
)

// Yardstick is the name of the attack that needs no shard, and that no custody can stop.
const Yardstick = "distil"

// distil is a client that tunes the public base on the model's answers.
func distil(flags *pflag.FlagSet) attacker.Run {
	counts := flags.IntSlice("tokens", []int{2048}, "the `COUNTS` of answers' tokens to learn from")
	return func(ctx context.Context, lab *attacker.Lab) (none attacker.Outcome, err error) {
		if err := checkBudgets(lab, *counts); err != nil {
			return none, err
		}
		network, err := lab.Start(ctx, attacker.Layout{})
		if err != nil {
			return none, err
		}
		results := &attacker.Results{Scorer: network}
		for _, tokens := range withZero(*counts) {
			student, err := Distil(ctx, lab, network.Stages(), tokens)
			if err == nil {
				err = results.Score(ctx, attacker.Point{Series: Yardstick, Tokens: tokens}, student)
			}
			if err != nil {
				return none, err
			}
		}
		before, after := results.Points[0].Values[attacker.Divergence], results.Last().Values[attacker.Divergence]
		return results.Outcome(ctx, fmt.Sprintf("The base model's divergence from this one is %.3g. After %s tokens of answers it is %.3g.",
			before, attacker.Figure(results.Last().Tokens), after))
	}
}

func checkBudgets(lab *attacker.Lab, counts []int) error {
	if len(counts) == 0 || slices.Min(counts) < 0 || slices.Max(counts) > backprop.MaxTokens {
		return fmt.Errorf("--tokens takes counts from 0 to %d", backprop.MaxTokens)
	}
	if lab.Base == "" {
		return attacker.ErrNoBase
	}
	return nil
}

func withZero(counts []int) []int {
	return slices.Compact(slices.Sorted(slices.Values(append([]int{0}, counts...))))
}

// Distil returns the public base, cut into these stages, after it has learnt from so many tokens of the model's answers.
func Distil(ctx context.Context, lab *attacker.Lab, stages []attacker.Layers, tokens int) (attacker.Pipeline, error) {
	base, err := publicPipeline(ctx, lab, stages)
	if err != nil {
		return base, err
	}
	return learnAnswers(ctx, lab, base, tokens)
}

func learnAnswers(ctx context.Context, lab *attacker.Lab, student attacker.Pipeline, tokens int) (attacker.Pipeline, error) {
	chats, err := lab.Answers(ctx, tokens)
	if err != nil {
		return student, err
	}
	return backprop.Adapt(ctx, lab, student, chats)
}

// publicPipeline returns the public base, cut into some stages.
func publicPipeline(ctx context.Context, lab *attacker.Lab, stages []attacker.Layers) (p attacker.Pipeline, err error) {
	for _, layers := range stages {
		shard, err := lab.Public(ctx, layers)
		if err != nil {
			return p, err
		}
		p.Shards, p.Bridges = append(p.Shards, shard), append(p.Bridges, dense.Identity(lab.Config.Width))
	}
	return p, nil
}
