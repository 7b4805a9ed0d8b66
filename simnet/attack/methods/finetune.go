package methods

import (
	"context"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"strings"

	"github.com/spf13/pflag"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/simnet/attack/attacker"
	"github.com/gimbal/gimbal/simnet/attack/backprop"
	"github.com/gimbal/gimbal/simnet/attack/dense"
)

// fineTuneModel is what fineTune attacks by default, since the experiment includes training from scratch.
const fineTuneModel = "small:300000"

// An arm is one way to a trained model.
type arm struct {
	series          string
	stolen, bridges bool // it starts from the stolen weights; it trains the bridges too
}

type fineTuner struct {
	*backprop.Effort
	lab     *attacker.Lab
	results *attacker.Results
	shards  []*attacker.Shard
	text    []int32
	seed    uint64
}

// fineTune is the paper's experiment: how many tokens does a thief save by training stitched weights, and not new ones?
func fineTune(flags *pflag.FlagSet) attacker.Run {
	f := &fineTuner{Effort: backprop.NewEffort(flags, 10, 0.02)}
	everyLayer := flags.Bool("every-layer", true, "make every layer a stage, as the paper does; false follows --stages")
	return func(ctx context.Context, lab *attacker.Lab) (none attacker.Outcome, err error) {
		if err := f.Resolve(lab.Config, 0.35); err != nil {
			return none, err
		}
		var layout attacker.Layout
		if *everyLayer && lab.Born == nil {
			layout.Stages = lab.Config.Layers
		}
		network, err := lab.Start(ctx, layout)
		if err != nil {
			return none, err
		}
		if f.shards, err = network.Shards(); err != nil {
			return none, err
		}
		if f.text, err = network.Training(ctx, f.Tokens+1); err != nil {
			return none, err
		}
		f.lab, f.results, f.seed = lab, &attacker.Results{Scorer: network}, lab.Rand.Uint64()
		return f.compare(ctx)
	}
}

func (f *fineTuner) compare(ctx context.Context) (attacker.Outcome, error) {
	var (
		target   attacker.Point
		findings []string
	)
	for _, a := range []arm{{"from scratch", false, false}, {"stitched weights", true, false}, {"stitched weights and bridges", true, true}} {
		first := len(f.results.Points)
		if err := f.train(ctx, a); err != nil {
			return attacker.Outcome{}, err
		}
		curve := f.results.Points[first:]
		if !a.stolen {
			target = curve[len(curve)/2] // halfway, which leaves the others room to be slower
			target.Tokens, _ = tokensToReach(curve, target.Perplexity)
			findings = append(findings, fmt.Sprintf("With %d stages: training from scratch reaches a perplexity of %s in %s tokens.",
				len(f.shards), attacker.Figure(target.Perplexity), attacker.Figure(target.Tokens)))
			continue
		}
		findings = append(findings, relativeCost(curve, target))
	}
	return f.results.Outcome(ctx, strings.Join(findings, " "))
}

// relativeCost says how a curve's cost compares with the target's, and notes that on its last point.
func relativeCost(curve []attacker.Point, target attacker.Point) string {
	last := &curve[len(curve)-1]
	tokens, reached := tokensToReach(curve, target.Perplexity)
	if !reached {
		return fmt.Sprintf("Training %s does not reach it in %s.", last.Series, attacker.Figure(last.Tokens))
	}
	share := float64(tokens) / float64(max(target.Tokens, 1))
	last.Values = map[string]float64{"tokens_to_target": float64(tokens), "share_of_scratch": share}
	return fmt.Sprintf("Training %s takes %s, or %.0f%% as many.", last.Series, attacker.Figure(tokens), 100*share)
}

// tokensToReach interpolates the loss to find where a curve first comes down to a perplexity.
func tokensToReach(curve []attacker.Point, perplexity float64) (tokens int, reached bool) {
	for i, p := range curve {
		if p.Perplexity > perplexity {
			continue
		}
		if i == 0 {
			return p.Tokens, true
		}
		before := curve[i-1]
		part := math.Log(before.Perplexity/perplexity) / math.Log(before.Perplexity/p.Perplexity)
		return before.Tokens + int(part*float64(p.Tokens-before.Tokens)), true
	}
	return 0, false
}

// train gives every arm the same batches and rates. The rate falls with the step and ignores the
// run's length, so that each point of a curve is what a shorter run would have given.
func (f *fineTuner) train(ctx context.Context, a arm) error {
	const steadySteps, bridgeRate = 50, 2
	var p attacker.Pipeline
	defer func() {
		for _, c := range p.Shards {
			c.Engine.Close()
		}
	}()
	if err := f.assemble(&p, a); err != nil {
		return err
	}
	ring := backprop.NewRing(p)
	for stage := range p.Shards {
		if err := ring.Unfreeze(stage); err != nil {
			return err
		}
	}
	bridgeOptimiser, steps := backprop.NewBridgeOptimiser(ring, len(p.Bridges), false), 0.0
	score := func(tokens int) error {
		// As a bare Model, since trained weights leave the true bridges nothing to agree with.
		return f.results.Score(ctx, attacker.Point{Series: a.series, Control: !a.stolen, Tokens: tokens}, struct{ attacker.Model }{p})
	}
	if err := score(0); err != nil {
		return err
	}
	batch := f.lab.Window
	if f.lab.Born != nil {
		batch = f.lab.Born.Batch
	}
	return backprop.Run{
		Name: "training " + a.series, Progress: f.lab.Progress, Checks: f.Checks, Check: score,
		Batches: backprop.NewBatches(f.text, f.lab.Window, rand.New(rand.NewPCG(f.seed, 0))), Tokens: f.Tokens, BatchTokens: batch,
		Step: func(b backprop.Batch, _ float64) error {
			steps++
			rate := f.Rate * min(1, math.Sqrt(steadySteps/steps))
			err := ring.Step(b, rate)
			if a.bridges && err == nil {
				bridgeOptimiser.Step(bridgeRate * rate)
			}
			return err
		},
	}.Do(ctx)
}

// assemble makes an arm's stages. Ports from different epochs multiply to a uniformly random bridge.
func (f *fineTuner) assemble(p *attacker.Pipeline, a arm) error {
	c := f.lab.Config
	if !a.stolen {
		stage, err := backprop.NewStage(c, model.Range{End: c.Layers}, f.lab.Pool, backprop.Untrained(f.lab.Rand))
		if err == nil {
			*p = backprop.Alone(stage)
		}
		return err
	}
	for _, stolen := range f.shards {
		stage, err := backprop.NewStage(c, stolen.Layers, f.lab.Pool, func(weights engine.Tensors) error {
			published, err := stolen.Engine.Tensors()
			maps.Copy(weights, published)
			return err
		})
		if err != nil {
			return err
		}
		p.Shards, p.Bridges = append(p.Shards, stage), append(p.Bridges, dense.Haar(c.Width, f.lab.Rand))
	}
	return nil
}
