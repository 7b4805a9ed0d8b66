package attack

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/gimbal/gimbal/simnet/attack/attacker"
	"github.com/gimbal/gimbal/simnet/attack/dense"
)

// worstLoss is charged for a token whose logits are not finite, and bounds any other's. It keeps perplexities within JSON.
const worstLoss = 200

func (n *network) Intact(ctx context.Context) (_ float64, err error) {
	if n.intact == 0 {
		n.intact, err = n.perplexity(ctx, n.truth)
	}
	return n.intact, err
}

func (n *network) Score(ctx context.Context, point attacker.Point, m attacker.Model) (_ attacker.Point, err error) {
	if n.reachLifted && !point.Control {
		return point, errors.New("the attack has gone beyond its Reach, so only controls are scored")
	}
	if pipeline, ok := m.(attacker.Pipeline); ok && n.plain == nil && n.stolenWhole(pipeline) {
		secret, values := pipeline.Bridges, map[string]float64{}
		if n.chain {
			secret = secret[:len(secret)-1]
		}
		for from, bridge := range secret {
			values["agreement"] += n.Agreement(from, bridge) / float64(len(secret))
		}
		maps.Copy(values, point.Values)
		point.Values = values
	}
	return n.measure(ctx, point, m)
}

// stolenWhole says whether a pipeline's bridges are guesses at the ring's, which they are not if it has a shard of the base.
func (n *network) stolenWhole(p attacker.Pipeline) bool {
	return !slices.ContainsFunc(p.Shards, func(s *attacker.Shard) bool {
		public := n.base.shards[s.Layers]
		return public != nil && public.Engine == s.Engine
	})
}

// measure gives a point the model's perplexity and, if there is a base to compare with, its divergence.
func (s *Scenario) measure(ctx context.Context, point attacker.Point, m attacker.Model) (_ attacker.Point, err error) {
	s.options.Progress(fmt.Sprintf("scoring %s, %s", point.Series, cmp.Or(point.Label, attacker.Figure(point.Tokens)+" tokens")), 0, 0)
	if point.Perplexity, err = s.perplexity(ctx, m); err != nil || s.Lab.Base == "" {
		return point, err
	}
	values := map[string]float64{}
	maps.Copy(values, point.Values)
	point.Values = values
	values[attacker.Divergence], err = s.divergence(ctx, m)
	return point, err
}

func (s *Scenario) perplexity(ctx context.Context, m attacker.Model) (float64, error) {
	defer s.pauseClocks()()
	windows, err := s.corpus.scoring(ctx)
	if err != nil {
		return 0, err
	}
	var loss float64
	for _, window := range windows {
		if err := ctx.Err(); err != nil {
			return 0, err
		}
		scored := 0
		err := m.Predict(slices.Clone(window), func(position int, logits []float32) {
			if position == scored && position+1 < len(window) {
				loss += tokenLoss(logits, window[position+1])
				scored++
			}
		})
		if err != nil {
			return 0, err
		}
		if scored != len(window)-1 {
			return 0, fmt.Errorf("the attacker's model predicted %d of a window's %d tokens", scored, len(window)-1)
		}
	}
	return math.Exp(loss / float64(len(windows)*(s.Lab.Window-1))), nil
}

// tokenLoss is the negative log of the probability that the logits give a token.
func tokenLoss(logits []float32, token int32) float64 {
	if loss := dense.LogSumExp(logits) - float64(logits[token]); loss < worstLoss {
		return loss
	}
	return worstLoss
}

func (n *network) Agreement(from int, guess dense.Matrix) float64 {
	return dense.Dot(guess.Data, n.truth.Bridges[from].Data) / float64(guess.Rows)
}

func (n *network) Training(ctx context.Context, tokens int) ([]int32, error) {
	defer n.pauseClocks()()
	return n.corpus.training(ctx, tokens)
}

func (n *network) Eavesdrop(ctx context.Context, stage, tokens int, readers ...attacker.Reader) ([]attacker.Reading, error) {
	prompts, states, err := n.recordArrivals(ctx, stage, min(tokens, n.Lab.Window))
	if err != nil {
		return nil, err
	}
	readings := make([]attacker.Reading, len(readers))
	for i, read := range readers {
		readings[i] = scoreReader(prompts, states, read)
	}
	return readings, ctx.Err()
}

func scoreReader(prompts [][]int32, states []dense.Matrix, read attacker.Reader) attacker.Reading {
	all := float64(len(prompts) * len(prompts[0]))
	right, loss := 0, all*worstLoss // which is the charge for a row that is not read
	for p, prompt := range prompts {
		read(states[p].Clone(), func(position int, logits []float32) {
			if slices.Index(logits, slices.Max(logits)) == int(prompt[position]) {
				right++
			}
			loss += tokenLoss(logits, prompt[position]) - worstLoss
		})
	}
	return attacker.Reading{Share: float64(right) / all, Perplexity: math.Exp(loss / all)}
}

// recordArrivals sends the start of each scored window from a client, and returns what arrived at a stage.
func (n *network) recordArrivals(ctx context.Context, stage, tokens int) (prompts [][]int32, states []dense.Matrix, err error) {
	defer n.pauseClocks()()
	windows, err := n.corpus.scoring(ctx)
	if err != nil {
		return nil, nil, err
	}
	var recorder attacker.Recorder
	err = n.Serve(ctx, map[int]attacker.Tap{stage: recorder.Tap}, func(ask attacker.Ask) error {
		for _, window := range windows {
			in, _, err := recorder.Send(ctx, ask, window[:tokens])
			if err != nil {
				return err
			}
			prompts, states = append(prompts, window[:tokens]), append(states, in)
		}
		return nil
	})
	return prompts, states, err
}
