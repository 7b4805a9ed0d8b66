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

// readPrompt holds one stage after the entry, and reads other clients' tokens from the states that arrive. It learns what each token
// looks like from prompts of its own, and from the public base if there is one. It needs no other shard, and a stage's basis outlasts rotations.
func readPrompt(flags *pflag.FlagSet) attacker.Run {
	stage := flags.Int("stage", 1, "the `STAGE` that the attacker holds")
	counts := flags.IntSlice("tokens", []int{512, 2048, 8192}, "the `COUNTS` of its own tokens to learn from")
	candidates := flags.Int("candidates", 32, "how many `TOKENS` the search with a public base tries at each position")
	return func(ctx context.Context, lab *attacker.Lab) (none attacker.Outcome, err error) {
		if len(*counts) == 0 || slices.Min(*counts) < 1 || *candidates < 1 {
			return none, errors.New("--tokens and --candidates take counts of at least 1")
		}
		network, err := lab.Start(ctx, attacker.Layout{})
		if err != nil {
			return none, err
		}
		text, states, err := recordOwnPrompts(ctx, lab, network, *stage, slices.Max(*counts))
		if err != nil {
			return none, err
		}
		r := &readers{}
		if err := r.addDictionaries(lab, fmt.Sprintf("stage %d", *stage), text, states, *counts); err != nil {
			return none, err
		}
		public := &baseReader{}
		if lab.Base != "" {
			if public, err = readWithBase(ctx, lab, network, *stage, *candidates); err != nil {
				return none, err
			}
			r.add(attacker.Point{Series: "with the base", Label: "matching each state"}, public.match)
			r.add(attacker.Point{Series: "with the base", Label: "searching position by position"}, public.search)
		}
		if err := network.Rotate(ctx); err != nil {
			return none, err
		}
		lab.Progress("reading another client's prompts", 0, 0)
		readings, err := network.Eavesdrop(ctx, *stage, lab.Window, r.readers...)
		if err := errors.Join(err, public.err); err != nil {
			return none, err
		}
		points := r.scored(readings)
		best := slices.MaxFunc(points[1:1+len(*counts)], func(a, b attacker.Point) int { return a.Tokens - b.Tokens })
		finding := fmt.Sprintf(
			"After sending %s tokens of its own, the holder of stage %d, from layer %d, reads %.0f%% of another client's tokens, with a perplexity of %s. Going by frequency alone gets %.0f%%, and %s.",
			attacker.Figure(best.Tokens), *stage, network.Stages()[*stage].First,
			100*best.Values[shareRead], attacker.Figure(best.Perplexity), 100*points[0].Values[shareRead], attacker.Figure(points[0].Perplexity))
		if last := len(points) - 1; lab.Base != "" {
			finding += fmt.Sprintf(" With the public base and no query, it reads %.1f%% by matching, and %.1f%% by searching.",
				100*points[last-1].Values[shareRead], 100*points[last].Values[shareRead])
		}
		intact, err := network.Intact(ctx)
		return attacker.Outcome{Intact: intact, Points: points, Finding: finding}, err
	}
}

const shareRead = "share_read"

// recordOwnPrompts sends the attacker's own text, and returns it with the states that reached its stage.
func recordOwnPrompts(ctx context.Context, lab *attacker.Lab, network attacker.Network, stage, tokens int) (text []int32, states dense.Matrix, err error) {
	if text, err = network.Training(ctx, tokens); err != nil {
		return nil, states, err
	}
	front, err := network.Front(stage)
	if err != nil {
		return nil, states, err
	}
	var seen []dense.Matrix
	for prompt := range slices.Chunk(text, lab.Window) {
		in, err := front.Forward(prompt)
		if err := errors.Join(err, ctx.Err()); err != nil {
			return nil, states, err
		}
		seen = append(seen, in.UnitRows())
		lab.Progress("sending the attacker's prompts", int64(min(len(seen)*lab.Window, len(text))), int64(len(text)))
	}
	return text, dense.Stack(seen...), nil
}

func byFrequency(vocab int, text []int32) attacker.Reader {
	frequencies := attacker.NewUnigram(vocab, text)
	return func(states dense.Matrix, each func(int, []float32)) {
		_ = frequencies.Predict(make([]int32, states.Rows), each) // It never fails.
	}
}

// readers are ways to read the same states, each with the point that reports it.
type readers struct {
	points  []attacker.Point
	readers []attacker.Reader
}

func (r *readers) add(point attacker.Point, read attacker.Reader) {
	r.points, r.readers = append(r.points, point), append(r.readers, read)
}

// addDictionaries adds the control, and then a reader for each count of the attacker's own tokens.
func (r *readers) addDictionaries(lab *attacker.Lab, series string, text []int32, states dense.Matrix, counts []int) error {
	r.add(attacker.Point{Series: series, Label: "by frequency alone", Control: true}, byFrequency(lab.Config.Vocab, text))
	for _, count := range counts {
		count = min(count, len(text))
		d, err := newDictionary(lab.Config.Vocab, text[:count], states.Slice(0, count))
		if err != nil {
			return err
		}
		r.add(attacker.Point{Series: series, Tokens: count}, d.read)
	}
	return nil
}

func (r *readers) scored(readings []attacker.Reading) []attacker.Point {
	for i, reading := range readings {
		r.points[i].Perplexity, r.points[i].Values = reading.Perplexity, map[string]float64{shareRead: reading.Share}
	}
	return r.points
}
