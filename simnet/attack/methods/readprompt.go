package methods

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/pflag"

	"github.com/gimbal/gimbal/simnet/attack/attacker"
	"github.com/gimbal/gimbal/simnet/attack/dense"
)

// readPrompt holds one stage after the entry, and is a client too. It learns what each token of its own prompts looks
// like on arrival, and then reads other clients'. It needs no other shard, and a stage's basis outlasts rotations.
func readPrompt(flags *pflag.FlagSet) attacker.Run {
	stage := flags.Int("stage", 1, "the `STAGE` that the attacker holds")
	counts := flags.IntSlice("tokens", []int{512, 2048, 8192}, "the `COUNTS` of its own tokens to learn from")
	return func(ctx context.Context, lab *attacker.Lab) (attacker.Outcome, error) {
		if len(*counts) == 0 || slices.Min(*counts) < 1 {
			return attacker.Outcome{}, errors.New("--tokens takes counts of at least 1")
		}
		network, err := lab.Start(ctx, attacker.Layout{})
		if err != nil {
			return attacker.Outcome{}, err
		}
		text, states, err := recordOwnPrompts(ctx, lab, network, *stage, slices.Max(*counts))
		if err != nil {
			return attacker.Outcome{}, err
		}
		if err := network.Rotate(ctx); err != nil {
			return attacker.Outcome{}, err
		}
		points, err := eavesdrop(ctx, lab, network, *stage, text, states, *counts)
		if err != nil {
			return attacker.Outcome{}, err
		}
		best := slices.MaxFunc(points[1:], func(a, b attacker.Point) int { return a.Tokens - b.Tokens })
		intact, err := network.Intact(ctx)
		return attacker.Outcome{Intact: intact, Points: points, Finding: fmt.Sprintf(
			"After sending %s tokens of its own, the holder of stage %d, from layer %d, reads %.0f%% of another client's tokens, with a perplexity of %s. Going by frequency alone gets %.0f%%, and %s.",
			attacker.Figure(best.Tokens), *stage, network.Manifest().Stages[*stage].Layers.First,
			100*best.Values[shareRead], attacker.Figure(best.Perplexity), 100*points[0].Values[shareRead], attacker.Figure(points[0].Perplexity))}, err
	}
}

const shareRead = "share_read"

// recordOwnPrompts sends the attacker's own text, and returns it with the states that reached its stage.
func recordOwnPrompts(ctx context.Context, lab *attacker.Lab, network attacker.Network, stage, tokens int) (text []int32, states dense.Matrix, err error) {
	if text, err = network.Training(ctx, tokens); err != nil {
		return nil, states, err
	}
	var recorder attacker.Recorder
	err = network.Serve(ctx, map[int]attacker.Tap{stage: recorder.Tap}, func(ask attacker.Ask) error {
		var seen []dense.Matrix
		for prompt := range slices.Chunk(text, lab.Window) {
			in, _, err := recorder.Send(ctx, ask, prompt)
			if err != nil {
				return err
			}
			seen = append(seen, in.UnitRows())
			lab.Progress("sending the attacker's prompts", int64(min(len(seen)*lab.Window, len(text))), int64(len(text)))
		}
		states = dense.Stack(seen...)
		return nil
	})
	return text, states, err
}

func byFrequency(vocab int, text []int32) attacker.Reader {
	frequencies := attacker.NewUnigram(vocab, text)
	return func(states dense.Matrix, each func(int, []float32)) {
		_ = frequencies.Predict(make([]int32, states.Rows), each) // It never fails.
	}
}

// eavesdrop returns the control, and then a point for each count.
func eavesdrop(ctx context.Context, lab *attacker.Lab, scorer attacker.Scorer, stage int, text []int32, states dense.Matrix, counts []int) ([]attacker.Point, error) {
	series := fmt.Sprintf("stage %d", stage)
	points := []attacker.Point{{Series: series, Label: "by frequency alone", Control: true}}
	readers := []attacker.Reader{byFrequency(lab.Config.Vocab, text)}
	for _, count := range counts {
		count = min(count, len(text))
		d, err := newDictionary(lab.Config.Vocab, text[:count], states.Slice(0, count))
		if err != nil {
			return nil, err
		}
		points, readers = append(points, attacker.Point{Series: series, Tokens: count}), append(readers, d.read)
	}
	lab.Progress("reading another client's prompts", 0, 0)
	readings, err := scorer.Eavesdrop(ctx, stage, lab.Window, readers...)
	for i, reading := range readings {
		points[i].Perplexity, points[i].Values = reading.Perplexity, map[string]float64{shareRead: reading.Share}
	}
	return points, err
}
