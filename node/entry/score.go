package entry

import (
	"bytes"
	"context"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/gimbal/gimbal/internal/compute/sample"
	"github.com/gimbal/gimbal/internal/compute/stage"
	"github.com/gimbal/gimbal/internal/net/query"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/node/entry/session"
)

// Two texts that differ in one token would give away a log-probability, however long they were. So unless the client may have
// those, each token's loss gets fresh noise of this variance. Repeating a token then narrows it down no faster than sampling
// between two tokens does, at the same price, while the mean over a file stays sharp.
const tokenVariance = 1

// score answers a request that has marks with its Done alone. It neither resumes a cache nor leaves one, since it needs every state.
func (a *answers) score(ctx context.Context, channel *wire.Channel, request query.Request) error {
	terms := session.Request{Need: session.Need{Version: request.Version}, Prompt: len(request.Prompt), Capacity: len(request.Prompt), NoWait: request.NoWait}
	meter := a.admission.newMeter(channel.Peer(), 1)
	route := a.newSingleRoute(terms, nil, meter)
	var score query.Score
	err := route.open(ctx) // Nothing is charged while there is no route.
	if err == nil {
		err = meter.charge(ctx, len(request.Prompt))
	}
	if err == nil {
		channel.Send(query.KindAccepted, struct{}{})
		score, err = a.scoreOn(ctx, route, request)
	}
	done, _ := route.close(nil)
	if a.audits.noteSession(meter.Charged, terms.Capacity, request.Version); err != nil {
		return err
	}
	if member, _ := a.members.Member(channel.Peer()); !a.manifest.Logprobs && !member.Tune { // A tuner's steps give exact losses anyway.
		score = blur(score, rand.NormFloat64())
	}
	done.Score = &score
	channel.Send(query.KindDone, done)
	return nil
}

// blur takes a standard normal. It rounds the sum, whose last bits could tell the loss from the noise.
func blur(s query.Score, normal float64) query.Score {
	s.Variance = tokenVariance * float64(s.Tokens)
	s.Loss = math.Round(1000*(s.Loss+math.Sqrt(s.Variance)*normal)) / 1000
	return s
}

func (a *answers) scoreOn(ctx context.Context, route *singleRoute, request query.Request) (score query.Score, err error) {
	c, text, head, sampler := a.manifest.Config, request.Prompt, a.stage.NewHead(), sample.New(sample.Params{})
	// The text's own last token predicts nothing, and does not go round.
	next := bytes.IndexByte(request.Scored, 1)
	route.put(text[:len(text)-1]...)
	route.session.Want(next - 1)
	var wanted []float32
	var targets []int32
	for next < len(text) {
		states, err := route.run(ctx, true)
		if err != nil {
			return score, err
		}
		wanted, targets = wanted[:0], targets[:0]
		for state := range slices.Chunk(states, c.Width) {
			if request.Scored[next] == 1 {
				wanted, targets = append(wanted, state...), append(targets, text[next])
			}
			next++
		}
		for states := range slices.Chunk(wanted, stage.HeadRows*c.Width) {
			all, err := head.Logits(states)
			if err != nil {
				return score, err
			}
			for logits := range slices.Chunk(all, c.Vocab) {
				target := targets[0]
				targets = targets[1:]
				score.Tokens, score.Loss = score.Tokens+1, score.Loss-float64(sampler.Odds(logits, target, 0).Logprob)
				if logits[target] == slices.Max(logits) {
					score.Right++
				}
			}
		}
	}
	if !(score.Loss < math.MaxFloat32) {
		return score, wire.Refuse(wire.Failed, "the model's logits for this text are not finite")
	}
	return score, nil
}
