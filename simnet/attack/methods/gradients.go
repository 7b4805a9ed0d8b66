package methods

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/gimbal/gimbal/simnet/attack/attacker"
	"github.com/gimbal/gimbal/simnet/attack/backprop"
	"github.com/gimbal/gimbal/simnet/attack/dense"
)

const (
	shareOfAnswers = "share_of_answers_read"
	shareOfTurns   = "share_of_turns_told"
)

// A gradientAttack holds stages while someone else fine-tunes.
type gradientAttack struct {
	observed, prompts []int
	probes            int

	lab      *attacker.Lab
	network  attacker.Network
	results  *attacker.Results
	findings []string
}

// readGradients holds each stage for one pass of a tuner's run. One pass lets it read the text, and all of them give the bridges.
func readGradients(flags *pflag.FlagSet) attacker.Run {
	l := &gradientAttack{}
	flags.IntSliceVar(&l.observed, "tokens", nil, "the `COUNTS` of the tuner's tokens to solve for the bridges from (default: once and twice the model's width)")
	flags.IntSliceVar(&l.prompts, "prompts", []int{512, 4096}, "the `COUNTS` of its own tokens, sent as a client, from which it learns to read states")
	flags.IntVar(&l.probes, "probes", 2048, "for how many `TOKENS` of the vocabulary it probes the head, as a tuner; 0 for none")
	return l.run
}

func (l *gradientAttack) check(lab *attacker.Lab) error {
	if len(l.observed) == 0 {
		l.observed = []int{lab.Config.Width, 2 * lab.Config.Width}
	}
	counts := slices.Concat(l.observed, l.prompts)
	if len(l.prompts) == 0 || slices.Min(counts) < 1 || slices.Max(counts) > backprop.MaxTokens {
		return fmt.Errorf("--tokens and --prompts take counts from 1 to %d", backprop.MaxTokens)
	}
	if l.probes < 0 || l.probes == 1 {
		return errors.New("--probes must be 0, or at least 2")
	}
	l.lab, l.probes = lab, min(l.probes, lab.Config.Vocab)
	slices.Sort(l.prompts)
	return nil
}

func (l *gradientAttack) run(ctx context.Context, lab *attacker.Lab) (none attacker.Outcome, err error) {
	if err := l.check(lab); err != nil {
		return none, err
	}
	if l.network, err = lab.Start(ctx, attacker.Layout{}); err != nil {
		return none, err
	}
	l.results = &attacker.Results{Scorer: l.network}
	stages := make([]int, len(l.network.Manifest().Stages))
	for stage := range stages {
		stages[stage] = stage
	}
	passes, err := l.network.ObserveTuning(ctx, slices.Max(l.observed), stages...)
	if err != nil {
		return none, err
	}
	last := len(passes) - 1
	if last > 1 {
		if _, _, err := l.readStates(ctx, 1, passes[1]); err != nil {
			return none, err
		}
	}
	if err := l.readLastStage(ctx, last, passes[last]); err != nil {
		return none, err
	}
	if err := l.solve(ctx, passes); err != nil {
		return none, err
	}
	return l.results.Outcome(ctx, strings.Join(l.findings, " "))
}

func (l *gradientAttack) addFinding(format string, args ...any) {
	l.findings = append(l.findings, fmt.Sprintf(format, args...))
}

// addPoint adds a point for transcripts that cost the attacker so many tokens of its own.
func (l *gradientAttack) addPoint(series string, tokens int, pass attacker.Pass, transcripts []attacker.Transcript) attacker.Accuracy {
	accuracy := pass.Score(transcripts)
	l.results.Points = append(l.results.Points, attacker.Point{Series: series, Tokens: tokens, Values: map[string]float64{
		shareRead: accuracy.Tokens, shareOfAnswers: accuracy.Answers, shareOfTurns: accuracy.Turns,
	}})
	return accuracy
}

