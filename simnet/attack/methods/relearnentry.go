package methods

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/simnet/attack/attacker"
	"github.com/gimbal/gimbal/simnet/attack/backprop"
)

// entryLearner has every stage but the entry, from one epoch.
type entryLearner struct {
	*backprop.Effort
	depths                   []int
	queries, sampled, layers int

	// The rest is for the depth in hand.
	lab     *attacker.Lab
	network attacker.Network
	results *attacker.Results
	held    attacker.Pipeline // with no bridge out of its last stage
	depth   int
}

// relearnEntry trains a stand-in for the shielded entry: from text alone, and from the attacker's own queries.
func relearnEntry(flags *pflag.FlagSet) attacker.Run {
	e := &entryLearner{Effort: backprop.NewEffort(flags, 1, 0.02)}
	flags.IntSliceVar(&e.depths, "depths", []int{1, 4}, "the entry's `DEPTHS` to try, in layers")
	flags.IntVar(&e.queries, "queries", 0, "how many `TOKENS` of text to send as prompts; 0 fits the whole attack into a minute or two")
	flags.IntVar(&e.sampled, "sampled", 64, "how many more `TOKENS` to have the entry write")
	flags.IntVar(&e.layers, "layers", 2, "the most `LAYERS` that the stand-in has")
	return e.run
}

func (e *entryLearner) check(lab *attacker.Lab) error {
	if e.queries < 0 || e.queries > backprop.MaxTokens || e.sampled < 0 || e.sampled > backprop.MaxTokens || e.layers < 1 {
		return fmt.Errorf("--queries and --sampled must be from 0 to %d, and --layers at least 1", backprop.MaxTokens)
	}
	for _, depth := range e.depths {
		if depth < 1 {
			return errors.New("--depths must each be at least 1")
		}
		if _, err := model.Cut(lab.Config, lab.Stages, depth); err != nil {
			return fmt.Errorf("--depths: %w", err)
		}
	}
	if e.queries == 0 {
		e.queries = backprop.Affordable(lab.Config, 0.5/float64(len(e.depths)))
	}
	return e.Resolve(lab.Config, 0.25/float64(len(e.depths)))
}

func (e *entryLearner) run(ctx context.Context, lab *attacker.Lab) (outcome attacker.Outcome, err error) {
	if err := e.check(lab); err != nil {
		return outcome, err
	}
	e.lab = lab
	var findings []string
	for i, depth := range e.depths {
		if err := e.start(ctx, depth); err != nil {
			return outcome, err
		}
		if err := e.fromText(ctx, "text alone", e.held); err != nil {
			return outcome, err
		}
		if err := e.fromQueries(ctx); err != nil {
			return outcome, err
		}
		got := e.results.Points[len(e.results.Points)-3:]
		findings = append(findings, fmt.Sprintf(
			"At a depth of %d, a stand-in reaches a perplexity of %s from %s tokens of text, and %s from %s tokens of queries (%s if it had the true head).",
			depth, attacker.Figure(got[0].Perplexity), attacker.Figure(got[0].Tokens), attacker.Figure(got[1].Perplexity), attacker.Figure(got[1].Tokens), attacker.Figure(got[2].Perplexity)))
		if i == len(e.depths)-1 {
			if err := e.fromText(ctx, "no stolen stages", attacker.Pipeline{}); err != nil {
				return outcome, err
			}
			alone := e.results.Last()
			findings = append(findings, fmt.Sprintf("With the same text and no stolen stages it reaches %s.", attacker.Figure(alone.Perplexity)))
			if outcome.Intact, err = e.network.Intact(ctx); err != nil {
				return outcome, err
			}
		}
		outcome.Points = append(outcome.Points, e.results.Points...)
		if err := e.network.Close(); err != nil {
			return outcome, err
		}
	}
	outcome.Finding = strings.Join(findings, " ")
	return outcome, nil
}

// start publishes the model with an entry of some depth, and steals the other stages at one instant.
func (e *entryLearner) start(ctx context.Context, depth int) (err error) {
	if e.network, err = e.lab.Start(ctx, attacker.Layout{EntryLayers: depth}); err != nil {
		return err
	}
	stolen, err := attacker.StealFrom(e.network, 1)
	if err != nil {
		return err
	}
	e.depth, e.results, e.held = depth, &attacker.Results{Scorer: e.network}, attacker.Stitch(stolen)
	e.held.Bridges = e.held.Bridges[:len(stolen)-1]
	return nil
}

func (e *entryLearner) point(series string, tokens int, control bool) attacker.Point {
	return attacker.Point{
		Series: fmt.Sprintf("%s, depth %d", series, e.depth), Tokens: tokens, Control: control,
		Values: map[string]float64{"entry_layers": float64(e.depth)},
	}
}

// fromText trains the stand-in through the held stages.
func (e *entryLearner) fromText(ctx context.Context, series string, held attacker.Pipeline) error {
	text, err := e.network.Training(ctx, e.Tokens+1)
	if err != nil {
		return err
	}
	s, err := newStandIn(e.lab, held, text, min(e.layers, e.depth))
	if err != nil {
		return err
	}
	defer s.entry().Engine.Close()
	ring := backprop.NewRing(s.Pipeline)
	if err := ring.Unfreeze(0); err != nil {
		return err
	}
	const leastSteps = 64
	length := min(e.lab.Window, max(leastSteps, e.Tokens/leastSteps))
	return backprop.Run{
		Name: "training a stand-in: " + series, Progress: e.lab.Progress, Checks: e.Checks,
		Batches: backprop.NewBatches(text, length, e.lab.Rand), Tokens: e.Tokens, BatchTokens: length,
		Step: func(b backprop.Batch, done float64) error {
			return ring.Step(s.words.batch(b), e.Rate*backprop.Decay(done))
		},
		Check: func(tokens int) error { return e.results.Score(ctx, e.point(series, tokens, len(held.Shards) == 0), s) },
	}.Do(ctx)
}

// fromQueries trains the stand-in on what the attacker's holders see of its own sessions.
func (e *entryLearner) fromQueries(ctx context.Context) error {
	text, err := e.network.Training(ctx, e.queries)
	if err != nil {
		return err
	}
	examples, err := askEntry(ctx, e.lab, e.network, text[:min(len(text), e.queries)], e.sampled)
	if err != nil {
		return err
	}
	var seen []int32
	for _, example := range examples {
		seen = append(seen, example.tokens...)
	}
	s, err := newStandIn(e.lab, e.held, seen, min(e.layers, e.depth))
	if err != nil {
		return err
	}
	defer s.entry().Engine.Close()
	if err := s.imitate(ctx, e.lab, examples, e.Rate); err != nil {
		return err
	}
	if err := e.results.Score(ctx, e.point("queries", len(seen), false), s); err != nil {
		return err
	}
	return e.scoreWithTrueHead(ctx, s, len(seen))
}

// scoreWithTrueHead shows how much of the protection is due to the entry's layers, and how much to its head.
func (e *entryLearner) scoreWithTrueHead(ctx context.Context, s *standIn, tokens int) error {
	e.network.LiftReach()
	all, err := attacker.StealFrom(e.network, 0)
	if err != nil {
		return err
	}
	control := withTrueHead{standIn: *s, head: all[0].Shard}
	control.Bridges = slices.Concat(s.Bridges[:1], attacker.Stitch(all).Bridges[1:])
	return e.results.Score(ctx, e.point("queries and the true head", tokens, true), control)
}
