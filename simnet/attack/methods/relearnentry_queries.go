package methods

import (
	"context"
	"slices"

	"github.com/gimbal/gimbal/internal/compute/sample"
	"github.com/gimbal/gimbal/internal/net/query"
	"github.com/gimbal/gimbal/simnet/attack/attacker"
	"github.com/gimbal/gimbal/simnet/attack/dense"
)

// An recordedSession is one of the attacker's own sessions, with a row of each matrix for each token.
type recordedSession struct {
	// next follows each token in the text, or is what the entry sampled there.
	tokens, next []int32
	// sent is what the entry sent on, and returned what the last stage gave back, each in its holder's basis.
	sent, returned dense.Matrix
}

// askEntry has the entry write so many tokens, and then sends those and a text as prompts,
// while it watches from the first and the last of the community's stages.
func askEntry(ctx context.Context, lab *attacker.Lab, network attacker.Network, text []int32, sampled int) (examples []recordedSession, err error) {
	var first, last attacker.Recorder
	end := len(network.Manifest().Stages) - 1
	taps := map[int]attacker.Tap{1: first.Tap}
	taps[end] = func(position int, in, out dense.Matrix) {
		if last.Tap(position, in, out); end == 1 {
			first.Tap(position, in, out)
		}
	}
	err = network.Serve(ctx, taps, func(ask attacker.Ask) error {
		prompts, err := sampleAnswers(ctx, lab, ask, text, sampled)
		prompts = slices.AppendSeq(prompts, slices.Chunk(text, lab.Window))
		for i := 0; i < len(prompts) && err == nil; i++ {
			e := recordedSession{tokens: prompts[i]}
			keepAnswer := func(ctx context.Context, r query.Request) ([]int32, error) {
				answer, err := ask(ctx, r)
				e.next = slices.Concat(e.tokens[1:], answer)
				return answer, err
			}
			e.sent, _, err = first.Send(ctx, func(ctx context.Context, _ query.Request) (_ []int32, err error) {
				_, e.returned, err = last.Send(ctx, keepAnswer, e.tokens)
				return nil, err
			}, e.tokens)
			examples = append(examples, e)
			lab.Progress("querying the entry", int64(i+1), int64(len(prompts)))
		}
		return err
	})
	return examples, err
}

// sampleAnswers returns sequences of so many tokens in all, which the entry samples on from single tokens of the text.
func sampleAnswers(ctx context.Context, lab *attacker.Lab, ask attacker.Ask, text []int32, tokens int) (sequences [][]int32, err error) {
	for left := tokens; left > 1; left -= lab.Window {
		lab.Progress("sampling from the entry", int64(tokens-left), int64(tokens))
		start := []int32{text[lab.Rand.IntN(len(text))]}
		answer, err := ask(ctx, query.Request{
			Prompt: start, MaxTokens: min(left, lab.Window) - 1, Sampling: sample.Params{Temperature: 1, TopP: 1, Seed: lab.Rand.Uint64()},
		})
		if err != nil {
			return nil, err
		}
		sequences = append(sequences, append(start, answer...))
	}
	return sequences, nil
}
