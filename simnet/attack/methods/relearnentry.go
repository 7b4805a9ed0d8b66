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
	"github.com/gimbal/gimbal/simnet/attack/dense"
)

// entryLearner has every stage but the entry, from one epoch, and is a client.
type entryLearner struct {
	*backprop.Effort
	depths                   []int
	queries, sampled, layers int

	// The rest is for the depth in hand.
	lab     *attacker.Lab
	network attacker.Network
	results *attacker.Results
	held    attacker.Pipeline // with the identity as the bridge out of its last stage
	depth   int
}

// relearnEntry builds a stand-in for the shielded entry, with no public base. It asks for every token once to make a table
// of states, fits small layers to what context adds, and ties a head to the table.
func relearnEntry(flags *pflag.FlagSet) attacker.Run {
	e := &entryLearner{Effort: backprop.NewEffort(flags, 1, 0.02)}
	flags.IntSliceVar(&e.depths, "depths", []int{1, 4}, "the entry's `DEPTHS` to try, in layers")
	flags.IntVar(&e.queries, "queries", 0, "how many `TOKENS` of text to send as prompts, besides each token once; 0 fits the whole attack into a minute or two")
	flags.IntVar(&e.sampled, "sampled", 64, "how many more `TOKENS` to have the entry write, for the head to learn from")
	flags.IntVar(&e.layers, "layers", 2, "the most `LAYERS` that the stand-in has")
	return func(ctx context.Context, lab *attacker.Lab) (attacker.Outcome, error) {
		if lab.Born != nil && !flags.Changed("depths") {
			e.depths = []int{lab.Born.EntryLayers}
		}
		return e.run(ctx, lab)
	}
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
		e.queries = min(backprop.Affordable(lab.Config, 2/float64(len(e.depths))), 1<<16)
	}
	if e.Tokens == 0 {
		e.Tokens = e.queries / 2
	}
	return e.Resolve(lab.Config, 0)
}

