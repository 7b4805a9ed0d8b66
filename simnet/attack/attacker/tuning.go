package attacker

import (
	"context"

	"github.com/gimbal/gimbal/simnet/attack/dense"
)

// Tuning is the part of a Network that fine-tunes.
type Tuning interface {
	// ObserveTuning has a tuner train on so many tokens or a few more, which are neither scored nor the attacker's. Each example
	// is a question, which is not learnt, and an answer. The run makes a pass for each of the stages, and during that pass alone the attacker holds it.
	ObserveTuning(ctx context.Context, tokens int, stages ...int) ([]Pass, error)
	// Probe has the attacker tune, while it holds a stage. Each example is the one token, with one of the targets.
	Probe(ctx context.Context, stage int, token int32, targets []int32) ([]Example, error)
}

// A Pass is what a holder saw of one pass over a tuner's examples.
type Pass struct {
	// Examples are in the order in which they came, which differs between passes.
	Examples []Example
	// Score scores a transcript of each example. An attack may report it, but must not use it to choose a guess.
	Score func([]Transcript) Accuracy
}

// An Example is one sequence as a holder sees it, in its stage's basis: on arrival from the stage before, and on its way to the next.
type Example struct{ In, Out Flow }

// A Flow is the states at one place, and the loss's gradient with respect to them.
type Flow struct{ States, Gradient dense.Matrix }

// A Transcript is a guess at an example. It has a token for each row, and then the last row's target.
type Transcript struct {
	// Tokens has -1 where there is no guess.
	Tokens []int32
	// Learnt says of each token whether it is a target.
	Learnt []bool
}

// Accuracy is the shares that a pass's transcripts got right: of all tokens, of the learnt ones, and of the claims in Learnt.
type Accuracy struct{ Tokens, Answers, Turns float64 }
