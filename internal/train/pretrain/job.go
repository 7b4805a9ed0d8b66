// Package pretrain has the rules by which a trainer and its entries schedule the training of every weight. It does no I/O.
package pretrain

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/corpus"
	"github.com/gimbal/gimbal/internal/train"
	"github.com/gimbal/gimbal/internal/train/replica"
)

// PaidPasses is how many tokens a trained one is paid as: the way back costs twice the way forwards.
const PaidPasses = 3

// MaxTokens is the longest run.
const MaxTokens = 1e15

const (
	// A model of fewer weights learns most from small steps, and does not need several machines.
	smallModel = 10e6
	// A trained model knows its context already.
	trainedWindow = 512
	// A trained model takes this share of a new one's rate.
	trainedRate = 0.03
)

// NewWindow is the default window of a new model, which must see as much of its context as it can.
func NewWindow(c model.Config) int { return min(c.Context, 2048) }

// A Job is what to train. It needs Data, and Tokens if the run is new. Other zeros keep what the run had, or suit the model's size.
type Job struct {
	// Data is a file or a folder.
	Data string
	// Tokens is the length of the whole run, however often it is resumed.
	Tokens    int64
	Optimiser string
	// Rate is the highest learning rate.
	Rate float64
	// Window is the most tokens in an example, and Batch the tokens of a step, on all routes together.
	Window, Batch int
	// AverageEvery is in steps. Zero leaves it to the entry.
	AverageEvery int
	// ReleaseEvery is in tokens. If it is negative, only the end is released.
	ReleaseEvery int64
	// Seed fixes the order of the data, and never a weight.
	Seed uint64
	// Restart begins a new run, from the weights as they are.
	Restart bool
}

// Settings are a job's, with nothing left to choose.
type Settings struct {
	Tokens    int64             `json:"tokens"`
	Optimiser replica.Optimiser `json:"optimiser"`
	Rate      float64           `json:"rate"`
	Window    int               `json:"window"`
	Batch     int               `json:"batch"`
	Seed      uint64            `json:"seed"`
}

// Progress is how far a run has come. It is stored with each round, so that everyone resumes from one place.
type Progress struct {
	Settings
	// Done counts the tokens that have been trained on.
	Done     int64           `json:"done"`
	Position corpus.Position `json:"position"`
}

// Finished also holds where there has been no run.
func (p Progress) Finished() bool { return p.Done >= p.Tokens }

// Step counts the steps that are done.
func (p Progress) Step() int { return int((p.Done + int64(p.Batch)/2) / int64(max(p.Batch, 1))) }

// PlaceOf returns a stage's part of a model.
func PlaceOf(m *manifest.Manifest, stage int) train.Place {
	return train.Place{Config: m.Config, Layers: m.Stages[stage].Layers, Number: stage, Stages: len(m.Stages)}
}

func countWeights(m *manifest.Manifest) (weights int64) {
	for stage := range m.Stages {
		weights += int64(replica.Size(PlaceOf(m, stage)))
	}
	return weights
}

// Supports says why not every weight of a publication can be trained.
func Supports(m *manifest.Manifest) error {
	if len(m.Blind) > 0 {
		return errors.New("blind layers cannot be trained, since nobody has their weights; `peernode tune` trains adapters on such a model")
	}
	return replica.Supports(m.Config)
}

// Settle fills in what the job leaves out, from the last run's settings, which may be zero, and then by the model's size.
func (j Job) Settle(m *manifest.Manifest, isNew bool, last Settings) (s Settings, err error) {
	c, window, rate := m.Config, NewWindow(m.Config), replica.DefaultRate(m.Config)
	if !isNew {
		window, rate = trainedWindow, trainedRate*rate
	}
	s = Settings{
		Tokens: cmp.Or(j.Tokens, last.Tokens), Rate: cmp.Or(j.Rate, last.Rate, rate),
		Window: cmp.Or(j.Window, last.Window, min(window, c.Context)), Seed: cmp.Or(j.Seed, last.Seed, 1),
	}
	if s.Optimiser, err = replica.ParseOptimiser(cmp.Or(j.Optimiser, string(last.Optimiser))); err != nil {
		return s, err
	}
	if err := train.CheckWindow(c, s.Window); err != nil {
		return s, err
	}
	examples := max(6*c.Width/s.Window, leastExamples)
	if countWeights(m) >= smallModel { // They fill the ring twice.
		examples = min(max(examples, 2*(len(m.Stages)+1)), train.MaxMinibatchTokens/s.Window)
	}
	if s.Batch = cmp.Or(j.Batch, examples*s.Window); j.Batch == 0 && s.Window == last.Window {
		s.Batch = last.Batch
	}
	switch {
	case s.Tokens == 0:
		return s, fmt.Errorf("say how long to train, with --tokens; a new model of this size learns well from about %s", humanize.Comma(20*countWeights(m)))
	case s.Tokens < 0 || s.Tokens > MaxTokens:
		return s, fmt.Errorf("--tokens is from 1 to %g", MaxTokens)
	case s.Batch < s.Window || s.Batch > train.MaxMinibatchTokens:
		return s, fmt.Errorf("--batch is in tokens, from the --window of %d to %d", s.Window, train.MaxMinibatchTokens)
	case !(s.Rate > 0 && s.Rate <= 1):
		return s, errors.New("--rate is above 0, and at most 1")
	case j.AverageEvery < 0:
		return s, errors.New("--average-every is at least 1 step")
	}
	return s, nil
}

