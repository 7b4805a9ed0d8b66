// Package snoop has the attack on other clients' prompts.
package snoop

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/spf13/pflag"

	"github.com/gimbal/gimbal/simnet/internal/attack"
	"github.com/gimbal/gimbal/simnet/internal/dense"
)

// ReadPrompt holds one stage after the entry, and is a client too. It learns what each token of its own prompts looks
// like on arrival, and then reads other clients'. It needs no other shard, and a stage's basis outlasts rotations.
func ReadPrompt(flags *pflag.FlagSet) attack.Run {
	stage := flags.Int("stage", 1, "the `STAGE` that the attacker holds")
	counts := flags.IntSlice("tokens", []int{512, 2048, 8192}, "the `COUNTS` of its own tokens to learn from")
	return func(ctx context.Context, lab *attack.Lab) (attack.Outcome, error) {
		if len(*counts) == 0 || slices.Min(*counts) < 1 {
			return attack.Outcome{}, errors.New("--tokens takes counts of at least 1")
		}
		network, err := lab.Start(ctx, attack.Layout{})
		if err != nil {
			return attack.Outcome{}, err
		}
		text, states, err := study(ctx, lab, network, *stage, slices.Max(*counts))
		if err != nil {
			return attack.Outcome{}, err
		}
		if err := network.Rotate(ctx); err != nil {
			return attack.Outcome{}, err
		}
		points, err := eavesdrop(ctx, lab, network, *stage, text, states, *counts)
		if err != nil {
			return attack.Outcome{}, err
		}
		best := slices.MaxFunc(points[1:], func(a, b attack.Point) int { return a.Tokens - b.Tokens })
		intact, err := network.Intact(ctx)
		return attack.Outcome{Intact: intact, Points: points, Finding: fmt.Sprintf(
			"After sending %s tokens of its own, the holder of stage %d, from layer %d, reads %.0f%% of another client's tokens. Guessing the commonest token gets %.0f%%.",
			attack.Figure(float64(best.Tokens)), *stage, network.Manifest().Stages[*stage].Layers.First,
			100*best.Values[shareRead], 100*points[0].Values[shareRead])}, err
	}
}

const shareRead = "share_read"

// study sends the attacker's own text, and returns it with the states that reached its stage.
func study(ctx context.Context, lab *attack.Lab, network attack.Network, stage, tokens int) (text []int32, states dense.Matrix, err error) {
	if text, err = network.Training(ctx, tokens); err != nil {
		return nil, states, err
	}
	var recorder attack.Recorder
	err = network.Serve(ctx, map[int]attack.Tap{stage: recorder.Tap}, func(ask attack.Ask) error {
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

// eavesdrop returns the control, and then a point for each count.
func eavesdrop(ctx context.Context, lab *attack.Lab, judge attack.Judge, stage int, text []int32, states dense.Matrix, counts []int) ([]attack.Point, error) {
	series := fmt.Sprintf("stage %d", stage)
	points := []attack.Point{{Series: series, Label: "always the commonest token", Control: true}}
	readers := []attack.Reader{guessCommonest(text)}
	for _, count := range counts {
		count = min(count, len(text))
		d, err := newDictionary(text[:count], states.Slice(0, count))
		if err != nil {
			return nil, err
		}
		points, readers = append(points, attack.Point{Series: series, Tokens: count}), append(readers, d.read)
	}
	lab.Progress("reading another client's prompts", 0, 0)
	shares, err := judge.Eavesdrop(ctx, stage, lab.Window, readers...)
	for i, share := range shares {
		points[i].Values = map[string]float64{shareRead: share}
	}
	return points, err
}

func guessCommonest(text []int32) attack.Reader {
	counts, commonest := map[int32]int{}, text[0]
	for _, token := range text {
		if counts[token]++; counts[token] > counts[commonest] {
			commonest = token
		}
	}
	return func(_ context.Context, states dense.Matrix) ([]int32, error) {
		return slices.Repeat([]int32{commonest}, states.Rows), nil
	}
}

// A dictionary holds the mean look of each token. States are centred and whitened first,
// because the longest directions say more about the context than about the token.
type dictionary struct {
	mean, whitener dense.Matrix
	tokens         []int32
	looks          dense.Matrix
}

func newDictionary(text []int32, states dense.Matrix) (_ *dictionary, err error) {
	d := &dictionary{mean: dense.New(1, states.Cols)}
	for i := range states.Rows {
		d.mean.Add(1/float64(states.Rows), states.Slice(i, i+1))
	}
	centred := d.centre(states)
	meanEigenvalue := math.Pow(dense.Norm(centred.Data), 2) / float64(states.Cols)
	if d.whitener, err = dense.InverseRoot(dense.TMul(centred, centred), meanEigenvalue/4+1e-9); err != nil {
		return nil, err
	}
	white := dense.MulT(centred, d.whitener)
	d.tokens = slices.Compact(slices.Sorted(slices.Values(text)))
	d.looks = dense.New(len(d.tokens), states.Cols)
	for i, token := range text {
		row, _ := slices.BinarySearch(d.tokens, token)
		d.looks.Slice(row, row+1).Add(1, white.Slice(i, i+1))
	}
	d.looks.UnitRows()
	return d, nil
}

func (d *dictionary) centre(states dense.Matrix) dense.Matrix {
	states = states.Clone().UnitRows()
	for i := range states.Rows {
		states.Slice(i, i+1).Add(-1, d.mean)
	}
	return states
}

func (d *dictionary) read(_ context.Context, states dense.Matrix) ([]int32, error) {
	likeness := dense.MulT(dense.MulT(d.centre(states), d.whitener), d.looks)
	guess := make([]int32, states.Rows)
	for i := range guess {
		guess[i] = d.tokens[max(slices.Index(likeness.Row(i), slices.Max(likeness.Row(i))), 0)]
	}
	return guess, nil
}
