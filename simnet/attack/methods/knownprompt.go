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

// knownPrompt holds one stage at a time, and sends the same prompts as a client while it holds each.
// What left one stage and what reached the next then differ by the bridge alone.
func knownPrompt(flags *pflag.FlagSet) attacker.Run {
	clean := flags.IntSlice("tokens", nil, "the `COUNTS` of known tokens to try (default: half, once and twice the model's width)")
	levels := flags.Float64Slice("noise", []float64{0.2}, "`LEVELS` of noise for the defender to add at each boundary, relative to the state; 0 for none")
	noisy := flags.IntSlice("noisy-tokens", nil, "the `COUNTS` to try against noise (default: eight times the width)")
	chain := flags.Bool("chain", false, "for comparison, attack a chain: the head is given in the last stage's basis, and no noise comes between them")
	return func(ctx context.Context, lab *attacker.Lab) (attacker.Outcome, error) {
		d := lab.Config.Width
		if len(*clean) == 0 {
			*clean = []int{d / 2, d, 2 * d}
		}
		if len(*noisy) == 0 {
			*noisy = []int{8 * d}
		}
		if slices.Min(slices.Concat(*clean, *noisy)) < 1 {
			return attacker.Outcome{}, errors.New("--tokens and --noisy-tokens take counts of at least 1")
		}
		if slices.ContainsFunc(*levels, func(level float64) bool { return !(level >= 0 && level <= 10) }) {
			return attacker.Outcome{}, errors.New("--noise takes levels from 0 to 10, such as 0.2 for 20%")
		}
		network, err := lab.Start(ctx, attacker.Layout{Chain: *chain})
		if err != nil {
			return attacker.Outcome{}, err
		}
		p := &promptAttack{lab: lab, network: network, results: &attacker.Results{Scorer: network}, chain: *chain}
		finding, err := p.againstSwarm(ctx, *clean)
		for _, level := range *levels {
			if err == nil && level > 0 {
				var more string
				more, err = p.againstNoise(ctx, level, *noisy)
				finding += more
			}
		}
		if err != nil {
			return attacker.Outcome{}, err
		}
		return p.results.Outcome(ctx, finding)
	}
}

type promptAttack struct {
	lab     *attacker.Lab
	network attacker.Network
	results *attacker.Results
	shards  []*attacker.Shard
	chain   bool
}

// A stageStates is the states of all the prompts as they reached and left one stage.
type stageStates struct{ in, out dense.Matrix }

type watcher func(prompt []int32) (in, out dense.Matrix, err error)

// solveByKnownPrompts carries the attack out once, with so many tokens.
func solveByKnownPrompts(ctx context.Context, lab *attacker.Lab, network attacker.Network, tokens int) (attacker.Pipeline, error) {
	p := &promptAttack{lab: lab, network: network}
	views, err := p.holdEachStage(ctx, tokens)
	if err != nil {
		return attacker.Pipeline{}, err
	}
	return p.solve(views, tokens)
}

// holdEachStage holds each stage in turn, and sends so many tokens.
func (p *promptAttack) holdEachStage(ctx context.Context, tokens int) ([]stageStates, error) {
	text, err := p.text(ctx, tokens)
	if err != nil {
		return nil, err
	}
	views := make([]stageStates, len(p.network.Manifest().Stages))
	for stage := range views {
		if views[stage], err = p.hold(ctx, stage, text); err != nil {
			return nil, err
		}
	}
	return views, nil
}

func (p *promptAttack) againstSwarm(ctx context.Context, counts []int) (string, error) {
	views, err := p.holdEachStage(ctx, slices.Max(counts))
	if err != nil {
		return "", err
	}
	best, err := p.sweep(ctx, "no noise", counts, func(count int) (attacker.Pipeline, error) { return p.solve(views, count) })
	return fmt.Sprintf("%s known tokens, sent once for each stage after the entry, give a perplexity of %s.",
		attacker.Figure(best.Tokens), attacker.Figure(best.Perplexity)), err
}

// hold takes a stage in a new epoch. The entry needs no prompts from a client, since a copy of it runs offline.
func (p *promptAttack) hold(ctx context.Context, stage int, text []int32) (seen stageStates, err error) {
	if stage > 0 {
		if err := p.network.Rotate(ctx); err != nil {
			return seen, err
		}
	}
	held, err := p.network.Steal(stage)
	if err != nil {
		return seen, err
	}
	if p.shards = append(p.shards, held.Shard); stage == 0 {
		return p.watch(ctx, stage, text, func(prompt []int32) (in, out dense.Matrix, err error) {
			if in, err = held.Embed(prompt); err != nil {
				return in, out, err
			}
			out = in.Clone()
			return in, out, held.Forward(out)
		})
	}
	var recorder attacker.Recorder
	err = p.network.Serve(ctx, map[int]attacker.Tap{stage: recorder.Tap}, func(ask attacker.Ask) (err error) {
		seen, err = p.watch(ctx, stage, text, func(prompt []int32) (_, _ dense.Matrix, _ error) { return recorder.Send(ctx, ask, prompt) })
		return err
	})
	return seen, err
}

func (p *promptAttack) text(ctx context.Context, tokens int) ([]int32, error) {
	text, err := p.network.Training(ctx, tokens)
	if err == nil && len(text) < tokens {
		err = fmt.Errorf("the text has %d tokens for the attacker, who is to send %d; give a longer --text, or send fewer", len(text), tokens)
	}
	return text[:min(len(text), tokens)], err
}

// watch sends the text a window at a time. It scales each state to length 1, or first tokens would outweigh all others.
func (p *promptAttack) watch(ctx context.Context, stage int, text []int32, send watcher) (stageStates, error) {
	var ins, outs []dense.Matrix
	for prompt := range slices.Chunk(text, p.lab.Window) {
		in, out, err := send(prompt)
		if err := errors.Join(err, ctx.Err()); err != nil {
			return stageStates{}, err
		}
		ins, outs = append(ins, in.UnitRows()), append(outs, out.UnitRows())
		p.lab.Progress(fmt.Sprintf("watching stage %d", stage), int64(min(len(ins)*p.lab.Window, len(text))), int64(len(text)))
	}
	return stageStates{dense.Stack(ins...), dense.Stack(outs...)}, nil
}

// solve uses the first so many tokens.
func (p *promptAttack) solve(views []stageStates, count int) (_ attacker.Pipeline, err error) {
	bridges := make([]dense.Matrix, len(views)-1)
	for from := range bridges {
		if bridges[from], err = dense.Procrustes(views[from].out.Slice(0, count), views[from+1].in.Slice(0, count)); err != nil {
			return attacker.Pipeline{}, err
		}
	}
	solved := attacker.CloseRing(p.shards, bridges)
	if p.chain {
		solved.Bridges[len(bridges)], err = p.network.ChainEnd()
	}
	return solved, err
}

// sweep scores a solution for each count, and returns the best.
func (p *promptAttack) sweep(ctx context.Context, series string, counts []int, solve func(count int) (attacker.Pipeline, error)) (attacker.Point, error) {
	first := len(p.results.Points)
	for _, count := range counts {
		solved, err := solve(count)
		if err == nil {
			err = p.results.Score(ctx, attacker.Point{Series: series, Tokens: count}, solved)
		}
		if err != nil {
			return attacker.Point{}, err
		}
	}
	return attacker.Best(p.results.Points[first:]), nil
}