// Begin returns where the job starts, after the last run. start is the first position of its data.
func (j Job) Begin(s Settings, start corpus.Position, last Progress) (Progress, error) {
	switch sameData := start.Data == last.Position.Data; {
	case j.Restart, last.Finished() && !sameData:
		return Progress{Settings: s, Position: start}, nil
	case !sameData:
		return last, fmt.Errorf("an unfinished run, at %s of %s tokens, had other data or another --window or --seed; give the same to go on, or add --restart, which keeps the weights",
			humanize.Comma(last.Done), humanize.Comma(last.Tokens))
	case s.Tokens < last.Done && s.Tokens != last.Tokens:
		return last, fmt.Errorf("this run has had %s tokens already, and --tokens counts those too; give more, or add --restart, which keeps the weights", humanize.Comma(last.Done))
	}
	return Progress{Settings: s, Done: last.Done, Position: last.Position}, nil
}

// A Plan is what a job will do, and at what cost.
type Plan struct {
	Settings
	// Done counts the tokens that the run has had already.
	Done int64          `json:"done"`
	Data corpus.Summary `json:"data"`
	// Example is the first, with what is learnt marked.
	Example string `json:"example"`
	Weights int64  `json:"weights"`
	// Credits is what the entries will owe the holders for the rest, if all of their work is accepted.
	Credits float64 `json:"credits"`
	// Memory is about what training takes at a holder of each stage with PlannedLoad, in bytes.
	Memory []int64 `json:"memory"`
}

// NewPlan describes the rest of a run.
func NewPlan(m *manifest.Manifest, from Progress, data corpus.Summary) Plan {
	plan := Plan{Settings: from.Settings, Done: from.Done, Data: data, Weights: countWeights(m)}
	for stage, held := range m.Stages {
		plan.Memory = append(plan.Memory, PlannedLoad(from.Window).Memory(PlaceOf(m, stage)))
		if stage > 0 {
			plan.Credits += PaidPasses * float64(max(from.Tokens-from.Done, 0)) * float64(held.Layers.Len()) * float64(m.Prices.LayerToken)
		}
	}
	return plan
}

// A Kind is what an event tells of.
type Kind string

// The kinds, and the fields that each sets besides Step and Tokens.
const (
	Began    Kind = "began"    // Plan
	Stepped  Kind = "stepped"  // Loss, of one minibatch before its step, and Routes
	Measured Kind = "measured" // Loss, on held-out examples
	Averaged Kind = "averaged" // Round, which is saved
	Released Kind = "released" // Revision and Round
	Waiting  Kind = "waiting"  // Text, which says for what
	Warned   Kind = "warned"   // Text, and Round if it only tells of work that a round did not accept
)

// An Event is a run's progress. Step and Tokens go back to the last round's if work is lost.
type Event struct {
	Kind   Kind  `json:"kind"`
	Step   int   `json:"step"`
	Tokens int64 `json:"tokens"`
	// Loss is in nats a target.
	Loss     float64 `json:"loss,omitempty"`
	Round    int     `json:"round,omitempty"`
	Revision int     `json:"revision,omitempty"`
	// Routes counts those that work at once.
	Routes int    `json:"routes,omitempty"`
	Text   string `json:"text,omitempty"`
	Plan   *Plan  `json:"plan,omitempty"`
}

// A Result is where a run stands. Tokens, Steps and Revision are the whole run's, and the rest cover one call.
type Result struct {
	Tokens   int64
	Steps    int
	Revision int
	HeldOut  float64
	// Trained counts tokens, and Busy is the time that they took, with averaging and all but the last held-out loss.
	Trained int64
	Busy    time.Duration
	// Retried counts the minibatches that failed or were dropped, and Rotations those of links while a minibatch was on them.
	Rounds, Retried, Rotations int
	// Averaged counts the bytes of changes that the rounds moved.
	Averaged int64
	// Accepted and Rejected count each holder's tokens. Only the accepted are paid.
	Accepted, Rejected map[peer.ID]int64
}
