package methods

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/pflag"

	"github.com/gimbal/gimbal/simnet/attack/attacker"
	"github.com/gimbal/gimbal/simnet/attack/backprop"
	"github.com/gimbal/gimbal/simnet/attack/dense"
)

// Short runs make attention cheap. A smaller batch would cost less than the step that follows it.
const runTokens, batchTokens = 128, 256

// bridgeLearner has every shard and some text, but no two ports that fit.
type bridgeLearner struct {
	*backprop.Effort
	unknowns, stages string
	matching         int
	chain            bool

	lab     *attacker.Lab
	results *attacker.Results
	batches *backprop.Batches
}

// learnBridges trains only the bridges, to predict text.
func learnBridges(flags *pflag.FlagSet) attacker.Run {
	b := &bridgeLearner{Effort: backprop.NewEffort(flags, 2, 0.06)}
	flags.IntVar(&b.matching, "steps", defaultMatchSteps, "how many `STEPS` of the statistics attack to start from; 0 starts from random bridges")
	flags.StringVar(&b.unknowns, "unknowns", "bridges", "`WHAT` to train: bridges, each by itself, or bases, one for each stage after the entry")
	flags.StringVar(&b.stages, "add-stages", "together", "`HOW` stages join the ring: together, or singly, each trained against the head before the next is added")
	flags.BoolVar(&b.chain, "chain", false, "for comparison, attack a chain: the head is given in the last stage's basis, so one bridge fewer is unknown")
	return b.run
}

func (b *bridgeLearner) check(lab *attacker.Lab) error {
	switch {
	case b.matching < 0:
		return fmt.Errorf("--steps must be 0 or more, not %d", b.matching)
	case b.unknowns != "bases" && b.unknowns != "bridges":
		return fmt.Errorf("--unknowns must be bases or bridges, not %q", b.unknowns)
	case b.stages != "together" && b.stages != "singly":
		return fmt.Errorf("--add-stages must be together or singly, not %q", b.stages)
	case b.unknowns == "bases" && lab.Born != nil:
		return errors.New("the bridges of a model that was trained in the ring are independent, so leave out --unknowns bases")
	case b.chain && b.stages == "singly":
		return errors.New("--chain keeps the way to the head fixed, so leave out --add-stages")
	case b.chain && b.unknowns == "bases" && (!lab.Config.TiedHead || lab.Stages < 3):
		return errors.New("--unknowns bases with --chain needs a tied embedding, which gives the last stage's basis away, and at least 3 --stages")
	}
	return b.Resolve(lab.Config, 0.5)
}

func (b *bridgeLearner) run(ctx context.Context, lab *attacker.Lab) (none attacker.Outcome, err error) {
	if err := b.check(lab); err != nil {
		return none, err
	}
	network, err := lab.Start(ctx, attacker.Layout{Chain: b.chain})
	if err != nil {
		return none, err
	}
	shards, err := network.Shards()
	if err != nil {
		return none, err
	}
	text, err := network.Training(ctx, b.Tokens+1)
	if err != nil {
		return none, err
	}
	run := runTokens
	if lab.Born != nil { // It has seen nothing longer.
		run = min(run, lab.Window)
	}
	b.lab, b.results, b.batches = lab, &attacker.Results{Scorer: network}, backprop.NewBatches(text, run, lab.Rand)
	guesses, err := b.guess(ctx, shards)
	if err != nil {
		return none, err
	}
	p := attacker.CloseRing(shards, guesses)
	if b.chain {
		if p.Bridges[len(guesses)], err = network.ChainEnd(); err != nil {
			return none, err
		}
		if b.unknowns == "bases" {
			reconcile(p.Bridges)
		}
	}
	if err := b.grow(ctx, p); err != nil {
		return none, err
	}
	first, last := b.results.Points[0], b.results.Last()
	return b.results.Outcome(ctx, fmt.Sprintf(
		"Training the %s on %s tokens takes the perplexity from %s to %s, and the bridges' agreement with the true ones from %.2f to %.2f (1 is exact, 0 is chance).",
		last.Series, attacker.Figure(last.Tokens), attacker.Figure(first.Perplexity), attacker.Figure(last.Perplexity), first.Values["agreement"], last.Values["agreement"]))
}