func (e *entryLearner) run(ctx context.Context, lab *attacker.Lab) (outcome attacker.Outcome, err error) {
	if err := e.check(lab); err != nil {
		return outcome, err
	}
	e.lab = lab
	var findings []string
	for _, depth := range e.depths {
		if err := errors.Join(e.start(ctx, depth), ctx.Err()); err != nil {
			return outcome, err
		}
		if err := e.learn(ctx); err != nil {
			return outcome, err
		}
		got := e.results.Points[len(e.results.Points)-3:]
		findings = append(findings, fmt.Sprintf(
			"At a depth of %d, a stand-in reaches a perplexity of %s from %s tokens (%s if it had the true head). Counting pairs in the same text, with no stolen stage, gives %s.",
			depth, attacker.Figure(got[0].Perplexity), attacker.Figure(got[0].Tokens), attacker.Figure(got[2].Perplexity), attacker.Figure(got[1].Perplexity)))
		if outcome.Intact, err = e.network.Intact(ctx); err != nil {
			return outcome, err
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
	e.held.Bridges[len(stolen)-1] = dense.Identity(e.lab.Config.Width)
	return nil
}

func (e *entryLearner) score(ctx context.Context, series string, tokens int, control bool, m attacker.Model) error {
	return e.results.Score(ctx, attacker.Point{
		Series: fmt.Sprintf("%s, depth %d", series, e.depth), Tokens: tokens, Control: control,
		Values: map[string]float64{"entry_layers": float64(e.depth)},
	}, m)
}

// learn scores the stand-in at each check, and then two controls.
func (e *entryLearner) learn(ctx context.Context) error {
	text, err := e.network.Training(ctx, e.queries+e.Tokens)
	if err != nil {
		return err
	}
	if len(text) < e.queries+e.Tokens {
		return fmt.Errorf("the text has %d tokens for the attacker, who needs %d; give a longer --text, or fewer --queries and --tokens", len(text), e.queries+e.Tokens)
	}
	// The head learns from other text than the frequencies do, or it would learn that no new token ever comes.
	prompts, lessons := text[:e.queries], slices.Collect(slices.Chunk(text[e.queries:][:e.Tokens], e.lab.Window))
	entry, err := e.network.Front(1)
	if err != nil {
		return err
	}
	front, err := imitateFront(ctx, e.lab, entry, prompts, min(e.layers, e.depth), e.Rate)
	if err != nil {
		return err
	}
	defer front.layers.Engine.Close()
	written, err := sampleAnswers(ctx, e.lab, e.network, prompts, e.sampled)
	if err != nil {
		return err
	}
	s, used := &standIn{front: front, held: e.held}, 0
	lessons = append(written, lessons...)
	var states []dense.Matrix
	var targets []int32
	for i, lesson := range lessons {
		x, err := s.forward(lesson)
		if err := errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		states, targets, used = append(states, x.Slice(0, x.Rows-1)), append(targets, lesson[1:]...), used+len(lesson)
		e.lab.Progress("running the stolen stages", int64(i+1), int64(len(lessons)))
		if (i+1)*e.Checks/len(lessons) == i*e.Checks/len(lessons) {
			continue
		}
		if s.head, err = fitHead(ctx, e.lab, front.table, attacker.NewUnigram(e.lab.Config.Vocab, prompts), dense.Stack(states...), targets); err != nil {
			return err
		}
		if err := e.score(ctx, "queries", e.lab.Config.Vocab+len(prompts)+used, false, s); err != nil {
			return err
		}
	}
	if err := e.score(ctx, "no stolen stages", len(prompts)+used, true, attacker.NewBigram(e.lab.Config.Vocab, slices.Concat(prompts, slices.Concat(lessons...)))); err != nil {
		return err
	}
	return e.scoreWithTrueHead(ctx, s, e.lab.Config.Vocab+len(prompts))
}

// scoreWithTrueHead shows how much of the protection is due to the entry's layers, and how much to its head.
func (e *entryLearner) scoreWithTrueHead(ctx context.Context, s *standIn, tokens int) error {
	e.network.LiftReach()
	all, err := attacker.StealFrom(e.network, 0)
	if err != nil {
		return err
	}
	control := &standIn{front: s.front, held: attacker.Pipeline{Shards: s.held.Shards, Bridges: attacker.Stitch(all).Bridges[1:]}, head: all[0].Logits}
	return e.score(ctx, "queries and the true head", tokens, true, control)
}

// A standIn is the attacker's own entry, round the stages that it holds. It is an attacker.Model.
type standIn struct {
	front *imitation
	held  attacker.Pipeline
	head  head
}

// A head calls each with the logits of every row.
type head func(x dense.Matrix, each func(row int, logits []float32)) error

func (s *standIn) forward(tokens []int32) (dense.Matrix, error) {
	x, err := s.front.forward(tokens)
	if err != nil {
		return x, err
	}
	return s.held.Pass(x)
}

// Predict implements attacker.Model.
func (s *standIn) Predict(tokens []int32, each func(position int, logits []float32)) error {
	x, err := s.forward(tokens)
	if err != nil {
		return err
	}
	return s.head(x, each)
}

// sampleAnswers returns sequences of so many tokens in all, which the entry samples on from single tokens of the text.
func sampleAnswers(ctx context.Context, lab *attacker.Lab, network attacker.Network, text []int32, tokens int) (sequences [][]int32, err error) {
	if tokens < 2 {
		return nil, nil
	}
	err = network.Serve(ctx, nil, func(ask attacker.Ask) error {
		for left := tokens; left > 1; left -= lab.Window {
			lab.Progress("sampling from the entry", int64(tokens-left), int64(tokens))
			start := []int32{text[lab.Rand.IntN(len(text))]}
			answer, err := ask(ctx, attacker.Request{Prompt: start, MaxTokens: min(left, lab.Window) - 1, Temperature: 1, Seed: lab.Rand.Uint64()})
			if err != nil {
				return err
			}
			sequences = append(sequences, append(start, answer...))
		}
		return nil
	})
	return sequences, err
}