// readStates takes a stage in a new epoch, and sends prompts. It returns its best transcripts, and how many tokens they cost.
func (l *gradientAttack) readStates(ctx context.Context, stage int, pass attacker.Pass) (transcripts []attacker.Transcript, count int, err error) {
	if err := l.network.Rotate(ctx); err != nil {
		return nil, 0, err
	}
	text, states, err := recordOwnPrompts(ctx, l.lab, l.network, stage, slices.Max(l.prompts))
	if err != nil {
		return nil, 0, err
	}
	if stage == 1 {
		l.addPoint("by frequency alone", 0, pass, transcribe(pass.Examples, byFrequency(l.lab.Config.Vocab, text)))
		l.results.Points[len(l.results.Points)-1].Control = true
	}
	var accuracy attacker.Accuracy
	for _, count = range l.prompts {
		count = min(count, len(text))
		d, err := newDictionary(l.lab.Config.Vocab, text[:count], states.Slice(0, count))
		if err != nil {
			return nil, 0, err
		}
		transcripts = transcribe(pass.Examples, d.read)
		accuracy = l.addPoint(fmt.Sprintf("stage %d, states", stage), count, pass, transcripts)
	}
	l.addFinding("After %s tokens of its own prompts, the holder of stage %d reads %.0f%% of the tuner's tokens from their states.", attacker.Figure(count), stage, 100*accuracy.Tokens)
	return transcripts, count, nil
}

// readLastStage adds the gradients that come from the head to what the states say.
func (l *gradientAttack) readLastStage(ctx context.Context, stage int, pass attacker.Pass) error {
	transcripts, cost, err := l.readStates(ctx, stage, pass)
	if err != nil {
		return err
	}
	series := fmt.Sprintf("stage %d, states and gradients", stage)
	findTurns(pass.Examples, transcripts)
	accuracy := l.addPoint(series, cost, pass, transcripts)
	l.addFinding("Its gradients tell question from answer at %.0f%% of the positions.", 100*accuracy.Turns)
	withHead := func(source string, tokens int, rows dense.Matrix) (attacker.Accuracy, error) {
		h, err := newHeadReader(rows)
		if err != nil {
			return attacker.Accuracy{}, err
		}
		return l.addPoint(series+", "+source, cost+tokens, pass, h.readAnswers(pass.Examples, transcripts)), nil
	}
	if l.probes > 0 {
		rows, err := probeHead(ctx, l.network, stage, l.probes)
		if err == nil {
			accuracy, err = withHead("and probes", l.probes, rows)
		}
		if err != nil {
			return err
		}
		l.addFinding("If it may tune too, %s probes of the head let it read %.0f%% of the answers.", attacker.Figure(l.probes), 100*accuracy.Answers)
	}
	held, err := l.network.Steal(stage)
	if err != nil {
		return err
	}
	rows, err := ancestorsHead(ctx, l.lab, l.network.Stages()[0], held.Shard)
	if errors.Is(err, attacker.ErrNoBase) {
		l.addFinding("No public ancestor was tried; --base names one.")
		return nil
	}
	if err == nil {
		accuracy, err = withHead("and a public ancestor", 0, rows)
	}
	l.addFinding("With a public ancestor's head it reads %.0f%% of the answers.", 100*accuracy.Answers)
	return err
}

// transcribe takes a reader's first choices. States do not show which tokens are learnt, so it guesses that all are.
func transcribe(examples []attacker.Example, read attacker.Reader) (transcripts []attacker.Transcript) {
	for _, e := range examples {
		n := e.In.States.Rows + 1
		t := attacker.Transcript{Tokens: slices.Repeat([]int32{-1}, n), Learnt: slices.Repeat([]bool{true}, n)}
		t.Learnt[0] = false
		read(e.In.States, func(position int, logits []float32) { t.Tokens[position] = int32(firstChoice(logits)) })
		transcripts = append(transcripts, t)
	}
	return transcripts
}

func firstChoice(scores []float32) int { return slices.Index(scores, slices.Max(scores)) }

// findTurns is for the last stage, where a row without a target has a gradient of zeros.
func findTurns(examples []attacker.Example, transcripts []attacker.Transcript) {
	for i, e := range examples {
		for row := range e.Out.Gradient.Rows {
			transcripts[i].Learnt[row+1] = dense.Norm(e.Out.Gradient.Row(row)) > 0
		}
	}
}