// guess returns a start for the bridge out of each stage but the last.
func (b *bridgeLearner) guess(ctx context.Context, shards []*attacker.Shard) (bridges []dense.Matrix, err error) {
	if b.matching > 0 {
		return bridgesByStatistics(ctx, b.lab, shards, b.matching)
	}
	for range shards[1:] {
		bridges = append(bridges, dense.Haar(b.lab.Config.Width, b.lab.Rand))
	}
	return bridges, nil
}

// reconcile moves the two guesses before the last bridge, which is known, as little as makes all multiply to the identity.
func reconcile(bridges []dense.Matrix) {
	at := len(bridges) - 3
	rest := bridges[at+2]
	for _, bridge := range bridges[:at] {
		rest = dense.Mul(rest, bridge)
	}
	bridges[at] = dense.Polar(dense.Mul(bridges[at+1], rest).T().Add(1, bridges[at]))
	bridges[at+1] = dense.Mul(rest, bridges[at]).T()
}

// grow trains the whole ring, after each shorter one if stages are added singly. The shorter ones share half the tokens.
func (b *bridgeLearner) grow(ctx context.Context, p attacker.Pipeline) error {
	shards, guesses, spent := p.Shards, p.Bridges, 0
	if err := b.score(ctx, p, 0); err != nil {
		return err
	}
	if b.stages == "singly" {
		p = attacker.CloseRing(shards[:2], guesses[:1])
		for n := 2; n < len(shards); n++ {
			tokens := b.Tokens / 2 / (len(shards) - 2)
			if err := b.train(ctx, p, tokens, nil); err != nil {
				return err
			}
			// The new stage goes before the head, and the way back to the head through it stays the same.
			home := dense.TMul(guesses[n-1], p.Bridges[n-1])
			p = attacker.Pipeline{Shards: shards[:n+1], Bridges: append(slices.Clone(p.Bridges[:n-1]), guesses[n-1], home)}
			spent += tokens
		}
	}
	return b.train(ctx, p, b.Tokens-spent, func(tokens int) error { return b.score(ctx, p, spent+tokens) })
}

// train changes the pipeline's bridges in place.
func (b *bridgeLearner) train(ctx context.Context, p attacker.Pipeline, tokens int, check func(tokens int) error) error {
	ring, unknowns, bases := backprop.NewRing(p), len(p.Bridges), b.unknowns == "bases"
	if bases {
		unknowns--
	}
	if b.chain {
		unknowns--
	}
	bridgeOptimiser := backprop.NewBridgeOptimiser(ring, unknowns, bases)
	return backprop.Run{
		Name: fmt.Sprintf("training the bridges of %d stages", len(p.Shards)), Progress: b.lab.Progress,
		Batches: b.batches, Tokens: tokens, BatchTokens: batchTokens, Checks: b.Checks, Check: check,
		Step: func(batch backprop.Batch, done float64) error {
			if _, err := ring.ForwardBackward(batch); err != nil {
				return err
			}
			bridgeOptimiser.Step(b.Rate * backprop.Decay(done))
			return nil
		},
	}.Do(ctx)
}

func (b *bridgeLearner) score(ctx context.Context, p attacker.Pipeline, tokens int) error {
	point := attacker.Point{Series: fmt.Sprintf("%s of %d stages", b.unknowns, len(p.Shards)), Tokens: tokens}
	if b.chain {
		point.Series += " in a chain"
	}
	err := b.results.Score(ctx, point, p)
	if err == nil { // a long run that is interrupted has still shown its curve
		b.lab.Progress(fmt.Sprintf("perplexity %s after %s tokens", attacker.Figure(b.results.Last().Perplexity), attacker.Figure(tokens)), 0, 0)
	}
	return err
}
