package methods

import (
	"context"
	"fmt"

	"github.com/gimbal/gimbal/simnet/attack/attacker"
	"github.com/gimbal/gimbal/simnet/attack/dense"
)

// A seatReader reads text from what seats receive. The first blind layer's input is the state there, up to its length.
type seatReader struct {
	lab     *attacker.Lab
	network attacker.Network
	// prompt is the attacker's own, and text is what it takes frequencies from.
	prompt, text []int32
	// public and weights are nil if there is no base.
	public  *baseReader
	weights attacker.Weights
	points  []attacker.Point
}

func newSeatReader(ctx context.Context, lab *attacker.Lab) (r *seatReader, err error) {
	r = &seatReader{lab: lab}
	if r.network, err = lab.Start(ctx, attacker.Layout{}); err != nil {
		return nil, err
	}
	if r.text, err = r.network.Training(ctx, min(studyTokens, 8*lab.Window)); err != nil {
		return nil, err
	}
	if r.prompt = r.text[:lab.Window]; lab.Base == "" {
		return r, nil
	}
	entry, err := lab.Public(ctx, r.network.Stages()[0])
	if err != nil {
		return nil, err
	}
	if r.weights, err = entry.Weights(); err != nil {
		return nil, err
	}
	var front attacker.Front = embeddings{entry}
	if first := r.network.Blind().First; first > 0 {
		before, err := publicPipeline(ctx, lab, []attacker.Layers{{End: first}})
		if err != nil {
			return nil, err
		}
		front = attacker.NewFront(before)
	}
	r.public, err = newBaseReader(ctx, lab, front, r.text, 1)
	return r, err
}

// embeddings is the attacker.Front of a model's first layer.
type embeddings struct{ entry *attacker.Shard }

func (e embeddings) Forward(prompt []int32) (dense.Matrix, error)  { return e.entry.Embed(prompt) }
func (e embeddings) After(_, tokens []int32) (dense.Matrix, error) { return e.entry.Embed(tokens) }

// read calls score with each way to read some views of a window's states.
func (r *seatReader) read(haul *attacker.Haul, views []attacker.Masked, score func(series string, states dense.Matrix, read attacker.Reader)) error {
	if len(views) == 0 {
		score("by frequency alone", dense.New(r.lab.Window, 1), byFrequency(r.lab.Config.Vocab, r.text))
		return nil
	}
	states := bestUnmasked(views)
	d, err := newDictionary(r.lab.Config.Vocab, r.prompt, bestUnmasked(haul.Own).UnitRows())
	if err != nil {
		return err
	}
	score("with its own prompt", states, d.read)
	if r.public != nil {
		basis := findSharesBasis(r.lab, r.weights, r.network.Blind(), guessMatrices(r.lab, haul.Shares))
		score("with the base", dense.MulT(states, basis), r.public.match)
	}
	return nil
}

// best returns the most that any point of a case has of a value.
func (r *seatReader) best(label, value string) (most float64) {
	for _, p := range r.points {
		if p.Label == label {
			most = max(most, 100*p.Values[value])
		}
	}
	return most
}

func (r *seatReader) outcome(ctx context.Context, whose, more string) (attacker.Outcome, error) {
	results := attacker.Results{Scorer: r.network, Points: r.points}
	return results.Outcome(ctx, fmt.Sprintf("Holding %s, it reads %.1f%% of %s tokens, and with %s it guesses %.1f%%. With %s it reads %.1f%%.%s",
		inTurn, r.best(inTurn, shareRead), whose, noShares, r.best(noShares, shareRead), twoSeats, r.best(twoSeats, shareRead), more))
}

// readPromptSeats watches another client send the same prompt while it holds each seat.
func readPromptSeats(ctx context.Context, lab *attacker.Lab) (none attacker.Outcome, err error) {
	r, err := newSeatReader(ctx, lab)
	if err != nil {
		return none, err
	}
	err = besiege(ctx, r.network, attacker.Watch{Prompt: r.prompt, Client: true}, func(point attacker.Point, haul *attacker.Haul) error {
		return r.read(haul, haul.Client, func(series string, states dense.Matrix, read attacker.Reader) {
			reading := haul.ScoreReader(states, read)
			point.Series, point.Perplexity, point.Values = series, reading.Perplexity, map[string]float64{shareRead: reading.Share}
			r.points = append(r.points, point)
		})
	})
	if err != nil {
		return none, err
	}
	return r.outcome(ctx, "another client's", "")
}

// readGradientsSeats watches a tuner train on the same example while it holds each seat.
func readGradientsSeats(ctx context.Context, lab *attacker.Lab) (none attacker.Outcome, err error) {
	r, err := newSeatReader(ctx, lab)
	if err != nil {
		return none, err
	}
	err = besiege(ctx, r.network, attacker.Watch{Prompt: r.prompt, Tuner: true}, func(point attacker.Point, haul *attacker.Haul) error {
		return r.read(haul, haul.Tuner, func(series string, states dense.Matrix, read attacker.Reader) {
			example := []attacker.Example{{In: attacker.Flow{States: states}}}
			transcripts := transcribe(example, read)
			if len(haul.Gradient) > 0 {
				example[0].Out.Gradient = bestUnmasked(haul.Gradient)
				findTurns(example, transcripts)
			}
			got := haul.ScoreTranscript(transcripts[0])
			point.Series, point.Values = series, map[string]float64{shareRead: got.Tokens, shareOfAnswers: got.Answers, shareOfTurns: got.Turns}
			r.points = append(r.points, point)
		})
	})
	if err != nil {
		return none, err
	}
	return r.outcome(ctx, "a tuner's", fmt.Sprintf(" It tells question from answer at %.0f%%, %.0f%% and %.0f%% of the positions.",
		r.best(inTurn, shareOfTurns), r.best(noShares, shareOfTurns), r.best(twoSeats, shareOfTurns)))
}
